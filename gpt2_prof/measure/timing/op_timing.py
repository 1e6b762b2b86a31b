"""The timing step of a run with --op."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from gpt2_prof.core import ModelConfig, Shape
from gpt2_prof.core.records import write_record
from gpt2_prof.core.words import counted
from gpt2_prof.measure.engine.child import run_in_child
from gpt2_prof.measure.engine.jobs import TimedGroup, TimingJob, TimingRequest, TimingResult, peer_environment
from gpt2_prof.measure.engine.task import TIMING_ROUNDS, Task
from gpt2_prof.measure.timing.timer import Effort
from gpt2_prof.measure.timing.window import ended_early
from gpt2_prof.ops import OPS
from gpt2_prof.runs.checks import Symptom
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.timings import Timings

NOWHERE_RIGHT = Step(state="skipped", detail="it is wrong at every shape that was asked for")


def site_groups(ops: Sequence[str], shape: Shape, model: ModelConfig, budget_s: float) -> list[TimedGroup]:
    """Return a group for each call site of the ops, with an equal share of the budget."""
    sites = [(op, site) for op in ops for site in OPS[op].sites(shape, model)]
    return [TimedGroup(shape, [site], effort_for(budget_s / len(sites))) for site in sites]


def effort_for(seconds: float) -> Effort:
    """Return the effort for one op or pass. It has no warm-up, since verifying has warmed the GPU up."""
    return Effort(seconds, fewest=5, most=61, warm_up_s=0, wall_s=3 * seconds)


def wrong_calls(task: Task) -> list[tuple[str, Shape]]:
    """Return the ops and shapes not to measure. Failing on packed buffers or a hard input doesn't count."""
    settings, checks = task.manifest.settings, task.run.checks(task.variant.name)
    failures = [check for check in checks if not (check.passed or check.misaligned or check.hard)]
    return [
        (op, shape)
        for op, shape in product(settings.ops, settings.shapes)
        if any(
            check.op == op and (check.shape == shape or check.symptom is Symptom.HANG) for check in failures
        )
    ]


def run_op_timing(task: Task, device: str = "cuda") -> Step:
    settings, variant, wrong = task.manifest.settings, task.variant, wrong_calls(task)
    groups = []
    for shape in settings.shapes:
        ops = [op for op in settings.ops if (op, shape) not in wrong]
        groups += site_groups(ops, shape, settings.model, settings.budget_s / TIMING_ROUNDS)
    if not groups:
        return NOWHERE_RIGHT
    library, precision = task.run.library(variant.name), variant.precision or "fp32"
    job = TimingJob(
        requests=[TimingRequest(variant.name, library, precision, groups)],
        model=settings.model,
        checkpoint=Path(settings.checkpoint),
        own_streams=variant.own_streams,
        changes_output=variant.changes_output,
        with_peer=True,
        device=device,
    )
    outcome = run_in_child(job, task.output, settings.timeout_s, env=peer_environment())
    if crash := ended_early(task, outcome):
        return crash
    (result,) = outcome.results(TimingResult)
    if result.failures:
        return Step(state="failed", detail=result.failures[0].describe())
    write_record(task.run.record(variant.name, "ops"), Timings(timings=result.timings))
    calls = sum(len(measured.ms) for measured in result.timings if not measured.peer)
    return Step(state="passed", detail=counted(calls, "call"))
