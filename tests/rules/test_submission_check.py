"""`check --submission`, with real make.

Compiling is slow, so most programs here are a line of C++, and most folders hold one and the same change.
"""

import os
import re
import shutil

import pytest
from team_workspaces import REPOSITORY

pytestmark = pytest.mark.nvcc
EXAMPLE = REPOSITORY / "examples" / "first_attempt"
MAKEFILE = "test_gpt2: main.cpp\n\tg++ -o $@ main.cpp\n"
PDF = b"%PDF-1.7\n"
REQUIRED = ("req_4", "req_5", "req_6")
ROW = re.compile(r"(\S+) +(\S+) +(pass|warning|failure|unchecked) +(.*)")


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def add_folders(root, *names):
    """Each changes GELU's kernel. The settings give it a technique that has no rule to break."""
    gelu = (EXAMPLE / "kernels" / "gelu.cuh").read_text()
    assert "0.5f" in gelu
    for name in names:
        write(root, {f"kernels_{name}/gelu.cuh": gelu.replace("0.5f", "0.50001f")})
        with (root / "gpt2prof.toml").open("a") as settings:
            settings.write(f'[overlays.{name}]\ntechnique = "other"\nagainst = "baseline"\n')


@pytest.fixture
def team(tmp_path):
    root = tmp_path / "fall term" / "team"
    for folder in ("kernels", "utils"):
        shutil.copytree(EXAMPLE / folder, root / folder)
    shutil.copy(EXAMPLE / "gpt2.cuh", root)
    write(
        root, {"Makefile": MAKEFILE, "main.cpp": "int main() {}\n", "gpt2prof.toml": 'team = "Warp Speed"\n'}
    )
    return root


@pytest.fixture
def ready(team):
    add_folders(team, *REQUIRED, "op_15", "op_17", "op_9")
    write(team, {"Warp_Speed_Final_Report.pdf": PDF})
    return team


@pytest.fixture
def check(gpt2prof, team):
    def run(*arguments, submission=True):
        done = gpt2prof("check", *["--submission"] * submission, "--arch", "sm_86", *arguments, cwd=team)
        assert "Traceback" not in done.stderr, done.stderr
        done.rows = []
        for line in done.stdout.splitlines():
            if row := ROW.fullmatch(line.rstrip()):
                done.rows.append(list(row.groups()))
            elif done.rows and line.startswith(" "):
                done.rows[-1][-1] += f" {line.strip()}"
        return done

    return run


def said(done, subject, rule, level):
    return " ".join(row[3] for row in done.rows if row[:3] == [subject, rule, level])


def failed(done):
    return {row[0] for row in done.rows if row[2] == "failure"}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_complete_repository_passes_and_is_left_as_it_was(check, ready):
    before = contents(ready.parent)
    done = check()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "milestone 3, since kernels_req_4/" in done.stderr
    assert "[7/7]" in done.stderr
    assert "worth 10 points" in said(done, "points", "optional", "pass")
    assert said(done, "op_9", "changes", "pass")
    assert "passes these checks for milestone 3" in done.stdout
    assert contents(ready.parent) == before


def test_only_the_best_of_three_counts_and_an_empty_folder_earns_nothing(check, ready):
    add_folders(ready, "op_14", "op_16")
    (ready / "kernels_op_17" / "gelu.cuh").rename(ready / "kernels_op_17" / "notes.txt")
    (ready / "kernels_req_5" / "gelu.cuh").write_text("")
    shutil.rmtree(ready / "kernels_req_6")
    done = check()
    assert (done.returncode, failed(done)) == (1, {"req_5", "req_6", "points"})
    assert "op_15 here, and not op_16 or op_14" in said(done, "points", "one-of", "warning")
    assert "worth 6 points, of 10" in said(done, "points", "optional", "failure")
    assert "earns nothing" in said(done, "op_17", "present", "warning")


def test_every_file_is_merged_alone_and_errors_name_the_folders_own(check, ready):
    write(ready, {"main.cpp": '#include "kernels/sizes/tile.def"\nint main() { return TILE; }\n'})
    write(ready, {"kernels/sizes/tile.def": "const int TILE = 16;\n"})
    write(ready, {f"kernels_{name}/sizes/tile.def": "\nconst int TILE = typo;\n" for name in ("op_9", "old")})
    shutil.copy(ready / "kernels_op_9" / "gelu.cuh", ready / "kernels_old")
    done = check()
    assert (done.returncode, failed(done)) == (1, {"op_9", "points"})
    assert "fails: kernels_op_9/sizes/tile.def:2" in said(done, "op_9", "make", "failure")
    assert "leaves out op_9" in said(done, "points", "optional", "failure")
    assert "the assignment has no such folder" in said(done, "old", "make", "warning")


def test_op_13_holds_only_the_model_which_goes_to_the_root_and_op_7_a_script(check, team):
    model = (team / "gpt2.cuh").read_text()
    write(team, {"kernels_op_13/gpt2.cuh": model, "kernels_op_13/extra.cuh": "// Left over.\n"})
    write(team, {"kernels_op_7/sweep.py": "print('block sizes')\n"})
    write(team, {"Makefile": MAKEFILE + "\ttest ! -e kernels/gpt2.cuh\n"})
    done = check()
    assert "remove extra.cuh" in said(done, "op_13", "only-gpt2.cuh", "failure")
    assert said(done, "op_13", "make", "pass")
    assert "sweep.py" in said(done, "op_7", "script", "pass")
    assert "worth 3 points, of 10 needed: op_7 (3)" in said(done, "points", "optional", "failure")

    shutil.rmtree(team / "kernels_op_13")
    write(team, {"kernels_op_7/sweep.py": "for size in\n"})
    assert "may not run" in said(check(), "op_7", "script", "warning")
    (team / "kernels_op_7" / "sweep.py").rename(team / "kernels_op_7" / "results.txt")
    assert "holds no script" in said(check("--milestone", "3"), "op_7", "present", "warning")


def test_the_examples_cache_links_only_with_its_own_test(check, team):
    for name in ("Makefile", "test_gpt2.cu", "test_kv_cache.cu", "test_local_attention.cu"):
        shutil.copy(EXAMPLE / name, team)
    shutil.copytree(EXAMPLE / "kernels_req_6", team / "kernels_req_6")
    done = check()
    assert said(done, "baseline", "make", "pass") == "make builds test_gpt2", done.stdout
    assert "builds test_kv_cache; as in the course, test_gpt2 can't" in said(done, "req_6", "make", "pass")
    assert "it is the test of req_5" in said(done, "Makefile", "targets", "warning")


def test_a_program_that_needs_one_folders_header_is_built_with_that_folder_alone(check, ready):
    write(ready, {"Makefile": "all: test_gpt2 window\n" + MAKEFILE + "%: %.cpp\n\tg++ -o $@ $<\n"})
    write(ready, {"window.cpp": '#include "kernels/window.h"\nint main() { return KEYS; }\n'})
    write(ready, {"kernels_req_5/window.h": "const int KEYS = 129;\n"})
    done = check()
    assert done.returncode == 0, done.stdout
    assert said(done, "req_5", "make", "pass") == "make builds test_gpt2 and window"
    assert said(done, "req_4", "make", "pass") == "make builds test_gpt2"
    write(ready, {"kernels_req_5/window.h": "const int WINDOW = 129;\n"})
    assert failed(check()) == {"req_5"}


def test_targets_that_do_more_than_build_are_never_run(check, team, tmp_path):
    witness = tmp_path / "witness"
    recipes = {
        "all: test_gpt2 run": "@echo built",
        "run:": f"touch {witness}",
        "clean:": f"touch {witness}",
        "test_on_cluster:": f"$(MAKE) test_gpt2 && touch {witness} && sbatch job.slurm",
        "test_and_go:": f"g++ -o go main.cpp && ./go && touch {witness}",
        "test_elsewhere:": f"g++ -o {witness} main.cpp",
        "test_beside:": "cd ../beside && g++ -o program ../team/main.cpp",
        "test_merging:": "cp main.cpp kernels/ && g++ -o merged main.cpp",
    }
    write(team, {"Makefile": "".join(f"{rule}\n\t{line}\n" for rule, line in recipes.items()) + MAKEFILE})
    (team.parent / "beside").mkdir()
    done = check()
    assert said(done, "baseline", "make", "pass") == "make builds test_gpt2"
    assert "clean, run, test_on_cluster" in said(done, "Makefile", "targets", "pass")
    warned = said(done, "Makefile", "targets", "warning")
    assert all(words in warned for words in ("runs ./go", f"to {witness}", "to program", "replaces kernels/"))
    assert not witness.exists()
    assert not list((team.parent / "beside").iterdir())


@pytest.mark.parametrize(
    "makefile",
    [
        "test_gpt2:\n\tg++ -o $@ main.cpp\n",
        "test_gpt2:\n\t-g++ -o $@ main.cpp\n",
        "test_gpt2: main.o\n\tg++ -o $@ $^\n",
    ],
)
def test_nothing_left_by_an_earlier_build_passes_for_this_one(check, team, makefile):
    write(team, {"Makefile": makefile, "main.cpp": "int main() { return typo; }\n"})
    write(team, {"test_gpt2": "#!/bin/sh\n", "main.o": b"\x7fELF"})
    os.utime(team / "main.cpp", (1e6, 1e6))
    assert "typo" in said(check(), "baseline", "make", "failure")


def test_history_and_data_stay_behind_and_a_library_beside_the_repository_is_found(check, team):
    recipe = "test ! -e .git && test ! -s weights.bin && g++ -iquote ../library -o $@ main.cpp -lcublas"
    write(team, {"Makefile": f"test_gpt2: weights.bin\n\t{recipe}\n"})
    write(team, {".git/HEAD": "ref\n", "weights.bin": bytes(2 << 20), "../library/cute/tensor.hpp": "\n"})
    write(team, {"main.cpp": '#include "cute/tensor.hpp"\nint main() {}\n'})
    assert said(check(), "baseline", "make", "pass")


@pytest.mark.parametrize(
    ("makefile", "status", "words"),
    [
        ("test_gpt2:\n\tg++ -I../cutlass/include -include cute/tensor.hpp main.cpp\n", 2, "lacks ../cutlass"),
        ("test_gpt2:\n\tg++ -include cute/tensor.hpp main.cpp\n", 1, "cute/tensor.hpp"),
        ("test_gpt2:\n\tg++ main.cpp -lcuabsent\n", 2, "toolkit lacks a library"),
        ("test_gpt2:\n\t./absent/nvcc main.cpp\n", 2, "lacks a program"),
        ("GPU := $(shell ./absent)\ntest_gpt2:\n\tg++ -Dmain=1 main.cpp\n", 1, "error: expected"),
        ("test_gpt2:\n    g++ main.cpp\n", 1, "missing separator"),
        ("clean:\n\trm -f test_gpt2\n", 2, "make built nothing"),
        (None, 1, "there is none"),
    ],
)
def test_the_teams_fault_exits_1_and_the_machines_2(check, team, makefile, status, words):
    write(team, {"assignment.toml": 'milestone = "M2"\n', "Us_M2_Profiling_Report.pdf": PDF})
    write(team, {"gpt2prof.toml": 'assignment = "assignment.toml"\n', "Makefile": makefile or ""})
    if makefile is None:
        (team / "Makefile").unlink()
    done = check()
    assert (done.returncode, words in " ".join(row[3] for row in done.rows)) == (status, True), done.stdout


@pytest.mark.parametrize(
    ("files", "milestone", "level", "words"),
    [
        ({"report/Warp_Speed_Final_Report.pdf": PDF}, 3, "failure", "lies only in report/"),
        ({"Warp_Speed_M2_Profiling_Report.pdf": PDF}, 3, "failure", "has no Warp_Speed_Final_Report.pdf"),
        ({"Warp_Speed_M2_Profiling_Report.pdf": PDF}, 2, "pass", "in the repository's root"),
        ({"Warp_Speed_Final_Report.pdf": b""}, 3, "failure", "not a PDF"),
        ({"[team_name]_Final_Report.pdf": PDF}, 3, "failure", "placeholder"),
        ({"warpspeed_Final_Report.pdf": PDF}, 3, "warning", "makes it Warp_Speed_Final_Report.pdf"),
    ],
)
def test_the_reports_name_and_place(check, team, files, milestone, level, words):
    write(team, files)
    assert words in said(check("--milestone", milestone), "report", "pdf", level)


def test_the_milestone_comes_from_the_flag_then_the_settings_then_the_folders(check, team):
    done = check()
    assert "milestone 2, since nothing here" in done.stderr
    assert failed(done) == {"req_0", "req_1", "req_2", "req_3", "report"}
    write(team, {"gpt2prof.toml": "milestone = 2\n", "kernels_op_7/sweep.sh": "echo\n"})
    assert "milestone 2, as gpt2prof.toml says" in check().stderr
    assert failed(check("--milestone", "3")) == {*REQUIRED, "points", "report"}


def test_plain_check_warns_of_what_fails_for_the_grader_and_names_what_it_skipped(check, team):
    add_folders(team, "op_9", "op_8")
    shutil.copytree(team / "kernels", team / "plain")
    write(team, {"kernels/gelu.cuh": (team / "kernels_op_9" / "gelu.cuh").read_text()})
    write(team, {"kernels/residual.cuh": "#error half done\n"})
    done = check("op_9", "--baseline", "plain", submission=False)
    assert done.returncode == 0, done.stdout
    assert re.search("does not compile: .*half done", said(done, "op_9", "graders-merge", "warning"))
    assert "Skipped: kernels_op_8/." in done.stdout
    shutil.rmtree(team / "kernels_op_8")
    shutil.rmtree(team / "kernels_op_9")
    assert "half done" in said(check("--baseline", "plain"), "baseline", "build", "failure")


def test_it_takes_no_variants_and_needs_a_repository(gpt2prof, team):
    for done, words in [
        (gpt2prof("check", "--submission", "baseline", cwd=team), "checks every folder"),
        (gpt2prof("check", "--submission"), "go to your repository"),
    ]:
        assert (done.returncode, words in done.stderr) == (2, True)
