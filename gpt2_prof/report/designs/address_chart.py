"""Draws where a warp's addresses fall: over cache lines, or over the banks of shared memory."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from gpt2_prof.analysis.design_addresses import BANKS, CACHE_LINE, SECTOR, WORD, CheckedAccess, words_of
from gpt2_prof.analysis.design_facts import WarpAccess
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import counted
from gpt2_prof.ops import noun
from gpt2_prof.report.blocks import Chart
from gpt2_prof.report.charts.style import FAINT, MUTED, Palette, chart_style
from gpt2_prof.report.designs.drawing import CANVAS_WIDTH, canvas, rectangles, tint
from gpt2_prof.report.designs.subjects import DesignSubject

PANEL_WIDTH, TOP, BOTTOM, TALLEST, TALLEST_ROW = 108, 21, 11, 56, 5.5  # in points
WASTEFUL = 2  # times the ideal cost
LEAST_SHARE = 0.1
NEAR = 0.25  # partial and misaligned warps move ncu's average by up to this share
MOST_LINES = 8  # more would blur
WORDS_IN_LINE, WORDS_IN_SECTOR = CACHE_LINE // WORD, SECTOR // WORD


class AddressPanel(NamedTuple):
    variant: str
    checked: CheckedAccess

    @property
    def cells(self) -> list[tuple[int, int]]:
        """Each word's row and column. A row is a cache line, or one of the words that a bank must serve."""
        words = sorted(words_of(self.checked.access))
        if self.checked.access.is_shared:
            return [
                (n, bank)
                for bank, own in grouped(words, lambda word: word % BANKS).items()
                for n in range(len(own))
            ]
        lines = grouped(words, lambda word: word // WORDS_IN_LINE).values()
        return [(row, word % WORDS_IN_LINE) for row, own in enumerate(lines) for word in own]

    @property
    def rows(self) -> int:
        return max(self.cells)[0] + 1

    @property
    def drawn_rows(self) -> int:
        return self.rows if self.checked.access.is_shared else min(self.rows, MOST_LINES)


def _worst(accesses: Sequence[CheckedAccess]) -> CheckedAccess | None:
    """The one that wastes most, or if none wastes anything the busiest."""
    return max(
        accesses,
        key=lambda one: (one.requests * (one.cost - one.ideal), one.requests * one.cost),
        default=None,
    )


def _of_kind(subject: DesignSubject, is_shared: bool) -> list[CheckedAccess]:
    return [checked for checked in subject.accesses if checked.access.is_shared == is_shared]


def _is_alike(a: WarpAccess, b: WarpAccess) -> bool:
    """Whether both load, or both store, the same array. One buffer in shared memory may hold several."""
    return a.is_store == b.is_store and (a.array == b.array or (a.buffer == b.buffer and not a.is_shared))


def before_and_after(subject: DesignSubject, variant: str, is_shared: bool) -> list[AddressPanel]:
    """Return the worse side's worst access with the other side's to that array, if the two differ clearly."""
    if not (subject.before and subject.before.part) or (is_shared and not subject.keeps_layout):
        return []
    sides = _of_kind(subject.before, is_shared), _of_kind(subject, is_shared)
    for first, second in (sides, sides[::-1]):
        worst = _worst(first)
        other = worst and _worst([one for one in second if _is_alike(one.access, worst.access)])
        if worst and other and not _is_broadcast(other) and worst.excess >= WASTEFUL * other.excess:
            old, new = (worst, other) if first is sides[0] else (other, worst)
            return [AddressPanel(subject.before.part.variant, old), AddressPanel(variant, new)]
    return []


def _is_broadcast(checked: CheckedAccess) -> bool:
    """Such a request is cheap only because it moves next to nothing."""
    return len(words_of(checked.access)) < WORDS_IN_SECTOR


def _matters(worst: CheckedAccess, own: Sequence[CheckedAccess], subject: DesignSubject) -> bool:
    """Whether it wastes a fair share of all that the kernel's accesses of its kind cost."""
    counters = subject.part and subject.part.counters
    counted = counters.of_lines("wavefronts" if worst.access.is_shared else "load_sectors") if counters else 0
    total = counted or sum(one.requests * one.cost for one in own)
    return worst.requests * (worst.cost - worst.ideal) >= LEAST_SHARE * total


def worst_and_best(subject: DesignSubject, variant: str, is_shared: bool) -> list[AddressPanel]:
    """Return a kernel's wasteful access, with one of its own that is not, if it has one."""
    own = _of_kind(subject, is_shared)
    worst = _worst(own)
    if not worst or worst.excess < WASTEFUL or not _matters(worst, own, subject):
        return []
    good = _worst([one for one in own if one.excess == 1 and not _is_broadcast(one)])
    return [AddressPanel(variant, checked) for checked in (worst, good) if checked]


def _cost(checked: CheckedAccess) -> str:
    if checked.access.is_shared:
        return f"{checked.cost}-way conflict" if checked.cost > 1 else "no conflict"
    differs = checked.measured and abs(checked.measured / checked.cost - 1) > NEAR
    return counted(checked.cost, "sector") + (f" (ncu: {checked.measured:.1f})" if differs else "")


def _draw(ax: Axes, panel: AddressPanel, left: float, title: str, colour: str) -> None:
    rows = panel.drawn_rows
    word, row = PANEL_WIDTH / WORDS_IN_LINE, min(TALLEST_ROW, TALLEST / rows)
    cells = [cell for cell in panel.cells if cell[0] < rows]
    ax.text(left, 1, title, va="top", fontweight="bold")
    ax.text(left, 10, _cost(panel.checked), va="top")
    size = (word, 1) if panel.checked.access.is_shared else (word * WORDS_IN_SECTOR, WORDS_IN_SECTOR)
    slots = [(r, c) for r in range(rows) for c in range(WORDS_IN_LINE // size[1])]
    fetched = {(r, c // size[1]) for r, c in cells}
    fills = [tint(colour, 0.35) if slot in fetched else FAINT for slot in slots]
    gap = min(0.7, row / 4)
    rectangles(ax, ((left + c * size[0], TOP + r * row, size[0] - 0.6, row - gap) for r, c in slots), fills)
    rectangles(ax, ((left + c * word, TOP + r * row, word - 0.6, row - gap) for r, c in cells), colour)
    axis = "32 banks" if panel.checked.access.is_shared else counted(panel.rows, "cache line")
    axis = f"{axis} ({rows} drawn)" if rows < panel.rows else axis
    ax.text(left + PANEL_WIDTH / 2, TOP + rows * row + 2, axis, ha="center", va="top", color=MUTED)


def address_chart(panels: Sequence[AddressPanel], part: str, palette: Palette) -> Chart:
    variant, first = panels[-1].variant, panels[0].checked.access
    compares = panels[0].variant != variant
    most = max(panel.drawn_rows for panel in panels)
    with chart_style():
        figure, ax = canvas(TOP + min(TALLEST, most * TALLEST_ROW) + BOTTOM)
        for n, panel in enumerate(panels):
            access = panel.checked.access
            title = (
                palette.name(panel.variant) if compares else f"{access.array[:12]}, line {access.place.line}"
            )
            left = (CANVAS_WIDTH / len(panels)) * (n + 0.5) - PANEL_WIDTH / 2
            _draw(ax, panel, left, title, palette.colours[panel.variant])
    array = f"`{panels[-1].checked.access.array}`"
    deed = f"store to {array}" if first.is_store else f"load of {array}"
    what = deed if compares or len(panels) == 1 else "accesses" if first.is_shared else "loads"
    where = f" in {noun(part)}" if part else ""
    key = (
        "Words in one bank are served in turn."
        if first.is_shared
        else "Dark words are used; tinted ones come along."
    )
    return Chart(
        f"{'banks' if first.is_shared else 'sectors'}-{variant}",
        f"One warp's {what}{where}. {key}",
        (
            "variant",
            "array",
            "line",
            "lanes",
            "wavefronts" if first.is_shared else "sectors",
            "ideal",
            "measured",
        ),
        [
            (
                name,
                one.access.array,
                one.access.place.line,
                len(one.access.addresses),
                one.cost,
                one.ideal,
                one.measured,
            )
            for name, one in panels
        ],
        figure,
        narrow=True,
    )
