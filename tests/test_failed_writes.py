"""A write that fails is told as such: never as a damaged input, a kernel's fault or a traceback."""

import errno
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from gpt2_prof.core.files import bundled
from gpt2_prof.core.processes import run_child
from gpt2_prof.toolchain.discovery import find_tool

SMALL_RUN = bundled() / "tests" / "released" / "measured_run"
TRACE = SMALL_RUN / "variants" / "baseline" / "nsys.sqlite"
BUILD = ["build", "baseline", "--arch", "sm_86"]
WRITERS = {
    "pack": ["pack", SMALL_RUN, "--out", "out"],
    "import": ["import", f"baseline={TRACE}"],
    "report": ["report", SMALL_RUN, "--team", "A", "--out", "out"],
}


@pytest.fixture
def under(tmp_path):
    """Run the real command after a line of shell, in a folder that also holds its temporary files."""

    def run(set_up, *arguments, wrapper=()):
        if SMALL_RUN in arguments:  # or its database would be left in the repository
            copy = shutil.copytree(SMALL_RUN, tmp_path / "run", dirs_exist_ok=True)
            arguments = [copy if one == SMALL_RUN else one for one in arguments]
        (disk := tmp_path / "disk").mkdir(exist_ok=True)
        command = shlex.join([sys.executable, "-B", "-m", "gpt2_prof", *map(str, arguments)])
        env = os.environ | {"DISK": str(disk), "TMPDIR": str(disk), "GPT2PROF_CACHE": str(disk / "cache")}
        line = f'{set_up} && cd "$DISK" && exec {command}'
        return subprocess.run([*wrapper, "bash", "-c", line], env=env, capture_output=True, text=True)

    return run


def assert_told(result, cause):
    assert result.returncode == 2, result.stderr
    assert result.stderr.count("error") == 1 + result.stderr.count("I/O error"), result.stderr
    assert cause in result.stderr.splitlines()[-1], result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", WRITERS)
def test_a_limit_on_a_files_size(under, tmp_path, command):
    assert_told(under("ulimit -f 40", *WRITERS[command]), "ulimit -f")
    assert not [path for path in (tmp_path / "disk").rglob("*") if path.is_file()]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["size=60k", "nr_inodes=5", "ro"])
@pytest.mark.parametrize("command", WRITERS)
def test_a_full_or_read_only_disk(under, command, options):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    mount = f'mount -t tmpfs -o {options} none "$DISK"'
    if under(f"{mount} && exit", wrapper=private_mounts).returncode:
        pytest.skip("needs to mount a small disk")
    assert_told(under(mount, *WRITERS[command], wrapper=private_mounts), "can't write")


@pytest.mark.slow
def test_an_earlier_report_outlasts_one_that_does_not_fit(under, tmp_path):
    assert under("true", *WRITERS["report"]).returncode == 0
    out = tmp_path / "disk" / "out"
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    assert_told(under("ulimit -f 20", *WRITERS["report"]), "can't write")
    assert before == {path: path.read_bytes() for path in out.rglob("*.*")}


@pytest.mark.slow
def test_no_half_of_a_scaffold_stays(under, tmp_path):
    assert_told(under("ulimit -f 0", "report", "--example", "--scaffold"), "can't write")
    assert not (tmp_path / "disk" / "report-notes.md").exists()


@pytest.mark.slow
def test_output_that_is_sent_to_a_full_disk(under):
    assert_told(under("exec >/dev/full", "inspect", TRACE, "--json"), "can't write the output")


@pytest.mark.parametrize(
    "script",
    [f"echo 'x.log: {os.strerror(errno.EDQUOT)}'; exit 1", "ulimit -c 0; ulimit -f 0; exec echo text >file"],
)
def test_a_childs_failed_write_is_no_ending_to_judge(tmp_path, script):
    with pytest.raises(OSError, match="can't write"):
        run_child(["bash", "-c", script], tmp_path / "out", 60)


def test_a_quoted_line_of_source_is_no_failed_write(tmp_path):
    script = "echo '   puts(\"No space left on device\")'; exit 1"
    assert run_child(["bash", "-c", script], tmp_path / "out", 60).status == 1


@pytest.mark.nvcc
@pytest.mark.parametrize("character", '$:|"`')
def test_a_cache_that_the_compiler_can_not_name(gpt2prof, tmp_path, character):
    env = os.environ | {"GPT2PROF_CACHE": str(tmp_path / f"a{character}b")}
    assert_told(gpt2prof(*BUILD, env=env), "set GPT2PROF_CACHE")


@pytest.mark.slow
def test_doctor_names_such_a_cache(gpt2prof, tmp_path):
    result = gpt2prof("doctor", env=os.environ | {"GPT2PROF_CACHE": str(tmp_path / "a$b")})
    assert "can't work with the '$'" in " ".join(result.stdout.split())


@pytest.mark.slow
def test_a_report_of_ncu_whose_page_does_not_fit(under):
    ncu = find_tool("ncu")
    samples = ncu.resolve().parents[1].glob("*/extras/samples/*/*.ncu-rep") if ncu else []
    if not (report := min(samples, default=None)):
        pytest.skip("needs Nsight Compute's samples")
    assert_told(under("ulimit -c 0 -f 4", "inspect", report), "ulimit -f")


@pytest.mark.nvcc
def test_a_build_whose_files_pass_the_limit(under):
    assert_told(under("ulimit -c 0 -f 1000", *BUILD), "ulimit -f")


@pytest.fixture
def without_locks(tmp_path):
    source = "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }"
    library = tmp_path / "no_locks.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True
    )
    return f"export LD_PRELOAD={shlex.quote(str(library))}"


@pytest.mark.nvcc
def test_a_build_without_file_locks(under, without_locks):
    if (result := under(without_locks, *BUILD)).returncode:  # PyTorch needs them since 2.14
        assert_told(result, "no file locks; set GPT2PROF_CACHE")


@pytest.mark.slow
def test_a_report_needs_no_file_locks(under, without_locks):
    assert under(without_locks, *WRITERS["report"]).returncode == 0
