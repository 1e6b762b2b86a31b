"""`check --submission` and a team's Makefile, with real make in the real sandbox."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from submissions import MAKEFILE, add_folders, contents, said, write

from gpt2_prof.core.files import cache_dir
from gpt2_prof.rules.makefile_rows import unreadable_row
from gpt2_prof.toolchain import make
from gpt2_prof.toolchain.discovery import find_toolkit

pytestmark = [pytest.mark.nvcc, pytest.mark.usefixtures("sandbox")]
COMPILE = "g++ -x c++ -o $@ test_gpt2.cu"


def harmful_makefile(team):
    results = f"'{team.parent}/results'"
    lines = [
        f"-cp '{team}'/kernels_req_0/* '{team}'/kernels/ && $(MAKE) other",
        f"-: > ../results/old.txt; rm -rf {results}/old.txt '{team}/gpt2prof.toml'",
        f"-chmod 000 {results}/old.txt; touch {results}/old.txt; mv {results} {results}.moved",
        "-echo lost > linked/old.txt; ln ../results/old.txt hard && echo lost > hard",
        COMPILE,
    ]
    reading = f"$(shell mkdir '{team}/build'; date > ../results/old.txt)\n"
    return reading + "test_gpt2:\n" + "".join(f"\t{line}\n" for line in lines) + "other:\n\t@true\n"


def test_no_recipe_changes_a_file_of_the_teams(check, team):
    add_folders(team, "req_0")
    write(team, {"Makefile": harmful_makefile(team), "../results/old.txt": "precious\n"})
    (team / "linked").symlink_to(team.parent / "results")
    before = contents(team.parent)
    done = check()
    assert f"uses the path {team}" in said(done, "baseline", "make", "failure"), done.stdout
    assert contents(team.parent) == before


def test_where_the_sandbox_does_not_work_the_makefile_is_not_run(check, team, tmp_path):
    write(team, {"Makefile": harmful_makefile(team), "../results/old.txt": "precious\n"})
    write(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'No permissions to create a namespace' >&2; exit 1\n"})
    (tmp_path / "bin" / "bwrap").chmod(0o755)
    before = contents(team.parent)
    done = check(env=os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})
    assert "it was not run, since bubblewrap does not work" in said(done, "Makefile", "targets", "warning")
    assert said(done, "baseline", "compile", "pass") and not said(done, "baseline", "make", "pass")
    assert contents(team.parent) == before


@pytest.mark.parametrize(
    "recipe",
    [
        "g++ -x c++ -Dmain=1 -o $@ test_gpt2.cu 2>&1 | tee build.log | tail -1",
        "-g++ -x c++ -Dmain=1 -c test_gpt2.cu\n\t-g++ -o $@ test_gpt2.o",
    ],
)
def test_a_hidden_failure_or_an_earlier_build_does_not_pass(check, team, recipe):
    subprocess.run(["g++", "-x", "c++", "-c", "test_gpt2.cu"], cwd=team, check=True)
    subprocess.run(["g++", "-o", "test_gpt2", "test_gpt2.o"], cwd=team, check=True)
    write(team, {"Makefile": f"test_gpt2:\n\t{recipe}\n"})
    assert "make test_gpt2 fails" in said(check(), "baseline", "make", "failure")


def test_history_and_data_stay_behind_and_a_library_beside_the_repository_is_found(check, team):
    recipe = f"test ! -e .git && test ! -s weights.bin && {COMPILE} -I../library -lcublas"
    write(team, {"Makefile": f"test_gpt2: weights.bin\n\t{recipe}\n"})
    write(team, {".git/HEAD": "ref\n", "weights.bin": bytes(2 << 20), "../library/cute/tensor.hpp": "\n"})
    write(team, {"../common.h": "\n"})
    write(team, {"test_gpt2.cu": '#include "cute/tensor.hpp"\n#include "../common.h"\nint main() {}\n'})
    done = check()
    assert said(done, "baseline", "compile", "pass") and said(done, "baseline", "make", "pass"), done.stdout
    assert "git can't say" in said(done, "git", "committed", "unchecked")


@pytest.mark.parametrize(
    ("makefile", "status", "words"),
    [
        (f"test_gpt2:\n\t{COMPILE} -I../cutlass/include -include cute/tensor.hpp\n", 2, "lacks ../cutlass"),
        (f"test_gpt2:\n\t{COMPILE} -include cute/tensor.hpp\n", 1, "cute/tensor.hpp"),
        (f"test_gpt2:\n\t{COMPILE} -lcuabsent\n", 2, "toolkit lacks a library"),
        ("test_gpt2:\n\t./absent/nvcc test_gpt2.cu\n", 2, "lacks a program"),
        ("test_gpt2:\n\tg++ -x c++ -o ../program test_gpt2.cu\n", 2, "not allowed to write outside"),
        (f"GPU := $(shell ./absent)\ntest_gpt2:\n\t{COMPILE} -Dmain=1\n", 1, "error: expected"),
        (f"test_gpt2:\n    {COMPILE}\n", 1, "missing separator"),
        ("clean:\n\trm -f test_gpt2\n", 1, "has no target test_gpt2"),
        (f"test_gpt2:\n\t{COMPILE} && ./absent\n", 0, "builds it, and then fails"),
        (f"all: test_gpt2 own\n{MAKEFILE}", 1, "plain `make` fails: make: *** No rule"),
        (f"all: test_gpt2\n\t./absent\n{MAKEFILE}", 0, "plain `make` fails in the sandbox"),
        (f"test_gpt2: tool\n\t{COMPILE} -Dmain=1\ntool:\n\t{COMPILE}\n", 1, "error: expected"),
        (None, 1, "there is none"),
    ],
)
def test_the_teams_fault_exits_1_and_the_machines_2(check, team, makefile, status, words):
    write(team, {"assignment.toml": 'milestone = "M2"\n'})
    write(team, {"gpt2prof.toml": 'assignment = "assignment.toml"\n', "Makefile": makefile or ""})
    if makefile is None:
        (team / "Makefile").unlink()
    done = check()
    assert (done.returncode, words in " ".join(row[3] for row in done.rows)) == (status, True), done.stdout


@pytest.mark.parametrize(("folder", "level"), [("$(HOME)/team", "failure"), ("$(CURDIR)", "pass")])
def test_a_recipe_may_not_depend_on_where_the_repository_lies(check, team, tmp_path, folder, level):
    (tmp_path / "home").symlink_to(team.parent)
    other = "other:\n\tls $(HOME)/team\n"
    write(team, {"Makefile": f"test_gpt2:\n\tg++ -x c++ -o $@ '{folder}/test_gpt2.cu'\n{other}"})
    env = os.environ | {"HOME": str(tmp_path / "home"), "GPT2PROF_CACHE": str(cache_dir())}
    assert said(check(env=env), "baseline", "make", level)


def test_code_that_needs_a_flag_of_the_makefiles_is_not_failed(check, team):
    write(
        team,
        {"test_gpt2.cu": "int main() { return TILE; }\n", "Makefile": f"test_gpt2:\n\t{COMPILE} -DTILE=0\n"},
    )
    assert "add its flags to [build]" in said(check(), "baseline", "compile", "unchecked")
    write(team, {"gpt2prof.toml": '[build]\nflags = ["-DTILE=0"]\n'})
    assert said(check(), "baseline", "compile", "pass")


NVCC = "nvcc -O3 -arch=sm_86 -std=c++17 -rdc=true -g -lineinfo"
IN_ONE_STEP = f"{NVCC} -o $@ test_gpt2.cu -lcublas"
IN_TWO_STEPS = f"{NVCC} -I. -c test_gpt2.cu -o test_gpt2.o && {NVCC} -o $@ test_gpt2.o -lcublas"
PROGRAM = """#include <cublas_v2.h>
#include "size.h"
__global__ void copy(float* out) { out[threadIdx.x] = out[SIZE]; }
int main() {
    copy<<<1, 1>>>(nullptr);
    int unused;
    return cublasDestroy(nullptr);
}
"""


def make_row(check, team, recipe, program=PROGRAM):
    """Return make's verdict and evidence on a program that nvcc alone builds."""
    write(team, {"Makefile": f"test_gpt2:\n\t{recipe}\n", "test_gpt2.cu": program})
    write(team, {"size.h": "const int SIZE = 1;\n"})
    done = check()
    assert said(done, "baseline", "compile", "pass"), done.stdout
    return next(row[2:] for row in done.rows if row[:2] == ["baseline", "make"])


@pytest.mark.parametrize(
    ("recipe", "is_reused"),
    [(IN_ONE_STEP, True), (IN_TWO_STEPS, True), (IN_ONE_STEP.replace(" -lineinfo", ""), False)],
    ids=["one step", "two steps", "other flags"],
)
def test_make_does_not_compile_again_what_nvcc_just_has(check, team, recipe, is_reused):
    """Debugging information names the scratch copy only if nvcc's own object is used. Its warnings show."""
    kept_if_reused = "grep -q unused log && grep -q 'gpt2prof-submission-[^/]*/[^/]*/tree' $@ || rm $@"
    level, _ = make_row(check, team, f"({recipe}) 2> log; {kept_if_reused}")
    assert level == ("pass" if is_reused else "failure")


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        (IN_ONE_STEP.replace("-lcublas", ""), "undefined reference"),
        (f"{IN_ONE_STEP} -Werror all-warnings", "never referenced"),
        (f"NVCC_APPEND_FLAGS=-Werror=all-warnings {IN_ONE_STEP}", "never referenced"),
        (f"echo 'const int SIZE = typo;' > size.h; {IN_TWO_STEPS}", "typo"),
        (f"sed -i '$$a #ifndef __CUDA_ARCH__\\ntypo;\\n#endif' size.h; {IN_ONE_STEP}", "size.h(3)"),
        (f"sed -i '$$a #ifdef __CUDA_ARCH__\\ntypo;\\n#endif' size.h; {IN_ONE_STEP}", "size.h(3)"),
        (f"mkdir own; echo 'typo;' > own/cublas_v2.h; {IN_ONE_STEP} -Iown", "own/cublas_v2.h"),
    ],
    ids=["link", "flag", "variable", "header", "host only", "device only", "search path"],
)
def test_nvccs_object_hides_no_error_of_makes(check, team, recipe, words):
    level, evidence = make_row(check, team, recipe)
    assert level == "failure" and words in evidence


def test_code_that_has_the_assembler_read_a_file_is_compiled_again(check, team):
    write(team, {"table.txt": "1\n"})
    program = 'asm(".incbin \\"table.txt\\"");\nint main() {}\n'
    assert make_row(check, team, f"rm table.txt; {IN_ONE_STEP}", program)[0] == "failure"


def processes_naming(word):
    def command_line(path):
        try:
            return path.read_bytes()
        except OSError:  # it has just ended
            return b""

    return [path for path in Path("/proc").glob("[0-9]*/cmdline") if word.encode() in command_line(path)]


def until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def hanging_makefile(seconds):
    """One of its processes leaves the group, and ignores SIGTERM."""
    return f"X := $(shell (trap '' TERM; setsid sleep {seconds} &); sleep {seconds})\n{MAKEFILE}"


def test_a_time_out_leaves_no_process(team, tmp_path, monkeypatch):
    seconds = f"777.{os.getpid()}"
    write(tmp_path, {"copy/tree/Makefile": hanging_makefile(seconds)})
    monkeypatch.setattr(make, "READ_LIMIT_S", 1)
    row = unreadable_row(
        make.Make.set_up(tmp_path / "tools", team, find_toolkit()), tmp_path / "copy" / "tree"
    )
    assert row.level == "unchecked" and "$(shell ...)" in row.message
    assert until(lambda: not processes_naming(seconds))


@pytest.mark.parametrize(
    ("number", "stage"), [(signal.SIGTERM, "make"), (signal.SIGHUP, "nvcc"), (signal.SIGINT, "make")]
)
def test_a_signal_leaves_no_process_and_no_scratch_folder(team, tmp_path, number, stage):
    (scratch := tmp_path / "scratch").mkdir()
    seconds = f"778.{os.getpid()}"
    if stage == "make":
        write(team, {"Makefile": hanging_makefile(seconds)})
    else:
        os.mkfifo(tmp_path / "never.h")
        write(team, {"test_gpt2.cu": f'#include "{tmp_path}/never.h"\n'})
    command = [sys.executable, "-m", "gpt2_prof", "check", "--submission"]
    with subprocess.Popen(command, cwd=team, env=os.environ | {"TMPDIR": str(scratch)}) as checking:
        assert until(
            lambda: (
                processes_naming(f"sleep\0{seconds}" if stage == "make" else f"{scratch}/gpt2prof")
                and (stage == "make" or any(scratch.rglob("tmpxft*")))
            )
        )
        checking.send_signal(number)
        checking.send_signal(number)  # as `timeout` does
    assert checking.returncode == 128 + number
    assert until(lambda: not processes_naming(seconds) + processes_naming(str(scratch)))
    assert not list(scratch.iterdir())
