"""The step that times a variant's windowed attention against its full attention, over a range of T."""

from gpt2_prof.core import Shape
from gpt2_prof.core.records import read_record, write_record
from gpt2_prof.core.words import counted
from gpt2_prof.measure.engine.bare_call import window_call
from gpt2_prof.measure.engine.jobs import TimedGroup
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.measure.timing.op_timing import time_in_child
from gpt2_prof.measure.timing.timer import Effort
from gpt2_prof.ops import attention, local_attention
from gpt2_prof.runs.checks import BareCall, Check, Symptom
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.timings import Timings

WINDOWED, FULL = local_attention.NAME, attention.OP.name
BATCH, LENGTHS = 4, (32, 64, 128, 192, 256, 384, 512, 768, 1024)
MOST_SECONDS = 0.2  # of samples at each T


def failures_of(task: Task, op: str) -> list[Check]:
    """Return an op's failed checks with aligned buffers and the model's heads, as it is measured."""
    checks = task.run.checks(task.variant.name)
    return [check for check in checks if check.site == op and not check.passed and not check.misaligned]


def _is_safe(task: Task, op: str) -> bool:
    """Whether the op can be called without a crash or a stray write, which would spoil the other op too."""
    harmless = (
        check.finished and check.symptom is not Symptom.STRAY_WRITE for check in failures_of(task, op)
    )
    return op not in task.variant.uncallable_ops and all(harmless)


def window_call_to_profile(task: Task) -> BareCall | None:
    """Return the longest call that the variant's own windowed attention was timed at, and so got right."""
    variant = task.variant
    if variant.state("window") != "passed" or len(variant.variant.overlays) > 1:
        return None
    timings = read_record(task.run.record(variant.name, "window"), Timings).timings
    shapes = [timed.shape for timed in timings if timed.op == WINDOWED and isinstance(timed.shape, Shape)]
    return window_call(task.manifest.settings.model, max(shapes, key=lambda s: s.T)) if shapes else None


def run_window(task: Task, device: str = "cuda") -> Step:
    settings, name = task.manifest.settings, task.variant.name
    if not _is_safe(task, WINDOWED):
        return Step(state="skipped", detail="windowed attention crashes, hangs or writes outside its buffers")
    # The model's activations may show a fault that this step's random values hide.
    on_activations = (check for check in failures_of(task, WINDOWED) if not check.scanned)
    wrong_from = min((check.shape.T for check in on_activations), default=max(LENGTHS) + 1)
    lengths = [length for length in LENGTHS if length < wrong_from and length <= settings.model.max_positions]
    if not lengths:
        return Step(state="skipped", detail="windowed attention is not verified at any of these lengths")
    calls = [(op, op) for op in (WINDOWED, FULL) if _is_safe(task, op)]
    seconds = min(MOST_SECONDS, settings.budget_s)
    effort = Effort(seconds, fewest=5, most=61, warm_up_s=seconds / 4, wall_s=2 * seconds)
    # Each length is a request of its own, so that a wrong result or a crash costs no other.
    requests = [[TimedGroup(Shape(BATCH, length), calls, effort)] for length in lengths]
    crash, timings, wrong = time_in_child(task, requests, device)
    write_record(task.run.record(name, "window"), Timings(timings=timings))
    if own := [check for check in wrong if check.op == WINDOWED]:
        return Step(state="failed", detail=own[0].describe())
    lacking = f"; full attention is not timed where it is wrong: {wrong[0].describe()}" if wrong else ""
    span = f"{counted(len(lengths), 'length')} up to T = {lengths[-1]}"
    return crash or Step(state="passed", detail=span + lacking)
