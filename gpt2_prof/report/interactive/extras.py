"""All that the HTML report adds, from the results that the PDF is made of."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.results import Results
from gpt2_prof.diagnoses.problem import Problem
from gpt2_prof.report.interactive.cases import cases_of, measured_on
from gpt2_prof.report.interactive.kernel_tables import KernelTable, kernel_tables
from gpt2_prof.report.interactive.side_by_side import SideBySide, side_by_side
from gpt2_prof.report.interactive.source_files import ShownSources, source_files


@dataclass(frozen=True)
class Extras:
    gpu: str
    flagged: Sequence[str]
    advice: Sequence[Problem]
    kernel_tables: Sequence[KernelTable]
    side_by_side: SideBySide | None
    sources: ShownSources


def extras_of(results: Results, advice: Sequence[Problem]) -> Extras:
    cases, cited = cases_of(results), {entry.place.file for entry in advice if entry.place}
    return Extras(
        measured_on(results),
        results.flagged,
        advice,
        kernel_tables(cases),
        side_by_side(results),
        source_files(results, cases, cited),
    )
