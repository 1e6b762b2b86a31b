"""What each step does for one variant. It returns its verdict, or raises InputError when it has none."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from gpt2_prof.core import InputError, cublas
from gpt2_prof.core.processes import START_UP_S
from gpt2_prof.core.records import write_record
from gpt2_prof.core.words import counted
from gpt2_prof.measure.engine.blame import Crowded, outside_cause
from gpt2_prof.measure.engine.child import run_in_child
from gpt2_prof.measure.engine.jobs import CallRequest, PeersJob, VerifyJob, peer_environment
from gpt2_prof.measure.engine.task import TIMING_ROUNDS, Task
from gpt2_prof.measure.profile.profilers import run_ncu, run_nsys
from gpt2_prof.measure.sweep.step import run_sweep
from gpt2_prof.measure.text.perplexity import run_perplexity
from gpt2_prof.measure.timing.op_timing import run_op_timing
from gpt2_prof.measure.timing.window import run_window
from gpt2_prof.measure.verify.cases import plan_cases
from gpt2_prof.measure.verify.parent import verify
from gpt2_prof.measure.verify.sanitize import run_sanitizer, sanitized_calls
from gpt2_prof.ops import OPS
from gpt2_prof.runs.checks import Check, Symptom, first_warnings
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import SANITIZERS, SWEEP, Step
from gpt2_prof.runs.timings import Measurement, Rounds, Timings
from gpt2_prof.workloads import WORKLOADS


def _remarks_on(checks: Sequence[Check], uncallable: Sequence[str]) -> Iterator[str]:
    """What there is to say of a verification that passed."""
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
        timed=[one.shape for one in task.manifest.scenarios_of(task.variant) if not settings.ops],
        changes_output=task.variant.changes_output,
        calls=sanitized_calls(settings) if "memcheck" in task.variant.steps else [],
        device=device,
    )
    profiled = [
        CallRequest(op, site, shape, settings.model)
        for shape in settings.shapes * ("ncu" in task.variant.steps)
        for op in settings.ops
        for site in OPS[op].sites(shape, settings.model)
    ]
    verification = verify(job, task.output, settings.timeout_s, task.shares_gpu, profiled)
    checks = verification.checks
    if task.shares_gpu and any(check.symptom is Symptom.HANG for check in checks):
        raise Crowded("a call took too long")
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


def run_timing(task: Task, device: str = "cuda") -> Step:
    """Each round is a new process: its memory layout and clocks are part of the noise."""
    if task.manifest.settings.ops:
        return run_op_timing(task, device)
    timing = Rounds(rounds=[])
    for number in range(TIMING_ROUNDS):
        job = task.passes("timing").model_copy(update={"count_printing": number == 0})
        estimated = {(one.phase, one.shape) for one in timing.rounds if one.estimated}  # too slow to repeat
        job.scenarios = [one for one in job.scenarios if (one.phase, one.shape) not in estimated]
        outcome = task.run_passes(job)
        if outcome.ending.status is None:
            raise InputError(f"timing {outcome.ending.describe()}; raise --timeout")
        if not outcome.reached("kernels") or outside_cause(task.step, outcome.ending):
            raise task.refusal(outcome.ending)
        if not outcome.reached("done"):
            return Step(state="failed", detail=f"the process {outcome.ending.describe()}")
        timing.rounds += outcome.results(Measurement)
    write_record(task.run.record(task.variant.name, "timing"), timing)
    counts: Counter[str] = Counter()
    for one in timing.rounds:
        counts[WORKLOADS[one.workload].unit] += len(one.ms)
    return Step(state="passed", detail=", ".join(f"{count} {unit}" for unit, count in counts.items()))


def run_peers(run: RunFolder) -> Step:
    manifest = run.load()
    settings = manifest.settings
    checkpoint, scenarios = Path(settings.checkpoint), settings.scenarios
    job = PeersJob(ceilings_library=run.ceilings_library, checkpoint=checkpoint, scenarios=scenarios)
    job.with_fp16 = any(variant.pass_in_halves for variant in manifest.variants)
    outcome = run_in_child(job, run.path / "peers.out", START_UP_S, env=peer_environment())
    if not outcome.reached("done"):
        raise InputError(f"measuring the ceilings and PyTorch {outcome.ending.describe()}; see peers.out")
    write_record(run.peers, outcome.results(Timings)[0])
    return Step(state="passed")


StepRunner = Callable[[Task], Step]
RUNNERS: dict[str, StepRunner] = {
    "verify": run_verify,
    **{tool: partial(run_sanitizer, tool) for tool in SANITIZERS},
    "perplexity": run_perplexity,
    "timing": run_timing,
    "window": run_window,
    "nsys": run_nsys,
    "ncu": run_ncu,
    SWEEP: run_sweep,
}
