"""Formats 1 and 2 kept what a check or a step found only in its sentences."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from gpt2_prof.core.mistakes import Mistake
from gpt2_prof.core.places import Place
from gpt2_prof.core.records import write_record
from gpt2_prof.runs.checks import Check, GenerationStep, Symptom, Verification
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.migration.manifest import migrated

RELEASED = RunFolder(Path(__file__).parents[1] / "released" / "measured_run")
CASE = {"op": "gelu", "site": "gelu", "shape": "4x64", "passed": False}


def old_check(tmp_path, **fields):
    path = tmp_path / "verify.json"
    path.write_text(json.dumps({"checks": [CASE | fields]}))
    return read_stored(path, Verification).checks[0]


@pytest.mark.parametrize(
    ("problem", "symptom", "buffer"),
    [
        ("it hangs: no result after 60 s", Symptom.HANG, ""),
        ("the process exited with status 1, after printing: `x` were never written", Symptom.CRASH, ""),
        ("it writes 3 floats before and 255 floats past the end of `rstd`", Symptom.STRAY_WRITE, "rstd"),
        ("it overwrites its input `inp`", Symptom.STRAY_WRITE, "inp"),
        ("the logits of 3 tokens were never written", Symptom.UNWRITTEN, ""),
        ("RMSE 1.0e-01 is over the course's limit of 0.01", Symptom.IMPRECISE, ""),
        ("9 of 9 values are NaN or infinite", Symptom.WRONG_VALUES, ""),
    ],
)
def test_an_old_problem_gives_the_symptom_and_the_buffer(tmp_path, problem, symptom, buffer):
    check = old_check(tmp_path, problem=problem)
    assert (check.symptom, check.buffer, check.problem) == (symptom, buffer, problem)


@pytest.mark.parametrize(
    ("cause", "mistake"),
    [
        (
            "its variance is divided by C - 1; divide by C",
            Mistake("its variance is divided by C - 1", "divide by C"),
        ),
        (
            "NH or HS is taken as fixed; use both; no kernel wrote `out`",
            Mistake("NH or HS is taken as fixed", "use both"),
        ),
        ("the launch covers only some rows; check the grid's size", None),
    ],
)
def test_an_old_cause_gives_the_known_mistake(tmp_path, cause, mistake):
    assert old_check(tmp_path, cause=cause).mistake == mistake


@pytest.mark.parametrize(
    "step", [GenerationStep(position=None), GenerationStep(position=17, second_sequence=True)], ids=str
)
def test_an_old_problem_gives_the_step_of_generation(tmp_path, step):
    assert old_check(tmp_path, problem=f"4 of 9 values are wrong, after {step}").step == step


def test_the_words_of_a_new_check_are_never_read(tmp_path):
    check = Check(**CASE, symptom=Symptom.CRASH, problem="it hangs", cause="the window is odd; look")
    write_record(tmp_path / "verify.json", Verification(checks=[check]))
    assert read_stored(tmp_path / "verify.json", Verification).checks == [check]


@pytest.mark.parametrize("run", [RELEASED, RunFolder.example(FIRST_ATTEMPT)], ids=["format 1", "format 2"])
def test_the_stored_runs_have_their_symptoms(run):
    checks = [check for variant in run.load().variants for check in run.checks(variant.name)]
    symptoms = {(check.op, check.symptom) for check in checks if check.symptom}
    assert symptoms == {("matmul", Symptom.UNWRITTEN), ("forward", Symptom.WRONG_VALUES)}


def test_the_released_run_of_format_2_has_its_crashes(tmp_path):
    with tarfile.open(RELEASED.path.with_name("format_2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    checks = RunFolder(tmp_path / "gpt2prof-runs" / "whole").checks("wide_loads")
    symptoms = {(check.op, check.symptom) for check in checks if check.symptom}
    assert symptoms == {(op, Symptom.CRASH) for op in ("residual", "forward", "generate")}


@pytest.mark.parametrize(
    ("detail", "place", "needed_arch"),
    [
        ('kernels_req_0/matmul.cuh(12): error: expected a ";"', Place("kernels/matmul.cuh", 12), ""),
        (
            "/team/kernels_req_0/matmul.cuh:3:10: fatal error: no such file",
            Place("kernels/matmul.cuh", 3),
            "",
        ),
        ("/cuda/include/mma.h(40): error: incomplete type", None, ""),
        ("needs sm_90 for wgmma, which sm_86 lacks; use such a GPU, or leave it out", None, "sm_90"),
    ],
)
def test_an_old_failed_build_has_its_place_or_the_gpu_it_needs(detail, place, needed_arch):
    variant = {"name": "req_0", "origins": {"kernels/matmul.cuh": "kernels_req_0/matmul.cuh"}}
    variant["steps"] = {"build": {"state": "failed", "detail": detail}}
    fields = {"format": 2, "tool_version": "0.2.0", "created": "", "variants": [variant]}
    step = Manifest.model_validate(migrated(fields)).variants[0].steps["build"]
    assert (step.place, step.needed_arch) == (place, needed_arch)


@pytest.mark.parametrize(
    ("stored", "may_use_tma"),
    [
        ({"precision": "tf32"}, True),
        ({"precision": "fp32"}, False),
        ({"precision": "tf32", "may_use_tma": False}, False),
        ({"precision": None, "may_use_tma": None}, False),
    ],
)
def test_the_precision_stands_in_where_a_run_does_not_say_whether_tma_is_used(stored, may_use_tma):
    records = [{"name": "req_1"} | stored]
    fields = {"format": 2, "tool_version": "0.2.0", "created": "", "variants": records, "stacks": records}
    manifest = Manifest.model_validate(migrated(fields))
    assert manifest.variants[0].may_use_tma is manifest.stacks[0].may_use_tma is may_use_tma


@pytest.mark.parametrize("command", ["run", "submit"])
def test_resuming_a_run_of_format_1_is_refused_in_one_line(gpt2prof, tmp_path, command):
    run = shutil.copytree(RELEASED.path, tmp_path / "old")
    more = ["--account", "abcd-delta-gpu"] if command == "submit" else []
    done = gpt2prof(command, "--resume", run, *more)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "0.1.0" in done.stderr and "start a new run" in done.stderr
