"""The step that times a variant's windowed attention against its full attention, over a range of T."""

from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.records import write_record
from gpt2_prof.core.words import counted
from gpt2_prof.measure.engine.blame import outside_cause
from gpt2_prof.measure.engine.child import ChildOutcome, run_in_child
from gpt2_prof.measure.engine.jobs import WindowJob
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.ops import attention, local_attention
from gpt2_prof.runs.checks import Check, Symptom
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.timings import OpSamples, OpTimings

WINDOWED, FULL = local_attention.NAME, attention.OP.name
BATCH, LENGTHS = 4, (32, 64, 128, 192, 256, 384, 512, 768, 1024)
MOST_SECONDS = 0.2  # of samples at each T


def failures_of(task: Task, op: str) -> list[Check]:
    """With the model's own heads, which are the ones that are measured."""
    checks = task.run.checks(task.variant.name)
    return [check for check in checks if check.site == op and not check.passed and not check.misaligned]


def ended_early(task: Task, outcome: ChildOutcome) -> Step | None:
    """The verdict on a child that did not finish. Raises InputError unless the kernels are to blame."""
    if outcome.reached("done"):
        return None
    if outcome.ending.status is None:
        raise InputError(f"{task.step} {outcome.ending.describe()}; raise --timeout")
    if not outcome.in_kernels or outside_cause(task.step, outcome.ending):
        raise task.refusal(outcome.ending)
    return Step(state="failed", detail=f"the process {outcome.ending.describe()}")


def _is_safe(task: Task, op: str) -> bool:
    """A crash or a stray write would also spoil the other op's calls."""
    harmless = (one.finished and one.symptom is not Symptom.STRAY_WRITE for one in failures_of(task, op))
    return op not in task.variant.uncallable_ops and all(harmless)


def run_window(task: Task, device: str = "cuda") -> Step:
    settings, name = task.manifest.settings, task.variant.name
    if not _is_safe(task, WINDOWED):
        return Step(state="skipped", detail="windowed attention crashes, hangs or writes outside its buffers")
    # The model's activations may show a fault that this step's random values hide.
    wrong_from = min((check.shape.T for check in failures_of(task, WINDOWED)), default=max(LENGTHS) + 1)
    lengths = [length for length in LENGTHS if length < wrong_from and length <= settings.model.max_positions]
    if not lengths:
        return Step(state="skipped", detail="windowed attention is not verified at any of these lengths")
    job = WindowJob(
        library=task.run.library(name),
        model=settings.model,
        precision=task.variant.precision or "fp32",
        ops=[WINDOWED, FULL] if _is_safe(task, FULL) else [WINDOWED],
        shapes=[Shape(BATCH, length) for length in lengths],
        budget_s=min(MOST_SECONDS, settings.budget_s),
        device=device,
    )
    outcome = run_in_child(job, task.output, settings.timeout_s)
    crash, timings, wrong = ended_early(task, outcome), outcome.results(OpSamples), outcome.results(Check)
    write_record(task.run.record(name, "window"), OpTimings(timings=timings))
    if own := [check for check in wrong if check.op == WINDOWED]:
        return Step(state="failed", detail=own[0].describe())
    lacking = f"; full attention is not timed where it is wrong: {wrong[0].describe()}" if wrong else ""
    span = f"{counted(len(lengths), 'length')} up to T = {lengths[-1]}"
    return crash or Step(state="passed", detail=span + lacking)
