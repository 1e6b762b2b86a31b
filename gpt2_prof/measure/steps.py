"""What each step does for one variant. It returns its verdict, or raises InputError when it has none."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from gpt2_prof.errors import InputError
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.exports.nsys import kernel_launch_count, remove_environment
from gpt2_prof.exports.sanitizer import API_ERROR, read_sanitizer
from gpt2_prof.measure.blame import OUT_OF_MEMORY, Crowded, outside_cause
from gpt2_prof.measure.checkpoint import cut_checkpoint, read_config
from gpt2_prof.measure.diagnosis import HANG
from gpt2_prof.measure.ncu_metrics import metric_names
from gpt2_prof.measure.passes import Passes
from gpt2_prof.measure.verify import verify
from gpt2_prof.measure.verify_cases import RAGGED_SHAPE, VerifyJob, plan_cases
from gpt2_prof.model import Shape
from gpt2_prof.processes import START_UP_S, Ending, profiler_environment, run_child
from gpt2_prof.runs.folder import RunFolder, write_record
from gpt2_prof.runs.manifest import SANITIZERS, Manifest, Step, VariantRecord
from gpt2_prof.runs.records import Timing, Verification
from gpt2_prof.toolchain.discovery import require_tool, tool_output, tool_version

Command = list[str | Path]

TIMING_ROUNDS = 3
SANITIZER_VOCAB = 1000  # with one block: the sanitizers are up to a thousand times slower
FLOOD_BYTES = 50_000
PREFILL_NOTE = (
    "initcheck does not see this GPU's TMA stores, so for tensor-core and cuBLAS variants it ran with the "
    "matmul's and attention's outputs cleared first; verification shows that those are written in full."
)
PROFILER_REMEDIES = {
    "ERR_NVGPUCTRPERM": "the driver refuses the GPU's counters (ERR_NVGPUCTRPERM); on Delta the job needs "
    '--constraint="projects,perf,nvperf", elsewhere ask the administrator',
    "driver resource was unavailable": "another program, such as DCGM, holds the GPU's counters; on Delta the "
    'job needs --constraint="projects,perf,nvperf"',
    "libdw": "nsys can't convert its trace; install libdw (Debian: libdw1)",
}


@dataclass(frozen=True)
class Made:
    """What became of a child that was to make passes."""

    ending: Ending
    began: bool  # it got as far as the kernels
    timing: Timing | None  # None unless every pass was made


@dataclass(frozen=True)
class Task:
    run: RunFolder
    manifest: Manifest
    variant: VariantRecord
    step: str
    shares_gpu: bool = False

    @property
    def output(self) -> Path:
        return self.run.output(self.variant.name, self.step)

    def tool(self, name: str) -> Path:
        path = require_tool(name, self.manifest.settings.tool_paths)
        self.manifest.tools[name] = tool_version(path)
        return path

    def passes(self, purpose: Literal["timing", "sanitizer", "nsys", "ncu"]) -> Passes:
        settings = self.manifest.settings
        return Passes(
            purpose=purpose,
            library=str(self.run.library(self.variant.name)),
            checkpoint=settings.checkpoint,
            vocab=settings.model.vocab,
            shapes=settings.shapes,
            budget_s=settings.budget_s / TIMING_ROUNDS,
            result=str(self.output.with_suffix(".passes")),
        )

    def make(
        self,
        job: Passes,
        under: Sequence[str | Path] = (),
        slowdown: float = 1,
        enough: Callable[[], bool] = lambda: False,
    ) -> Made:
        """Run the passes under a tool."""
        per_shape_s = job.budget_s + 3 * slowdown * self.manifest.settings.timeout_s
        deadline = time.monotonic() + 120 + len(job.shapes) * per_shape_s
        env = profiler_environment() if job.purpose in ("nsys", "ncu") else None
        result = Path(job.result)
        result.unlink(missing_ok=True)
        ending = run_child(
            [*under, *job.command()], self.output, lambda: enough() or time.monotonic() > deadline, env
        )
        written = result.read_text() if result.exists() else None
        result.unlink(missing_ok=True)
        return Made(ending, written is not None, Timing.model_validate_json(written) if written else None)

    def refusal(self, ending: Ending) -> InputError:
        printed = self.output.read_text(errors="replace")
        remedy = next((remedy for words, remedy in PROFILER_REMEDIES.items() if words in printed), None)
        if remedy:
            return InputError(remedy)
        return outside_cause(self.step, ending) or InputError(
            f"{self.step} {ending.describe()}; see {self.output.relative_to(self.run.path)}"
        )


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


def is_set_up_error(finding: str, made: Made) -> bool:
    """The sanitizer also counts CUDA calls that fail on a busy or full GPU, or that probe an older driver."""
    excused = not made.began or OUT_OF_MEMORY.search(finding) or "cuGetProcAddress" in finding
    return bool(excused and API_ERROR.search(finding))


def run_sanitizer(tool: str, task: Task) -> Step:
    log, job = task.run.sanitizer_log(task.variant.name, tool), task.passes("sanitizer")
    log.unlink(missing_ok=True)
    # The log is named relative to the child's folder, since `%` in a path is a pattern to these tools.
    under: Command = [task.tool("compute-sanitizer"), "--tool", tool, "--log-file", log.name]
    # From 2026.1 the default also counts the driver's own log lines, which a library's harmless probing can write.
    under += ["--report-api-errors", "explicit"]
    shapes = (
        [RAGGED_SHAPE] if tool == "racecheck" else [RAGGED_SHAPE, Shape(2, 64)]
    )  # it is by far the slowest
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


def run_nsys(task: Task) -> Step:
    nsys, export = task.tool("nsys"), task.run.nsys_export(task.variant.name)
    export.unlink(missing_ok=True)
    # Exported under another name first, so that no export with an environment in it is ever left in place.
    fresh = export.with_name("fresh.sqlite")
    under: Command = [nsys, "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "--cuda-graph-trace=node"]
    if "--discard-environment" in tool_output(nsys, "profile", "--help"):
        under.append("--discard-environment=true")
    under += ["-f", "true", "--export=sqlite", "-o", fresh.stem]
    try:
        made = task.make(task.passes("nsys"), under)
        if made.timing is None or not fresh.exists():  # nsys exits 0 on most of its failures
            raise task.refusal(made.ending)
        launches = kernel_launch_count(fresh)
        remove_environment(fresh)
        fresh.with_suffix(".nsys-rep").replace(export.with_suffix(".nsys-rep"))
        fresh.replace(export)
    finally:
        for leftover in export.parent.glob(f"{fresh.stem}.*"):
            leftover.unlink()
    return Step(state="passed", detail=f"{launches} launches")


def run_ncu(task: Task) -> Step:
    settings, ncu, export = task.manifest.settings, task.tool("ncu"), task.run.ncu_export(task.variant.name)
    report = export.with_suffix(".ncu-rep")
    for stale in (export, report):
        stale.unlink(missing_ok=True)
    under: Command = [
        ncu,
        "--clock-control",
        "none",
        "--cache-control",
        "all",
        "--nvtx",
        "--profile-from-start",
        "off",
    ]
    under += ["--metrics", ",".join(metric_names(settings.arch)), "-f", "-o", report.stem]
    if settings.ncu_set == "full":
        under += ["--set", "full"]
    made = task.make(task.passes("ncu"), under, slowdown=10)
    if made.timing is None or not made.ending.ok or not report.exists():
        raise task.refusal(made.ending)
    to_csv: Command = [ncu, "-i", report.name, "--csv", "--page", "raw", "--print-units", "base"]
    if not (ending := run_child(to_csv, export, START_UP_S, profiler_environment())).ok:
        raise task.refusal(ending)
    return Step(state="passed", detail=f"{len(read_ncu(export).launches)} launches")


Runner = Callable[[Task], Step]
RUNNERS: dict[str, Runner] = {
    "verify": run_verify,
    **{tool: partial(run_sanitizer, tool) for tool in SANITIZERS},
    "timing": run_timing,
    "nsys": run_nsys,
    "ncu": run_ncu,
}
