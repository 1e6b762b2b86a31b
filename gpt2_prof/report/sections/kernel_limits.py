"""What holds one kernel back: its limiter, its counters under Nsight's names, or its `printf`."""

from collections.abc import Iterable, Mapping

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.limits import kernel_of
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, Shape
from gpt2_prof.diagnoses.lines import in_brackets
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.time_lost import is_held_by_printing
from gpt2_prof.report.blocks import Table
from gpt2_prof.report.charts.times import exhibit_name
from gpt2_prof.report.sections.verdicts import printing_behind_gain
from gpt2_prof.techniques import readings

SHOWN = (
    readings.DURATION,
    readings.GRID_SIZE,
    readings.OCCUPANCY,
    readings.SECTORS_PER_LOAD,
    readings.L1_THROUGHPUT,
    readings.DRAM_THROUGHPUT,
)


def held_back(cause: KernelProblem, subject: str = "", after: KernelProblem | None = None) -> str:
    """Return a sentence on a kernel's limiter. `after` is one that the reader has just met."""
    subject = subject or ("cuBLAS's kernel" if cause.part.in_library else kernel_of(cause.part))
    subject += in_brackets(cause.spots[:1], cause.case.source)
    if after and after.name_and_evidence == cause.name_and_evidence:
        return f"{subject} has the same limit."
    is_whole = cause.is_main_fault and cause.is_whole_cause
    verb = "bound" if not cause.is_fault else "held back" if is_whole else "held back in part"
    return f"{subject} {cause.predicate(verb)}."


def held_by_printing(results: Results, parts: Iterable[PartProfile]) -> bool:
    return any(is_held_by_printing(part, results) for part in parts)


def gains_by_not_printing(results: Results, variant: str, shape: Shape | None) -> list[str]:
    """Return the baseline's parts that print, if most of a variant's gain comes from replacing those."""
    pair = results.compare(variant, shape, BASELINE).profiles
    return (
        printing_behind_gain(results, Change(*pair, results.manifest.record(variant).changed)) if pair else []
    )


def counters_table(
    variant: str, caption: str, columns: Mapping[str, PartProfile], kind: str = "counters"
) -> Table | None:
    """Return a column for each part that ncu profiled."""
    counted = {title: part.counters for title, part in columns.items() if part.counters}
    rows = [
        [metric.label, *map(metric.cell, counted.values())]
        for metric in SHOWN
        if any(metric.of(counters) is not None for counters in counted.values())
    ]
    name = exhibit_name(kind, variant)
    header = ["Nsight Compute", *counted]
    return Table(name, caption, header, rows, "l" + "r" * len(counted), narrow=True) if rows else None
