"""The nsys and ncu steps."""

import re
import signal
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from gpt2_prof.core import BASELINE, InputError
from gpt2_prof.core.errors import OutOfTime
from gpt2_prof.core.files import last_lines, write_atomically
from gpt2_prof.core.metrics import DURATION, available_names, metric_names
from gpt2_prof.core.processes import capture, profiler_environment
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.exports.ncu_source import LINE_METRICS, LineCounters, paired, parse_source_page
from gpt2_prof.exports.nsys import kernel_launch_count, remove_environment
from gpt2_prof.measure.engine.blame import NeedsGpuAlone
from gpt2_prof.measure.engine.jobs import PassesJob
from gpt2_prof.measure.engine.task import Command, Task
from gpt2_prof.measure.profile.counter_reuse import reused_counters
from gpt2_prof.measure.profile.first_calls import launch_limit, traced_launches
from gpt2_prof.measure.profile.shortcuts import CounterRecord, Shortcuts
from gpt2_prof.measure.timing.op_timing import NOWHERE_RIGHT, wrong_calls
from gpt2_prof.measure.timing.window import window_call_to_profile
from gpt2_prof.ops import STANDALONE_OPS
from gpt2_prof.runs.checks import BareCall
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.records import LaunchLines, SourceCounters
from gpt2_prof.runs.restructuring import layers_to_profile, needs_trace
from gpt2_prof.runs.timings import Rounds
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.toolchain.discovery import tool_output
from gpt2_prof.workloads.checkpoint import cut_checkpoint
from gpt2_prof.workloads.forward import FORWARD

UNWARMED_MS = 5000
PASSES_REPORT, WINDOW_REPORT = "ncu", "window"
MOST_WINDOW_LAUNCHES = 12  # without a trace, a few of very many could not be scaled to the call
FULLY_COVERED = ("sm_86", "sm_90", "sm_90a")  # these have all our metrics, which saves asking
# One chip of each other architecture, by ncu's name for it.
CHIPS = {
    "sm_75": "tu104",
    "sm_80": "ga100",
    "sm_87": "ga10b",
    "sm_89": "ad102",
    "sm_100": "gb100",
    "sm_103": "gb110",
    "sm_110": "gb10b",
    "sm_120": "gb202",
    "sm_121": "gb20b",
}


def _tracing_job(task: Task) -> PassesJob:
    """A very slow pass needs no warm-up once another shape has loaded its kernels."""
    job, record = task.passes("nsys"), task.run.record(task.variant.name, "timing")
    rounds = read_stored(record, Rounds).rounds if record.is_file() else []
    slow = {timed.shape for timed in rounds if timed.phase == FORWARD and min(timed.ms) > UNWARMED_MS}
    job.unwarmed = [case for case in job.scenarios[1:] if case.phase == FORWARD and case.shape in slow]
    return job


def run_nsys(task: Task) -> Step:
    nsys, export = task.tool("nsys"), task.run.nsys_export(task.variant.name)
    export.unlink(missing_ok=True)
    # Exported under another name first, so that no export with an environment in it is ever left in place.
    fresh = export.with_name("fresh.sqlite")
    under: Command = [nsys, "profile", "-t", "cuda,nvtx", "--cuda-graph-trace=node"]
    under += ["-s", "none", "--cpuctxsw=none"]
    if "--discard-environment" in tool_output(nsys, "profile", "--help"):
        under.append("--discard-environment=true")
    under += ["-f", "true", "--export=sqlite", "-o", fresh.stem]
    try:
        outcome = task.run_passes(_tracing_job(task), under=under)
        if not outcome.reached("done") or not fresh.exists():  # nsys exits 0 on most of its failures
            raise task.refusal(outcome.ending)
        launches = kernel_launch_count(fresh)
        remove_environment(fresh)
        fresh.with_suffix(".nsys-rep").replace(export.with_suffix(".nsys-rep"))
        fresh.replace(export)
    finally:
        for leftover in export.parent.glob(f"{fresh.stem}.*"):
            leftover.unlink()
    return Step.profiled(launches)


def export_page(ncu: Path, report: Path, page: str, *options: str) -> str:
    command: Command = [ncu, "-i", report.name, "--csv", "--page", page, "--print-units", "base", *options]
    done = capture(command, cwd=report.parent, env=profiler_environment(), encoding="utf-8", process_group=0)
    if -done.returncode in (signal.SIGTERM, signal.SIGHUP):
        raise SystemExit(128 - done.returncode)  # the job is ending, and the step stays unfinished
    if done.returncode:
        raise InputError(f"ncu can't export {report.name} ({last_lines(done.stdout)}); profile again")
    return done.stdout


def source_counters(
    ncu: Path, report: Path, kernels: Sequence[str], own_name: Callable[[str], str | None]
) -> dict[int, list[LineCounters]]:
    page = export_page(
        ncu, report, "source", "--print-source", "cuda,sass", "--metrics", ",".join(LINE_METRICS)
    )
    found = sorted(paired(parse_source_page(page), kernels).items())
    return {number: kernel.by_line(own_name) for number, kernel in found}


def listed_metrics(ncu: Path, chip: str | None) -> set[str]:
    """Return the base names of a chip's metrics, or else of those of this machine's GPU."""
    printed = tool_output(ncu, "--query-metrics", *(("--chips", chip) if chip else ()))
    return set(re.findall(r"^\w+__\w+", printed, re.MULTILINE))


def metrics_to_collect(ncu: Path, arch: str) -> list[str]:
    """Return those of our metrics that the chip has, or all if ncu can't say which it has."""
    of_techniques = (name for technique in TECHNIQUES.values() for name in technique.counters)
    wanted = list(dict.fromkeys((*metric_names(arch), *of_techniques)))
    if arch in FULLY_COVERED:
        return wanted
    available = available_names(wanted, listed_metrics(ncu, CHIPS.get(arch.removesuffix("a"))))
    return available if DURATION in available else wanted


def _reports(task: Task, name: str) -> list[Path]:
    """Return ncu's reports. From 2026.3 it may add or substitute the suffix .ncu-repz."""
    return sorted(task.run.results(task.variant.name).glob(f"{name}.ncu-rep*"))


def _under_ncu(task: Task, job: PassesJob, name: str, *options: str) -> tuple[CounterRecord, str]:
    """Run ncu, and return what it found with a remark on what is missing. Its export is left in place."""
    settings, ncu, export = task.manifest.settings, task.tool("ncu"), task.run.ncu_export(task.variant.name)
    metrics = dict.fromkeys([*metrics_to_collect(ncu, settings.arch), *LINE_METRICS])
    under: Command = [
        *(ncu, "--clock-control", "none", "--cache-control", "all"),
        *("--nvtx", "--profile-from-start", "off", "--import-source", "yes"),
        *("--metrics", ",".join(metrics), *(["--set", "full"] if settings.ncu_set == "full" else [])),
        *("-f", "-o", f"{name}.ncu-rep", *options),
    ]
    outcome = task.run_passes(job, under=under, slowdown=10)
    report = next(iter(_reports(task, name)), None)
    if not outcome.reached("done") or not outcome.ending.ok or not report:
        raise task.refusal(outcome.ending)
    write_atomically(export, export_page(ncu, report, "raw"))
    found = read_ncu(export)
    try:
        kernels = [launch.kernel for launch in found.launches]
        return CounterRecord(found, source_counters(ncu, report, kernels, task.variant.staged_name), {}), ""
    except InputError as error:  # the counters of whole kernels still stand
        return CounterRecord(found, {}, {}), f", but no counters by line: {error}"


def _first_few(limit: int) -> list[str]:
    """Return the options that profile only so many launches of each kernel and configuration."""
    # By their plain names, all instances of a template would count as one.
    return [
        "--filter-mode",
        "per-launch-config",
        "--launch-count",
        str(limit),
        "--kernel-name-base",
        "mangled",
    ]


def _profile(task: Task, shortcuts: Shortcuts | None) -> tuple[CounterRecord, str]:
    settings, traced, job = task.manifest.settings, traced_launches(task), task.passes("ncu")
    # No range can keep ncu from a graph's later layers, or a fused kernel's. So it gets a model without them.
    layers = layers_to_profile(traced) if traced is not None and needs_trace(traced) else None
    limit = None if traced is None else launch_limit(traced)
    if settings.ops:  # there is no trace, and a call may launch a kernel for every head
        job.calls = _right_calls(task)
        limit = len(job.calls)
    task.variant.ncu_skips_launches = bool(limit or layers)
    if shortcuts:
        layers, job.short_grids = shortcuts.layers, shortcuts.short_grids
        job.passed_over = shortcuts.passed_over
        wanted = {launch.label for launch in shortcuts.own}
        job.scenarios = [case for case in job.scenarios if f"{case.phase} {case.shape}" in wanted]
    with tempfile.TemporaryDirectory() as folder:
        if layers:
            job.checkpoint = cut_checkpoint(
                job.checkpoint, Path(folder, "cut.bin"), layers, settings.model.vocab
            )
        return _under_ncu(task, job, PASSES_REPORT, *(_first_few(limit) if limit else ()))


def _with_window(task: Task, passes: CounterRecord | None, call: BareCall) -> tuple[CounterRecord, str]:
    """Return the passes' counters, and after them those of a call of windowed attention."""
    job = task.passes("ncu").model_copy(update={"scenarios": [], "calls": [call]})
    try:
        window, remark = _under_ncu(task, job, WINDOW_REPORT, "--launch-count", str(MOST_WINDOW_LAUNCHES + 1))
        if len(window.export.launches) > MOST_WINDOW_LAUNCHES:
            raise InputError(f"it makes over {MOST_WINDOW_LAUNCHES} launches")
    except InputError as error:
        if not passes or isinstance(error, NeedsGpuAlone):
            raise
        return passes, f", but none of the window: {error}"
    return passes.followed_by(window) if passes else window, remark


def _right_calls(task: Task) -> list[BareCall]:
    wrong = wrong_calls(task)
    return [call for call in task.passes("ncu").calls if (call.op, call.shape) not in wrong]


def _clear(task: Task) -> None:
    export, lines = task.run.ncu_export(task.variant.name), task.run.record(task.variant.name, "lines")
    for stale in (export, lines, *_reports(task, "*")):
        stale.unlink(missing_ok=True)
    task.variant.counter_notes = []


def _has_baselines_pass(task: Task) -> bool:
    beside_model, changed = {op.header for op in STANDALONE_OPS.values()}, task.variant.changed
    has_baseline = not task.manifest.settings.ops and any(v.name == BASELINE for v in task.manifest.variants)
    if not (has_baseline and changed and beside_model.issuperset(changed)):
        return False
    traced = traced_launches(task)  # a model may call such an op after all
    return traced is None or STANDALONE_OPS.keys().isdisjoint(traced["op"])


def _by_shortcuts(task: Task, shortcuts: Shortcuts) -> tuple[CounterRecord, str] | None:
    """Return None if the variant has to be profiled in full after all."""
    found = None
    try:
        own, remark = _profile(task, shortcuts) if shortcuts.own else (None, "")
        whole = shortcuts.completed(own)
        task.variant.ncu_skips_launches = shortcuts.is_thinned
        if shortcuts.borrowed:
            write_atomically(task.run.ncu_export(task.variant.name), whole.export.as_csv())
            remark = f", {len(shortcuts.borrowed)} of them profiled elsewhere in the run{remark}"
        found = whole, remark
    except (OutOfTime, NeedsGpuAlone):
        raise
    except InputError as error:
        task.say(f"{task.label}: profiling every launch in full, since {error}")
    finally:
        if not found:
            _clear(task)
    return found


def run_ncu(task: Task) -> Step:
    task.tool("ncu")
    _clear(task)
    if kept := reused_counters(task):
        return kept
    if task.manifest.settings.ops and not _right_calls(task):
        return NOWHERE_RIGHT
    profiled, remark = None, ""
    if not _has_baselines_pass(task):
        shortcuts = Shortcuts.of(task)
        profiled, remark = (shortcuts and _by_shortcuts(task, shortcuts)) or _profile(task, None)
    if call := window_call_to_profile(task):
        profiled, on_window = _with_window(task, profiled, call)
        write_atomically(task.run.ncu_export(task.variant.name), profiled.export.as_csv())
        remark += on_window
    if not profiled:
        return Step(state="skipped", detail="its pass is the baseline's")
    task.variant.counter_notes = list(profiled.notes.values())
    if launches := [LaunchLines(launch_id=number, lines=own) for number, own in profiled.lines.items()]:
        text = SourceCounters(launches=launches).model_dump_json(exclude_defaults=True)
        write_atomically(task.run.record(task.variant.name, "lines"), text)
    return Step.profiled(len(profiled.export.launches), remark)
