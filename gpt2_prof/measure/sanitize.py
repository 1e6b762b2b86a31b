"""The compute-sanitizer steps."""

import tempfile
from pathlib import Path

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.model import Shape
from gpt2_prof.exports.sanitizer import API_ERROR, read_sanitizer
from gpt2_prof.measure.blame import OUT_OF_MEMORY, outside_cause
from gpt2_prof.measure.checkpoint import cut_checkpoint, read_config
from gpt2_prof.measure.task import Command, Made, Task
from gpt2_prof.measure.verify_cases import RAGGED_SHAPE
from gpt2_prof.runs.manifest import Step

SANITIZER_VOCAB = 1000  # with one block: the sanitizers are up to a thousand times slower
FLOOD_BYTES = 50_000
PREFILL_NOTE = (
    "initcheck does not see this GPU's TMA stores, so for tensor-core and cuBLAS variants it ran with the "
    "matmul's and attention's outputs cleared first; verification shows that those are written in full."
)


def is_set_up_error(finding: str, made: Made) -> bool:
    """The sanitizer also counts CUDA calls that fail on a busy or full GPU, or that probe an older driver."""
    excused = not made.began or OUT_OF_MEMORY.search(finding) or "cuGetProcAddress" in finding
    return bool(excused and API_ERROR.search(finding))


def run_sanitizer(tool: str, task: Task) -> Step:
    log, job = task.run.sanitizer_log(task.variant.name, tool), task.passes("sanitizer")
    log.unlink(missing_ok=True)
    # The log is named relative to the child's folder, since `%` in a path is a pattern to these tools.
    under: Command = [task.tool("compute-sanitizer"), "--tool", tool, "--log-file", log.name]
    # From 2026.1 the default also counts the driver's log lines, which harmless probing can write.
    under += ["--report-api-errors", "explicit"]
    # racecheck is by far the slowest.
    shapes = [RAGGED_SHAPE] if tool == "racecheck" else [RAGGED_SHAPE, Shape(2, 64)]
    job.shapes = [
        str(Shape(shape.B, min(shape.T, task.manifest.settings.model.max_positions))) for shape in shapes
    ]
    may_use_tma = int(task.manifest.settings.arch.strip("sm_a")) >= 90 and task.variant.precision == "tf32"
    job.prefill = tool == "initcheck" and may_use_tma
    if job.prefill:
        under += ["--kernel-name-exclude", "kns=splitKreduce"]  # cuBLAS reading its own workspace

    def flooded() -> bool:
        """Counting a million findings takes minutes, and changes no verdict."""
        return log.exists() and log.stat().st_size > FLOOD_BYTES and read_sanitizer(log).verdict == "failed"

    with tempfile.TemporaryDirectory() as folder:
        cut = cut_checkpoint(Path(job.checkpoint), Path(folder, "cut.bin"), 1, SANITIZER_VOCAB)
        job.checkpoint, job.vocab = str(cut), read_config(cut).vocab
        made = task.make(job, under, slowdown=2, enough=flooded)
    if not log.exists() or not log.stat().st_size:
        raise task.refusal(made.ending)
    found = read_sanitizer(log)
    if found.verdict == "failed" and not is_set_up_error(found.summary, made):
        return Step(state="failed", detail=found.summary)
    if found.verdict != "clean" or not made.ending.ok or made.timing is None:
        if found.verdict != "incomplete":  # left in place, the log would be read as a verdict
            log = log.replace(log.with_suffix(".no-verdict"))
        raise outside_cause(task.step, made.ending) or InputError(
            f"no verdict: the program {made.ending.describe()} ({found.summary}); see {log.name}"
        )
    if job.prefill and PREFILL_NOTE not in task.manifest.notes:
        task.manifest.notes.append(PREFILL_NOTE)
    return Step(state="passed", detail=found.summary)
