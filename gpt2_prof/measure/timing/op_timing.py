"""The timing step of a run with --op."""

from itertools import product
from pathlib import Path

from gpt2_prof.core import Shape
from gpt2_prof.core.records import write_record
from gpt2_prof.core.words import counted
from gpt2_prof.measure.engine.child import run_in_child
from gpt2_prof.measure.engine.jobs import Entrant, EntrantResult, OpTimingJob, peer_environment
from gpt2_prof.measure.engine.task import TIMING_ROUNDS, Task
from gpt2_prof.measure.timing.window import ended_early
from gpt2_prof.runs.checks import Symptom
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.timings import SiteTimings

NOWHERE_RIGHT = Step(state="skipped", detail="it is wrong at every shape that was asked for")


def wrong_calls(task: Task) -> list[tuple[str, Shape]]:
    """An op that fails only at other shapes, on packed buffers or on a hard input is still measured."""
    settings, checks = task.manifest.settings, task.run.checks(task.variant.name)
    failures = [check for check in checks if not (check.passed or check.misaligned or check.hard)]
    return [
        (op, shape)
        for op, shape in product(settings.ops, settings.shapes)
        if any(one.op == op and (one.shape == shape or one.symptom is Symptom.HANG) for one in failures)
    ]


def run_op_timing(task: Task, device: str = "cuda") -> Step:
    settings, variant = task.manifest.settings, task.variant
    if len(wrong := wrong_calls(task)) == len(settings.ops) * len(settings.shapes):
        return NOWHERE_RIGHT
    library, precision = task.run.library(variant.name), variant.precision or "fp32"
    job = OpTimingJob(
        entrants=[Entrant(library, precision)],
        ops=settings.ops,
        shapes=settings.shapes,
        left_out=wrong,
        model=settings.model,
        checkpoint=Path(settings.checkpoint),
        budget_s=settings.budget_s / TIMING_ROUNDS,
        changes_output=variant.changes_output,
        with_peer=True,
        by_host=variant.own_streams,
        device=device,
    )
    outcome = run_in_child(job, task.output, settings.timeout_s, env=peer_environment())
    if crash := ended_early(task, outcome):
        return crash
    (result,) = outcome.results(EntrantResult)
    if result.failure:
        return Step(state="failed", detail=result.failure.describe())
    timings = result.timings
    write_record(task.run.record(variant.name, "ops"), SiteTimings(timings=timings))
    return Step(state="passed", detail=counted(sum(len(one.ms) for one in timings), "call"))
