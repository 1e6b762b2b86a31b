"""The compute-sanitizer steps."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpt2_prof.core import Caveat, InputError, Shape, Topic
from gpt2_prof.core.containers import grouped
from gpt2_prof.exports.sanitizer import API_ERROR, read_sanitizer
from gpt2_prof.measure.engine.bare_call import WINDOW_LENGTH
from gpt2_prof.measure.engine.blame import OUT_OF_MEMORY, outside_cause
from gpt2_prof.measure.engine.child import ChildOutcome
from gpt2_prof.measure.engine.jobs import CallRequest
from gpt2_prof.measure.engine.task import Command, Task
from gpt2_prof.ops import OPS, local_attention
from gpt2_prof.runs.checks import BareCall
from gpt2_prof.runs.manifest import Settings, Step
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.checkpoint import cut_checkpoint, cut_config, read_config
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import GENERATE, Method, sanitized

SANITIZER_VOCAB = 1000  # with one block: the sanitizers are up to a thousand times slower
FLOOD_BYTES = 50_000
RACE_FLOOD_BYTES = 8 << 20  # racecheck reports each launch, and a later kernel may have another race
CLEARED_OUTPUTS = (
    "initcheck does not see this GPU's TMA stores, so where cuBLAS or a kernel may use them it ran with the "
    "matmul's and attention's outputs cleared first; verification shows that those are written in full."
)


def is_set_up_error(finding: str, outcome: ChildOutcome) -> bool:
    """Whether a finding is a CUDA call that failed on a busy or full GPU, or probed an older driver."""
    excused = not outcome.reached("kernels") or OUT_OF_MEMORY.search(finding) or "cuGetProcAddress" in finding
    return bool(excused and API_ERROR.search(finding))


def sanitized_scenarios(
    settings: Settings, most_shapes: int | None, method: Method | None = None
) -> list[Scenario]:
    """Return each of the run's workloads at its own small shapes."""
    most = settings.model.max_positions
    generated = sanitized(settings.model, method, short_only=bool(most_shapes)) if method else []
    return [
        Scenario(workload=name, phase=phase.name, shape=replace(shape, T=min(shape.T, most)))
        for name in (FORWARD, *settings.workloads)
        for shape in WORKLOADS[name].sanitized_shapes[:most_shapes]
        for phase in WORKLOADS[name].phases
    ] + [Scenario(workload=GENERATE, phase=phase, shape=shape) for phase, shape in generated]


def sanitized_calls(settings: Settings) -> list[CallRequest]:
    """Return the calls of a run with --op, at the sizes at which a sanitizer would meet them in a pass."""
    model = cut_config(settings.model, 1, SANITIZER_VOCAB)
    shapes = [scenario.shape for scenario in sanitized_scenarios(settings, None)]
    own = {local_attention.NAME: [Shape(1, WINDOW_LENGTH)]}
    return [
        CallRequest(op, site, shape, model)
        for op in settings.ops
        for shape in (*own.get(op, ()), *shapes)
        for site in OPS[op].sites(shape, model)
    ]


def _smallest_of_each_op(calls: Sequence[BareCall]) -> list[BareCall]:
    """Return each op's smallest call. racecheck takes ten times as long over all five of the matmul's."""
    own = grouped(calls, lambda call: call.op).values()
    at_first_shape = ([call for call in alike if call.shape == alike[0].shape] for alike in own)
    return [
        min(alike, key=lambda call: sum(buffer.count for buffer in call.buffers.values()))
        for alike in at_first_shape
    ]


def run_sanitizer(tool: str, task: Task) -> Step:
    """Run one of compute-sanitizer's tools on a small model, or on the calls of a run with --op."""
    log, job = task.run.sanitizer_log(task.variant.name, tool), task.passes("sanitizer")
    log.unlink(missing_ok=True)
    # The log is named relative to the child's folder, since `%` in a path is a pattern to these tools.
    under: Command = [task.tool("compute-sanitizer"), "--tool", tool, "--log-file", log.name]
    # From 2026.1 the default also counts the driver's log lines, which harmless probing can write.
    under += ["--report-api-errors", "explicit"]
    most_shapes = 1 if tool == "racecheck" else None
    if not task.manifest.settings.ops:
        job.scenarios = sanitized_scenarios(task.manifest.settings, most_shapes, task.variant.generation)
    elif not job.calls:
        raise InputError("verification has not laid out the op's calls")
    elif tool == "racecheck":
        job.calls = _smallest_of_each_op(job.calls)
    has_tma = int(task.manifest.settings.arch.strip("sm_a")) >= 90
    job.clear_outputs = tool == "initcheck" and has_tma and task.variant.may_use_tma
    if job.clear_outputs:
        if task.variant.state("verify") == "failed":
            return Step(
                state="skipped", detail="it can't see TMA stores, and the outputs failed verification"
            )
        under += ["--kernel-name-exclude", "kns=splitKreduce"]  # cuBLAS reading its own workspace
        for call in job.calls if task.manifest.settings.ops else ():
            call.buffers["out"].zeroed = True
    if tool == "racecheck":
        under += ["--print-limit", "0"]
    most_bytes = RACE_FLOOD_BYTES if tool == "racecheck" else FLOOD_BYTES
    nvcc = task.manifest.tools.get("nvcc")

    def flooded(_: ChildOutcome) -> bool:
        """Whether to stop early. Counting a million findings takes minutes, and changes no verdict."""
        is_long = log.exists() and log.stat().st_size > most_bytes
        return is_long and read_sanitizer(log, nvcc).verdict == "failed"

    with tempfile.TemporaryDirectory() as folder:
        if job.scenarios:
            cut = cut_checkpoint(job.checkpoint, Path(folder, "cut.bin"), 1, SANITIZER_VOCAB)
            job.checkpoint, job.vocab = cut, read_config(cut).vocab
        outcome = task.run_passes(job, under=under, slowdown=2, stop=flooded)
    if not log.exists() or not log.stat().st_size:
        raise task.refusal(outcome.ending)
    found = read_sanitizer(log, nvcc)
    if found.verdict == "failed" and not is_set_up_error(found.summary, outcome):
        return Step(state="failed", detail=found.summary)
    if found.verdict == "incomplete" and found.excused:
        raise outside_cause(task.step, outcome.ending) or InputError(f"{found.summary}; see {log.name}")
    if found.verdict != "clean" or not outcome.ending.ok or not outcome.reached("done"):
        if found.verdict != "incomplete":  # left in place, the log would be read as a verdict
            log = log.replace(log.with_suffix(".no-verdict"))
        if outcome.in_kernels and not task.variant.sound and not outside_cause(task.step, outcome.ending):
            return Step(state="skipped", detail="the fault that was found earlier ends the program")
        raise outside_cause(task.step, outcome.ending) or InputError(
            f"no verdict: the program {outcome.ending.describe()} ({found.summary}); see {log.name}"
        )
    if found.excused:
        task.manifest.add_caveat(Caveat(f"{tool} warns of {task.variant.name}: {found.excused}"))
    if job.clear_outputs:
        task.manifest.add_caveat(Caveat(CLEARED_OUTPUTS, Topic.SANITIZER))
    return Step(state="passed", detail=found.summary)
