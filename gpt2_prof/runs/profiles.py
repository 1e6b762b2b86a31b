"""A variant's profiles, checked against what the run recorded. A file can be cut and still be well formed."""

from dataclasses import replace
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.metrics import DRAM_READS, DRAM_WRITES, GRID_SIZE, L2_HITS, with_our_names
from gpt2_prof.core.records import read_record
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import Launch, NcuExport, read_ncu
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.runs.records import SourceCounters

COPY_AGAIN = "copy the run again, or repeat it"
INSTRUCTIONS = "inst_executed"  # of a launch; ncu sums it over the same instructions as the lines
GROWING = (INSTRUCTIONS, GRID_SIZE, "launch__waves_per_multiprocessor", "launch__thread_count")
LEAST_L2_FILLS = 10  # with less DRAM traffic, the cold start of a shortened launch would distort it


def require_launches(path: Path, found: int, variant: VariantRecord, step: str) -> None:
    recorded = variant.steps[step].launches if step in variant.steps else None
    if recorded not in (None, found):
        raise InputError(f"{path} has {found:,} launches, but the run recorded {recorded:,}; {COPY_AGAIN}")


def _of_whole_grid(launch: Launch, share: float, l2_bytes: int | None) -> Launch:
    """Scale a launch's counts up from a share of its blocks. Its rates stay as they are."""
    measured = with_our_names({name: value or 0 for name, value in launch.metrics.items()})
    streams = measured.get(DRAM_READS, 0) + measured.get(DRAM_WRITES, 0) >= LEAST_L2_FILLS * (l2_bytes or 0)
    metrics = {}
    for name, value in launch.metrics.items():
        if streams or not ("dram_" in name or name == L2_HITS):
            grows = name in GROWING or name.startswith("memory_") or name.endswith((".sum", ".avg"))
            metrics[name] = round(value / share, 2) if value and grows else value
    return replace(launch, metrics=metrics)


def _scaled_line(line: LineCounters, share: float) -> LineCounters:
    counts = {name: round(count / share) for name, count in line if name not in ("file", "line")}
    return line.model_copy(update=counts)


def _shares(variant: VariantRecord) -> dict[int, float]:
    return {note.launch_id: note.share for note in variant.counter_notes if note.share < 1}


def read_counters(run: RunFolder, variant: VariantRecord) -> NcuExport:
    path = run.ncu_export(variant.name)
    export = read_ncu(path)
    require_launches(path, export.launch_count, variant, "ncu")
    shares, l2_bytes = _shares(variant), export.gpu.l2_bytes if export.gpu else None
    launches = [
        _of_whole_grid(launch, shares[number], l2_bytes) if number in shares else launch
        for number, launch in enumerate(export.launches)
    ]
    return replace(export, launches=launches)


def read_line_counters(
    run: RunFolder, variant: VariantRecord, export: NcuExport
) -> dict[int, list[LineCounters]]:
    """Return each launch's counters by line, unless they don't add up to its instructions."""
    path = run.record(variant.name, "lines")
    stored = read_record(path, SourceCounters).launches if path.exists() else []
    if any(launch.launch_id >= len(export.launches) for launch in stored):
        raise InputError(f"{path} has launches that {run.ncu_export(variant.name).name} lacks; {COPY_AGAIN}")
    shares = _shares(variant)
    for launch in stored:
        if share := shares.get(launch.launch_id):
            launch.lines = [_scaled_line(line, share) for line in launch.lines]
    return {
        launch.launch_id: launch.lines
        for launch in stored
        if sum(line.instructions for line in launch.lines)
        >= 0.95 * (export.launches[launch.launch_id].metrics.get(INSTRUCTIONS) or 0)
    }


def launches_without_lines(
    variant: VariantRecord, export: NcuExport, lines: dict[int, list[LineCounters]]
) -> set[int]:
    """Return the launches of the team's own kernels that lack lines. A library's have no source."""
    return {
        number
        for number, launch in enumerate(export.launches)
        if INSTRUCTIONS in launch.metrics and short_name(launch.kernel) in variant.kernels
    } - lines.keys()
