"""A variant's design in words, lines of source and drawings."""

from collections.abc import Sequence

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.design import KernelDesign, design_of
from gpt2_prof.analysis.results import Results
from gpt2_prof.report.blocks import Chart, SourceListing
from gpt2_prof.report.charts.style import Palette


def kernel_text(design: KernelDesign) -> str:
    return f"`{design.kernel}` runs in blocks of {design.threads} threads." if design.threads else ""


def design_text(results: Results, variant: str, changes: Sequence[Change]) -> str:
    parts = [new for change in changes[-1:] for _, new in change.pairs]
    design = design_of(results, max(parts, key=lambda part: part.ms)) if parts else None
    return kernel_text(design) if design else ""


def changed_lines(results: Results, variant: str, changes: Sequence[Change]) -> SourceListing | None:
    return None


def drawings(results: Results, variant: str, changes: Sequence[Change], palette: Palette) -> list[Chart]:
    return []
