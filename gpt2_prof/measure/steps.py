"""What each step does for one variant. It returns its verdict, or raises InputError when it has none."""

from collections.abc import Callable
from functools import partial

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.model import Shape
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.blame import Crowded, outside_cause
from gpt2_prof.measure.diagnosis import HANG
from gpt2_prof.measure.profilers import run_ncu, run_nsys
from gpt2_prof.measure.sanitize import run_sanitizer
from gpt2_prof.measure.task import TIMING_ROUNDS, Task
from gpt2_prof.measure.verify import verify
from gpt2_prof.measure.verify_cases import VerifyJob, plan_cases
from gpt2_prof.runs.manifest import SANITIZERS, Step
from gpt2_prof.runs.records import Timing, Verification


def run_verify(task: Task, device: str = "cuda") -> Step:
    settings, name = task.manifest.settings, task.variant.name
    job = VerifyJob(
        library=str(task.run.library(name)),
        checkpoint=settings.checkpoint,
        precision=task.variant.precision or "fp32",
        cases=plan_cases(settings.model, [Shape.parse(shape) for shape in settings.shapes]),
        device=device,
    )
    checks = verify(job, task.output, settings.timeout_s)
    if task.shares_gpu and any(check.cause == HANG for check in checks):
        raise Crowded("a call took too long")
    write_record(task.run.record(name, "verify"), Verification(checks=checks))
    if failures := [check for check in checks if not check.passed]:
        return Step(state="failed", detail=failures[0].describe())
    warning = next((f"; warning: {check.describe()}" for check in checks if check.warning), "")
    worst = max(check.relative_error or 0 for check in checks)
    return Step(state="passed", detail=f"{len(checks)} comparisons, worst row off by {worst:.1e}{warning}")


def run_timing(task: Task) -> Step:
    """Each round is a new process: its memory layout and clocks are part of the noise."""
    timing = Timing(rounds=[])
    for _ in range(TIMING_ROUNDS):
        made = task.make(task.passes("timing"))
        if made.ending.status is None:
            raise InputError(f"timing {made.ending.describe()}; raise --timeout")
        if not made.began or outside_cause(task.step, made.ending):
            raise task.refusal(made.ending)
        if made.timing is None:
            return Step(state="failed", detail=f"the process {made.ending.describe()}")
        timing.rounds += made.timing.rounds
    write_record(task.run.record(task.variant.name, "timing"), timing)
    return Step(state="passed", detail=f"{sum(len(one.ms) for one in timing.rounds)} passes")


Runner = Callable[[Task], Step]
RUNNERS: dict[str, Runner] = {
    "verify": run_verify,
    **{tool: partial(run_sanitizer, tool) for tool in SANITIZERS},
    "timing": run_timing,
    "nsys": run_nsys,
    "ncu": run_ncu,
}
