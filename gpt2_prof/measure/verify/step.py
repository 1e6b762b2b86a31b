"""The step that verifies one variant."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from gpt2_prof.core import InputError, cublas
from gpt2_prof.core.records import write_record
from gpt2_prof.core.words import counted, first_few
from gpt2_prof.measure.engine.jobs import CallRequest, VerifyJob
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.measure.verify.cases import plan_cases
from gpt2_prof.measure.verify.inheritance import first_owners
from gpt2_prof.measure.verify.parent import verify
from gpt2_prof.measure.verify.sanitize import sanitized_calls
from gpt2_prof.measure.verify.scan import ScanPlan
from gpt2_prof.ops import OPS
from gpt2_prof.runs.checks import Verification, first_warnings
from gpt2_prof.runs.manifest import SANITIZERS, Step
from gpt2_prof.workloads import WORKLOADS


def _remarks_on(verification: Verification, step: Step, uncallable: Sequence[str]) -> Iterator[str]:
    """Yield the remarks on a verification that passed."""
    checks = [check for check in verification.checks if not check.scanned]
    worst = max((check.relative_error or 0 for check in checks if not check.hard), default=0)
    yield f"{len(checks)} comparisons, worst row off by {worst:.1e} on the model's own data"
    if scanned := sum(len(scan.right) for scan in verification.scans):
        yield f"{scanned:,} more at {counted(step.scanned_shapes or 0, 'shape')}"
    if step.missed_kernels:
        yield f"never launched, and so not verified: {first_few(step.missed_kernels).replace('`', '')}"
    if verification.too_large:
        yield f"too large for this GPU: {first_few(list(map(str, verification.too_large)))}"
    if verification.too_slow:
        yield f"{counted(len(verification.too_slow), 'more shape')} left out, since the kernels are slow"
    if uncallable:
        yield f"verified only through the logits: {', '.join(uncallable)}"
    if excused := sum(check.excused for check in verification.checks):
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
        scan=ScanPlan(
            model=settings.model,
            paths=task.variant.paths,
            generation=task.variant.generation,
            memory_bytes=settings.memory_bytes,
        ),
        timed=[scenario.shape for scenario in task.manifest.scenarios_of(task.variant) if not settings.ops],
        changes_output=task.variant.changes_output,
        calls=sanitized_calls(settings, uncallable) if set(SANITIZERS) & set(task.variant.steps) else [],
        device=device,
        turns=task.company.turns,
    )
    profiled = [
        CallRequest(op, site, shape, settings.model)
        for shape in (settings.shapes if "ncu" in task.variant.steps else ())
        for op in settings.ops
        for site in OPS[op].sites(shape, settings.model)
    ]
    for owner in first_owners(task.manifest, task.variant):
        task.wait_for(owner, "verify")
    right_ops, shares_gpu = task.shared.right_ops, task.company.shares_gpu
    known = {op: right for op, right in right_ops.of(task.variant).items() if right.variant != name}
    task.variant.verified_in = {op: right.variant for op, right in known.items()}
    keep = partial(right_ops.add, task.variant)
    verification = verify(job, task.output, settings.timeout_s, shares_gpu, profiled, known.values(), keep)
    checks = verification.checks
    write_record(task.run.record(name, "verify"), verification)
    if verification.cublas:
        task.manifest.tools[cublas.TOOL] = verification.cublas.version
    if failures := [check for check in checks if not check.passed]:
        ended = {check.shape for check in checks if check.op in WORKLOADS and check.finished}
        task.variant.crashes_at = [shape for shape in dict.fromkeys(job.timed) if shape not in ended]
        return Step(state="failed", detail=failures[0].describe())
    step = Step(
        state="passed",
        warnings=[check.describe().removesuffix(".") for check in first_warnings(checks)],
        scanned_shapes=len({shape for scan in verification.scans for shape in scan.right}),
        shapes_left_out=len({*verification.too_large, *verification.too_slow}),
        missed_kernels=task.variant.paths.names_of(verification.unlaunched),
    )
    warnings = (f"warning: {warning}" for warning in step.warnings)
    step.detail = "; ".join([*_remarks_on(verification, step, uncallable), *warnings])
    return step
