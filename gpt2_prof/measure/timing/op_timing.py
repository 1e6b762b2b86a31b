"""Timing one variant's ops in a child process, and the timing step of a run with --op."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from gpt2_prof.core import InputError, ModelConfig, Shape
from gpt2_prof.core.records import write_record
from gpt2_prof.core.words import counted
from gpt2_prof.measure.engine.blame import outside_cause
from gpt2_prof.measure.engine.child import ChildOutcome, run_in_child
from gpt2_prof.measure.engine.jobs import TimedGroup, TimingJob, TimingRequest, TimingResult, peer_environment
from gpt2_prof.measure.engine.task import TIMING_ROUNDS, Task
from gpt2_prof.measure.timing.timer import Effort
from gpt2_prof.ops import OPS
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.timings import Measurement, Timings

NOWHERE_RIGHT = Step(state="skipped", detail="it is wrong at every shape that was asked for")


def site_groups(ops: Sequence[str], shape: Shape, model: ModelConfig, budget_s: float) -> list[TimedGroup]:
    """Return a group for each call site of the ops, with an equal share of the budget."""
    sites = [(op, site) for op in ops for site in OPS[op].sites(shape, model)]
    return [TimedGroup(shape, [site], effort_for(budget_s / len(sites))) for site in sites]


def effort_for(seconds: float) -> Effort:
    """Return the effort for one op or pass. It has no warm-up, since verifying has warmed the GPU up."""
    return Effort(seconds, fewest=5, most=61, warm_up_s=0, wall_s=3 * seconds)


def verdict_on_ending(task: Task, outcome: ChildOutcome, may_be_kernels: bool) -> Step | None:
    """Return the verdict on a child that did not finish. Raise InputError unless the kernels are to blame."""
    if outcome.ending.status is None:
        raise InputError(f"{task.step} {outcome.ending.describe()}; raise --timeout")
    if not may_be_kernels or outside_cause(task.step, outcome.ending):
        raise task.refusal(outcome.ending)
    return (
        None
        if outcome.reached("done")
        else Step(state="failed", detail=f"the process {outcome.ending.describe()}")
    )


def ended_early(task: Task, outcome: ChildOutcome) -> Step | None:
    """Return the verdict on a child that marks each call of the kernels, or None if it finished."""
    return None if outcome.reached("done") else verdict_on_ending(task, outcome, outcome.in_kernels)


def time_in_child(
    task: Task, requests: Sequence[list[TimedGroup]], device: str, with_peer: bool = False
) -> tuple[Step | None, list[Measurement], list[Check]]:
    """Return the verdict on a child that ended early, if it did, and the times and failures it posted."""
    settings, variant = task.manifest.settings, task.variant
    library, precision = task.run.library(variant.name), variant.precision or "fp32"
    job = TimingJob(
        requests=[TimingRequest(variant.name, library, precision, groups) for groups in requests],
        model=settings.model,
        checkpoint=Path(settings.checkpoint),
        own_streams=variant.own_streams,
        changes_output=variant.changes_output and bool(settings.ops),  # the window's ops must never differ
        with_peer=with_peer,
        device=device,
    )
    env = peer_environment() if with_peer else None
    outcome = run_in_child(job, task.output, settings.timeout_s, env=env)
    results = outcome.results(TimingResult)
    timings = [measured for result in results for measured in result.timings]
    return ended_early(task, outcome), timings, [check for result in results for check in result.failures]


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
    settings, wrong = task.manifest.settings, wrong_calls(task)
    groups = []
    for shape in settings.shapes:
        ops = [op for op in settings.ops if (op, shape) not in wrong]
        groups += site_groups(ops, shape, settings.model, settings.budget_s / TIMING_ROUNDS)
    if not groups:
        return NOWHERE_RIGHT
    crash, timings, failures = time_in_child(task, [groups], device, with_peer=True)
    if crash or failures:
        return crash or Step(state="failed", detail=failures[0].describe())
    write_record(task.run.record(task.variant.name, "ops"), Timings(timings=timings))
    calls = sum(len(measured.ms) for measured in timings if not measured.peer)
    return Step(state="passed", detail=counted(calls, "call"))
