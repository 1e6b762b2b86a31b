"""One file in brief: what `inspect` prints. The fields are those of `inspect --json`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gpt2_prof.core.containers import grouped
from gpt2_prof.exports.files import Contents
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import NcuExport
from gpt2_prof.exports.nsys import NsysExport
from gpt2_prof.exports.nsys_stats import NsysStats
from gpt2_prof.exports.sanitizer import SanitizerVerdict, judge


@dataclass(frozen=True)
class Total:
    name: str
    launches: int
    total_ns: int | None


@dataclass(frozen=True)
class ProfileSummary:
    kind: str
    launches: int
    total_ns: int | None  # of the launches that have a duration
    gpu: str | None = None
    kernels: list[Total] = field(default_factory=list)  # costliest first
    nvtx_ranges: int = 0
    ranges: list[Total] = field(default_factory=list)  # the kernels launched within the ranges of each name
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SanitizerSummary:
    kind: str
    verdict: SanitizerVerdict
    errors: int | None
    summary: str
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class CheckedProfileSummary(ProfileSummary):
    """The summary of a log that holds a sanitizer's verdict beside a profile."""

    verdict: SanitizerVerdict
    errors: int | None
    summary: str


def summarise(contents: Contents) -> ProfileSummary | SanitizerSummary:
    """Summarise a file. Of two profiles in one log, nsys's is summarised and ncu's is named in a warning."""
    profile = _of_trace(contents.trace) if contents.trace else contents.stats and _of_stats(contents.stats)
    if contents.ncu:
        ncu = _of_ncu(contents.ncu)
        if profile:
            time = f", {ncu.total_ns:,} ns" if ncu.total_ns else ""
            profile.warnings.append(f"The file also holds ncu output: {ncu.launches} launches{time}.")
            profile.warnings.extend(f"In ncu's output: {warning}" for warning in ncu.warnings)
        profile = profile or ncu
    unread = list(map(str, contents.unread))
    log = judge([line for run in contents.sanitizer_runs for line in run])
    if not profile:
        return SanitizerSummary("sanitizer", log.verdict, log.errors, log.summary, unread)
    profile.warnings.extend(unread)
    if not contents.sanitizer_runs:
        return profile
    return CheckedProfileSummary(**vars(profile), verdict=log.verdict, errors=log.errors, summary=log.summary)


def _total_ns(times: Iterable[float | None]) -> int | None:
    """Add up the times that were measured, or return None if none was."""
    measured = [ns for ns in times if ns is not None]
    return round(sum(measured)) if measured else None


def _by_name(rows: Iterable[tuple[str, int, float | None]]) -> list[Total]:
    """Add up rows of name, launches and ns by their name, costliest first."""
    totals = (
        Total(name, sum(int(count) for _, count, _ in own), _total_ns(ns for _, _, ns in own))
        for name, own in grouped(rows, lambda row: row[0]).items()
    )
    return sorted(totals, key=lambda total: -(total.total_ns or 0))


def _profile(kind: str, rows: Iterable[tuple[str, int, float | None]], **facts: Any) -> ProfileSummary:
    """Return the summary of rows that each have a kernel's name, its launches and their ns."""
    kernels = _by_name((short_name(name), count, ns) for name, count, ns in rows)
    total_ns = _total_ns(kernel.total_ns for kernel in kernels)
    return ProfileSummary(
        kind, sum(kernel.launches for kernel in kernels), total_ns, kernels=kernels, **facts
    )


def _of_trace(export: NsysExport) -> ProfileSummary:
    # Only a trace needs pandas, whose import takes longer than reading any other kind of file.
    from gpt2_prof.exports.trace import read_trace
    from gpt2_prof.exports.trace_totals import totals

    trace = read_trace(export, launches_only=True)
    by_kernel, by_range = totals(trace)
    gpu = ", ".join(gpu.name for gpu in export.gpus()) or None
    warnings = export.warnings
    if (places := len(trace.kernels[["process", "device"]].drop_duplicates())) > 1:
        warnings.append(f"The totals add up {places} processes or GPUs.")
    return _profile(
        "nsys",
        by_kernel,
        gpu=gpu,
        nvtx_ranges=len(trace.ranges),
        ranges=_by_name(by_range),
        warnings=warnings,
    )


def _of_stats(stats: NsysStats) -> ProfileSummary:
    rows = ((kernel.name, kernel.count, kernel.total_ns) for kernel in stats.kernels)
    warnings = [f"The totals add up the kernel tables of {stats.runs} runs."] if stats.runs > 1 else []
    return _profile("nsys", rows, warnings=warnings + stats.warnings)


def _of_ncu(export: NcuExport) -> ProfileSummary:
    rows = (
        (launch.kernel, launch.count, launch.duration_ns and launch.duration_ns * launch.count)
        for launch in export.launches
    )
    warnings = [f"The totals add up {export.runs} runs of ncu."] if export.runs > 1 else []
    return _profile("ncu", rows, gpu=export.gpu_name, warnings=warnings + export.warnings)
