"""The step that verifies one variant."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpt2_prof.core import InputError, cublas
from gpt2_prof.core.records import write_record
from gpt2_prof.core.words import counted
from gpt2_prof.measure.engine.blame import NeedsGpuAlone
from gpt2_prof.measure.engine.jobs import CallRequest, VerifyJob
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.measure.verify.cases import plan_cases
from gpt2_prof.measure.verify.parent import verify
from gpt2_prof.measure.verify.sanitize import sanitized_calls
from gpt2_prof.ops import OPS
from gpt2_prof.runs.checks import Check, Symptom, first_warnings
from gpt2_prof.runs.manifest import Step
from gpt2_prof.workloads import WORKLOADS


def _remarks_on(checks: Sequence[Check], uncallable: Sequence[str]) -> Iterator[str]:
    """Yield the remarks on a verification that passed."""
    worst = max((check.relative_error or 0 for check in checks if not check.hard), default=0)
    yield f"{len(checks)} comparisons, worst row off by {worst:.1e} on the model's own data"
    if uncallable:
        yield f"verified only through the logits: {', '.join(uncallable)}"
    if excused := sum(check.excused for check in checks):
        yield f"the values differ in {excused}, on purpose, which only the perplexity in a run can judge"
    if near_zero := sum(check.rounding_misses or 0 for check in checks):
        yield f"FP32's rounding alone puts {counted(near_zero, 'value')} near zero past the strict limit"


def run_verify(task: Task, device: str = "cuda") -> Step:
    settings, name = task.manifest.settings, task.variant.name
    uncallable = task.variant.uncallable_ops
    if asked := [op for op in settings.ops if op in uncallable]:
        raise InputError(
            f"{name} has no {OPS[asked[0]].function} with the course's parameters; "
            "leave out --op to verify it through the logits"
        )
    cases = plan_cases(settings, task.variant.optional_ops, bool(task.variant.generation))
    job = VerifyJob(
        library=task.run.library(name),
        checkpoint=Path(settings.checkpoint),
        precision=task.variant.precision or "fp32",
        cases=[case for case in cases if case.op not in uncallable],
        timed=[scenario.shape for scenario in task.manifest.scenarios_of(task.variant) if not settings.ops],
        changes_output=task.variant.changes_output,
        calls=sanitized_calls(settings) if "memcheck" in task.variant.steps else [],
        device=device,
    )
    profiled = [
        CallRequest(op, site, shape, settings.model)
        for shape in (settings.shapes if "ncu" in task.variant.steps else ())
        for op in settings.ops
        for site in OPS[op].sites(shape, settings.model)
    ]
    verification = verify(job, task.output, settings.timeout_s, task.shares_gpu, profiled)
    checks = verification.checks
    if task.shares_gpu and any(check.symptom is Symptom.HANG for check in checks):
        raise NeedsGpuAlone("a call took too long")
    write_record(task.run.record(name, "verify"), verification)
    if verification.cublas:
        task.manifest.tools[cublas.TOOL] = verification.cublas.version
    if failures := [check for check in checks if not check.passed]:
        ended = {check.shape for check in checks if check.op in WORKLOADS and check.finished}
        task.variant.crashes_at = [shape for shape in dict.fromkeys(job.timed) if shape not in ended]
        return Step(state="failed", detail=failures[0].describe())
    warnings = [check.describe().removesuffix(".") for check in first_warnings(checks)]
    remarks = [*_remarks_on(checks, uncallable), *(f"warning: {warning}" for warning in warnings)]
    return Step(state="passed", detail="; ".join(remarks), warnings=warnings)
