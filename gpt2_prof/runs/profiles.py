"""A variant's profiles, checked against what the run recorded. A file can be cut and still be well formed."""

from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.records import read_record
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import NcuExport, read_ncu
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.runs.records import SourceCounters

COPY_AGAIN = "copy the run again, or repeat it"
INSTRUCTIONS = "inst_executed"  # of a launch; ncu sums it over the same instructions as the lines


def require_launches(path: Path, found: int, variant: VariantRecord, step: str) -> None:
    recorded = variant.steps[step].launches if step in variant.steps else None
    if recorded not in (None, found):
        raise InputError(f"{path} has {found:,} launches, but the run recorded {recorded:,}; {COPY_AGAIN}")


def read_counters(run: RunFolder, variant: VariantRecord) -> NcuExport:
    path = run.ncu_export(variant.name)
    export = read_ncu(path)
    require_launches(path, export.launch_count, variant, "ncu")
    return export


def read_line_counters(
    run: RunFolder, variant: VariantRecord, export: NcuExport
) -> dict[int, list[LineCounters]]:
    """Return each launch's counters by line, unless they don't add up to its instructions."""
    path = run.record(variant.name, "lines")
    stored = read_record(path, SourceCounters).launches if path.exists() else []
    if any(launch.launch_id >= len(export.launches) for launch in stored):
        raise InputError(f"{path} has launches that {run.ncu_export(variant.name).name} lacks; {COPY_AGAIN}")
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
