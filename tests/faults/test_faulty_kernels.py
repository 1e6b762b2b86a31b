"""Each bug that real submissions have, through the real commands. They run at once, to spare the GPU."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from team_workspaces import TESTS, course, open_workspace, ours

from gpt2_prof.core import ModelConfig, Variant
from gpt2_prof.measure.pipeline import execute
from gpt2_prof.measure.prepare import RunRequest, prepare_run
from gpt2_prof.ops import REQUIRED_OPS
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.toolchain.discovery import find_tool
from gpt2_prof.toolchain.gpu import choose_arch
from gpt2_prof.workloads.weights import random_checkpoint

pytestmark = [pytest.mark.gpu, pytest.mark.nvcc]

BUGS = TESTS / "faults" / "bugs"
SMALL = ModelConfig(vocab=1000, layers=1, heads=4, channels=256, padded_vocab=1024)
EXPECTED = {
    "partial_tiles": ["matmul (qkv) at 1x35", "never written, in rows 32-34 of 35", "partial tiles"],
    "long_rows": ["attention at 4x1024", "NaN or infinite, in rows 256-4095", "right up to", "fixed size"],
    "no_mask": ["attention at 4x64", "in rows 0-254 of 256", "the causal mask is lost"],
    "some_rows": ["layernorm at 4x64", "never written, in rows 64-255 of 256", "covers only some rows"],
    "wide_loads": ["residual at 4x64, 8-byte aligned", "misaligned address", "is not 16-byte aligned"],
    "wmma_in_place": ["matmul (qkv) at", "-byte aligned", "misaligned address", "WMMA access"],
    "mean_per_row": ["layernorm at 4x64", "255 floats past the end of `mean`", "one float each"],
    "hang": ["gelu at 4x64", "it hangs: no result after 3 s", "endless loop"],
    "exit": ["gelu at 4x64", "exited with status 0", "values are too many"],
}


def profile(repository, runs):
    """`run` without the timer, ncu and three of the sanitizers, which would double the time of this file."""
    steps = ("verify", "memcheck", "nsys")
    project, workspace = open_workspace(repository, "milestone1")
    weights = str(random_checkpoint(SMALL))
    request = RunRequest(
        project, workspace, [Variant.named("op_17")], choose_arch(), ["1x35"], weights, steps=steps
    )
    run = prepare_run(request, runs, print)
    execute(run, steps, print)
    return run


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def finished(home):
    weights = ["--weights", random_checkpoint(SMALL)]
    faulty = ["--workspace", ours(home / "faulty", BUGS), *weights]
    repository = course(home / "course")
    team = ["--workspace", repository, *weights, "--shape", "1x35"]
    commands = {
        "course-verify": ["verify", "req_0", *team, "--baseline", "milestone1"],
        "course-cublas": ["verify", "baseline", *team],
        "race": ["run", "race", *faulty, "--shape", "4x64", "--budget", "0.1"],
        **{bug: ["verify", bug, *faulty, "--shape", "4x64"] for bug in (*EXPECTED, "zeroed_att")},
    }
    commands["long_rows"] += ["--shape", "4x1024"]
    commands["hang"] += ["--timeout", "3"]

    def run(name):
        (home / name).mkdir()
        command = [sys.executable, "-m", "gpt2_prof", *map(str, commands[name])]
        done = subprocess.run(command, cwd=home / name, capture_output=True, text=True)
        (home / name / "printed.txt").write_text(done.stderr + done.stdout)
        return done

    with ThreadPoolExecutor(len(commands) + 1) as pool:
        profiled = pool.submit(profile, repository, home / "course-run")
        return dict(zip(commands, pool.map(run, commands), strict=True)) | {"course-run": profiled.result()}


@pytest.mark.parametrize("bug", EXPECTED)
def test_the_op_the_shape_the_place_and_the_cause_are_named(finished, bug):
    done = finished[bug]
    assert done.returncode == 1, done.stderr
    first, *others = done.stdout.splitlines()
    for words in EXPECTED[bug]:
        assert words in first
    assert all(line.startswith(f"{bug}: forward at") for line in others), "an innocent op is blamed"


def test_relying_on_a_zeroed_att_passes_with_a_warning(finished):
    done = finished["zeroed_att"]
    assert done.returncode == 0, done.stderr
    assert "warning: attention at 4x64" in done.stdout
    assert "`att` starts at zero" in done.stdout


@pytest.mark.skipif(not find_tool("compute-sanitizer"), reason="needs compute-sanitizer")
def test_a_race_is_named_by_file_and_line_and_is_timed_all_the_same(finished, home):
    assert finished["race"].returncode == 1, finished["race"].stderr
    (run,) = RunFolder.all(home / "race" / "gpt2prof-runs")
    (variant,) = run.load().variants
    assert set(variant.failed_steps) - {"verify"} == {"racecheck"}  # the race may strike in verification
    assert variant.state("timing") == "passed"
    source = (BUGS / "kernels_race" / "layernorm.cuh").read_text().splitlines()
    places = [f"layernorm.cuh:{n}" for n, line in enumerate(source, 1) if line.endswith("// races")]
    assert any(place in variant.steps["racecheck"].detail for place in places)
    assert any(place in finished["race"].stderr for place in places)


@pytest.mark.parametrize("name", ["course-verify", "course-cublas"])
def test_a_course_workspace_is_verified_unchanged(finished, name):
    assert finished[name].returncode == 0, finished[name].stderr
    assert "passed on" in finished[name].stdout


def test_a_course_workspace_is_profiled_unchanged(finished):
    run = finished["course-run"]
    (variant,) = run.load().variants
    assert "-rdc=true" in variant.flags
    assert variant.state("verify") == "passed", variant.steps["verify"].detail
    for step, tool in {"memcheck": "compute-sanitizer", "nsys": "nsys"}.items():
        assert variant.state(step) == ("passed" if find_tool(tool) else "unavailable"), variant.steps[step]
    if find_tool("nsys"):
        names = "select coalesce(text, value) from NVTX_EVENTS left join StringIds on textId = StringIds.id"
        rows = sqlite3.connect(run.nsys_export("op_17")).execute(names)
        assert {name.split()[0] for (name,) in rows if name} >= set(REQUIRED_OPS)
