"""A run that must fit into a GPU's memory, a budget and a job's time."""

import pytest
from test_pipeline import execute, run, single, verified  # noqa: F401

from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.library import Action
from gpt2_prof.core.processes import run_child
from gpt2_prof.core.records import read_record
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.engine import memory
from gpt2_prof.measure.timing import timer
from gpt2_prof.runs.folder import now
from gpt2_prof.runs.manifest import Manifest, Settings, Step
from gpt2_prof.runs.timings import Rounds

GB = 10**9


def default_manifest():
    settings = Settings(shapes=["4x64", "4x1024"], workloads={"generate": ["4x64+32"]})
    return Manifest(tool_version="0", created=now(), settings=settings)


def test_on_a_small_gpu_the_largest_shapes_that_fit_are_measured_and_named():
    manifest = default_manifest()
    caveat = memory.fit_run(manifest, 8 * GB)
    measured = [str(scenario.shape) for scenario in manifest.settings.scenarios]
    assert measured == ["4x64", "2x1024", "4x64+1", "4x64+1", "4x255+1", "4x511+1", "4x64+32"]
    assert "too little for 4x1024, 4x1023+1" in caveat.text and caveat.text.endswith("instead: 2x1024.")
    # The same command finds the run again, and a later job keeps its shapes.
    assert memory.fitted(default_manifest().settings, manifest.settings.memory_bytes) == manifest.settings
    assert memory.fit_run(manifest, 80 * GB) is None and manifest.settings.shapes[-1] == Shape(2, 1024)


def test_a_large_gpu_changes_nothing_and_a_tiny_one_is_refused():
    manifest = default_manifest()
    assert memory.fit_run(manifest, 40 * GB) is None
    assert manifest.settings.scenarios == default_manifest().settings.scenarios
    with pytest.raises(InputError, match="stop its other programs"):
        memory.fit_run(default_manifest(), GB)


@pytest.mark.parametrize(("free", "widths"), [(8, (1, 1, 1)), (47, (3, 16, 8)), (80, (6, 16, 8))])
def test_processes_run_side_by_side_as_far_as_the_memory_goes(monkeypatch, free, widths):
    monkeypatch.setattr(memory, "takes_several_processes", lambda: True)
    monkeypatch.setattr(memory, "usable_cores", lambda: 16)
    assert memory.widths(memory.fitted(default_manifest().settings, free * GB), free * GB) == widths


@pytest.mark.parametrize(
    ("pass_ms", "runs", "samples"), [(5000, 2, 1), (900, 2, 1), (400, 4, 3), (130, 6, 3)]
)
def test_a_round_keeps_to_its_budget_with_its_first_pass_and_warm_up(monkeypatch, pass_ms, runs, samples):
    taken = []
    monkeypatch.setattr(timer.time, "monotonic", lambda: sum(taken) / 1000)

    def clock(_):
        taken.append(pass_ms)
        return pass_ms

    (ms,) = timer.race([Action(print)], clock, timer.Effort(2, warm_up_s=0.3, wall_s=2, until_steady=True))
    assert (len(taken), len(ms)) == (runs, samples)


@pytest.mark.usefixtures("single")
def test_a_pass_that_outlasts_the_budget_gets_one_round(run, monkeypatch):  # noqa: F811
    monkeypatch.setenv("STAND_IN_BUG", "slow-matmul")  # 20 ms in each of nine calls
    assert execute(run, ["verify", "timing"], verify=verified).variants[0].state("timing") == "passed"
    (only,) = read_record(run.record("baseline", "timing"), Rounds).rounds
    assert (len(only.ms), only.printed_lines) == (1, 0)


def test_at_the_deadline_the_steps_that_are_left_can_be_resumed(run):  # noqa: F811
    def timing(task):
        if task.variant.name == "req_0":
            run_child(["sleep", "600"], task.output, 600)
        return Step(state="passed")

    runners = {"verify": verified, "timing": timing, "nsys": verified}
    baseline, late = pipeline.execute(run, list(runners), print, runners, seconds_left=3).variants
    assert (baseline.state("timing"), late.state("timing")) == ("passed", "unavailable")
    assert all(step.cut_short and step.out_of_time for step in (late.steps["timing"], baseline.steps["nsys"]))
    again = pipeline.execute(run, list(runners), print, runners | {"timing": verified})
    assert not any(step.out_of_time for step in again.every_step)
    assert again.variants[1].state("nsys") == "passed"


@pytest.mark.parametrize(("seconds_left", "stack_first"), [(None, True), (30, False)])
def test_a_job_that_is_short_of_time_leaves_the_stack_for_last(run, monkeypatch, seconds_left, stack_first):  # noqa: F811
    manifest, order = run.load(), []
    manifest.stacking = Step()
    run.save(manifest)
    monkeypatch.setattr(pipeline.estimate, "stacking_s", lambda *_: 1000)
    monkeypatch.setattr(
        pipeline, "adopt_best_stack", lambda *_: order.append("stack") or Step(state="passed")
    )
    runners = dict.fromkeys(
        ("verify", "timing", "ncu"), lambda task: order.append(task.step) or verified(task)
    )
    lines = []
    pipeline.execute(run, list(runners), lines.append, runners, seconds_left)
    assert (order.index("stack") < order.index("ncu")) == stack_first
    assert " left] baseline verify" in lines[0]
