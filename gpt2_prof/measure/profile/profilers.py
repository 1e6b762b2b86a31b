"""The nsys and ncu steps."""

import re
import signal
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from gpt2_prof.core import InputError
from gpt2_prof.core.files import last_lines, write_atomically
from gpt2_prof.core.metrics import DURATION, available_names, metric_names
from gpt2_prof.core.processes import capture, profiler_environment
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.exports.ncu_source import LINE_METRICS, paired, parse_source_page
from gpt2_prof.exports.nsys import kernel_launch_count, remove_environment
from gpt2_prof.measure.engine.task import Command, Task
from gpt2_prof.measure.profile.counter_reuse import reused_counters
from gpt2_prof.measure.timing.op_timing import NOWHERE_RIGHT, wrong_calls
from gpt2_prof.runs.export_rows import nsys_rows
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.records import LaunchLines, SourceCounters
from gpt2_prof.runs.restructuring import layers_to_profile, needs_trace
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.toolchain.discovery import tool_output
from gpt2_prof.workloads.checkpoint import cut_checkpoint

MOST_ALIKE = 16  # launches in one call of an op. ncu takes most of a second for each.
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
        outcome = task.run_passes(task.passes("nsys"), under=under)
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


def _traced_launches(task: Task) -> pd.DataFrame | None:
    """Return the trace's launches, or None. Only with them may ncu leave launches out."""
    if task.variant.state("nsys") != "passed":
        return None
    try:
        return nsys_rows(task.run, task.manifest, task.variant.name)["launches"]
    except (InputError, FileNotFoundError):  # a damaged or lost trace is no reason to go without counters
        return None


def _launch_limit(launches: pd.DataFrame) -> int | None:
    """Return how many launches of one configuration to profile, if an op has very many."""
    kernels = launches[(launches["kind"] == "kernel") & (launches["pass_index"] == 0)]
    alike = ["kernel_full", "blocks", "threads"]
    if kernels.groupby(["phase", "shape", "call_index", *alike], observed=True).size().max() <= MOST_ALIKE:
        return None
    # ncu counts each kernel and configuration over the whole process, where several ops may share one.
    users = kernels.drop_duplicates(["phase", "shape", "site", *alike]).groupby(alike, observed=True).size()
    return int(users.max())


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
) -> SourceCounters:
    page = export_page(
        ncu, report, "source", "--print-source", "cuda,sass", "--metrics", ",".join(LINE_METRICS)
    )
    found = sorted(paired(parse_source_page(page), kernels).items())
    return SourceCounters(
        launches=[LaunchLines(launch_id=n, lines=kernel.by_line(own_name)) for n, kernel in found]
    )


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


def _reports(export: Path) -> list[Path]:
    """Return ncu's reports. From 2026.3 it may add or substitute the suffix .ncu-repz."""
    return sorted(export.parent.glob(f"{export.stem}.ncu-rep*"))


def run_ncu(task: Task) -> Step:
    settings, ncu, export = task.manifest.settings, task.tool("ncu"), task.run.ncu_export(task.variant.name)
    lines = task.run.record(task.variant.name, "lines")
    for stale in (export, lines, *_reports(export)):
        stale.unlink(missing_ok=True)
    if kept := reused_counters(task):
        return kept
    under: Command = [
        *(ncu, "--clock-control", "none", "--cache-control", "all"),
        *("--nvtx", "--profile-from-start", "off", "--import-source", "yes"),
        *("--metrics", ",".join(metrics_to_collect(ncu, settings.arch))),
        *("-f", "-o", f"{export.stem}.ncu-rep"),
        *(["--set", "full"] if settings.ncu_set == "full" else ["--section", "SourceCounters"]),
    ]
    traced, job = _traced_launches(task), task.passes("ncu")
    # No range can keep ncu from a graph's later layers, or a fused kernel's. So it gets a model without them.
    layers = layers_to_profile(traced) if traced is not None and needs_trace(traced) else None
    limit = None if traced is None else _launch_limit(traced)
    if settings.ops:  # there is no trace, and a call may launch a kernel for every head
        wrong = wrong_calls(task)
        job.calls = [call for call in job.calls if (call.op, call.shape) not in wrong]
        if not (limit := len(job.calls)):
            return NOWHERE_RIGHT
    task.variant.ncu_skips_launches = bool(limit or layers)
    if limit:
        under += ["--filter-mode", "per-launch-config", "--launch-count", str(limit)]
        under += ["--kernel-name-base", "mangled"]  # or all instances of a template would count as one
    with tempfile.TemporaryDirectory() as folder:
        if layers:
            vocab = task.manifest.settings.model.vocab
            job.checkpoint = cut_checkpoint(job.checkpoint, Path(folder, "cut.bin"), layers, vocab)
        outcome = task.run_passes(job, under=under, slowdown=10)
    task.leave_gpu()
    report = next(iter(_reports(export)), None)
    if not outcome.reached("done") or not outcome.ending.ok or not report:
        raise task.refusal(outcome.ending)
    write_atomically(export, export_page(ncu, report, "raw"))
    kernels = [launch.kernel for launch in read_ncu(export).launches]
    try:
        found = source_counters(ncu, report, kernels, task.variant.staged_name)
    except InputError as error:  # the counters of whole kernels still stand
        return Step.profiled(len(kernels), f", but no counters by line: {error}")
    write_atomically(lines, found.model_dump_json(exclude_defaults=True))
    return Step.profiled(len(kernels))
