"""The table of kernels for profiles that can't be paired by pass, for the PDF and the terminal alike."""

from gpt2_prof.analysis.comparison import Comparison
from gpt2_prof.analysis.profile import KernelTotal
from gpt2_prof.compare.unpaired import costliest_kernels
from gpt2_prof.core.units import MISSING, duration, number
from gpt2_prof.core.words import TextTable, brief, counted, sentences
from gpt2_prof.report.speedups import names_of, reasons, remedy, why_no_speedup

COLUMNS = ["Launches", "Mean time"]


def caption(comparison: Comparison) -> str:
    (first, second), (_, hidden) = names_of(comparison), costliest_kernels(comparison)
    before, after = (
        f"in {'one pass' if profile.whole_pass else 'all that was profiled'} ({profile.clock})"
        for side in comparison.sides
        if (profile := side.profile)
    )
    scopes = before if before == after else f"{before} for {first}, and {after} for {second}"
    return sentences(
        f"Each kernel's launches {scopes}. A mean may be over launches of different sizes.",
        bool(hidden) and f"Left out: {counted(hidden, 'cheaper kernel')}.",
    )


def _cells(total: KernelTotal | None) -> list[str]:
    if total is None:
        return [MISSING, MISSING]
    whole = abs(total.launches - round(total.launches)) < 1e-6
    return [
        f"{total.launches:,.0f}" if whole else number(total.launches),
        duration(total.ms / total.launches),
    ]


def kernel_rows(comparison: Comparison) -> list[list[str]]:
    rows, _ = costliest_kernels(comparison)
    return [[brief(kernel, 48), *_cells(before), *_cells(after)] for kernel, (before, after) in rows.items()]


def for_the_terminal(comparison: Comparison) -> tuple[str, TextTable]:
    """Return the table with the text that introduces it."""
    first, second = names_of(comparison)
    why = f"{why_no_speedup(comparison)} To get one, {remedy(comparison)}."
    if comparison.by_timer:  # which gives the speedup, whatever the profiles are
        why = f"Their parts are not compared, because {reasons(comparison, comparison.mismatches)}."
    titles = (
        [side.variant for side in comparison.sides] if comparison.in_one_run else ["first run", "second run"]
    )
    header = ["kernel", *(f"{title} {column.lower()}" for title in titles for column in COLUMNS)]
    return f"By kernel, {second} beside {first}. {why} {caption(comparison)}", (
        header,
        kernel_rows(comparison),
    )
