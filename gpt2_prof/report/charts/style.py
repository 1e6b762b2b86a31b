"""What all charts share: one colour and marker for each variant, and labels that keep clear of each other."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from itertools import cycle, product
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter
from matplotlib.transforms import Bbox
from numpy import linspace

from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import FAULT_MARK

WIDTH = 6.6  # inches, as on the page, so that type keeps its size
NARROW = WIDTH / 2  # of a chart that stands beside another exhibit
ROW = 0.17  # inches, for a bar and its label
POINTS = 72
TYPE_SIZE = 7.0
INK, MUTED, FAINT = "#1c2430", "#56606e", "#e3e6ea"

# Okabe and Ito's colours, then Paul Tol's: both sets stay distinct to colour-blind readers.
KNOWN = {BASELINE: "#6f7782", "req_0": "#0072b2", "req_1": "#d55e00", "req_2": "#009e73", "req_3": "#cc79a7"}
SPARE = ("#e69f00", "#56b4e9", "#332288", "#882255", "#999933", "#44aa99", "#000000")
# For a dozen overlays, which would otherwise repeat the colours that their stacks have.
FOR_OVERLAYS = (
    *("#117733", "#aa4499", "#b8860b", "#6699cc", "#661100", "#ee8866"),
    *("#7755bb", "#77aa33", "#cc3355", "#227788", "#a6761d", "#e377c2"),
)
MARKERS = "osD^vPX<>ph"
# For what is not a variant: told apart by lightness alone.
SHADES = ("#1f3d63", "#55759c", "#9db2cc", "#d3dde9", "#e9dcc0", "#b9a37a", "#f1f2f4")

SETTINGS: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": TYPE_SIZE,
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "xtick.color": MUTED,
    "xtick.major.size": 2,
    "xtick.major.width": 0.5,
    "ytick.color": INK,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "gpt2prof",
}


def chart_style() -> AbstractContextManager[None]:
    return rc_context(SETTINGS)


@dataclass(frozen=True)
class Palette:
    colours: dict[str, str]
    markers: dict[str, str]
    flagged: Sequence[str] = ()

    def name(self, variant: str) -> str:
        return variant + FAULT_MARK if variant in self.flagged else variant

    @classmethod
    def of(cls, variants: Sequence[str], flagged: Sequence[str] = ()) -> "Palette":
        spare = cycle(SPARE)
        singles = cycle(FOR_OVERLAYS) if len(set(variants) - set(KNOWN)) > len(SPARE) else spare
        colours = {name: KNOWN.get(name) or next(spare if "+" in name else singles) for name in variants}
        return cls(colours, dict(zip(variants, cycle(MARKERS))), flagged)

    def point(self, variant: str, size: float = 4.5) -> dict[str, Any]:
        return {
            "color": self.colours[variant],
            "marker": self.markers[variant],
            "markersize": size * (0.85 if self.markers[variant] in "sD" else 1),
            "markeredgewidth": 0,
            "linestyle": "",
            "zorder": 3,
        }

    def handles(self, variants: Sequence[str]) -> list[Line2D]:
        return [Line2D([], [], label=self.name(variant), **self.point(variant)) for variant in variants]


@cache
def text_width(text: str) -> float:
    """Return the width of a label in points."""
    font = FontProperties(family="DejaVu Sans", size=TYPE_SIZE)
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n"))


def panels(
    count: int,
    height: float,
    labels: Sequence[str],
    legend_rows: int = 0,
    gap: float = 0.3,
    right: float = 0.2,
    titled: bool = True,
    label_padding: str = "",
    width: float = WIDTH,
) -> tuple[Figure, list[Axes]]:
    """Return axes side by side, `height` inches tall, with room on the left for the widest of `labels`.

    The width of `label_padding` is left free between the labels and the axes. `width` is the figure's.
    """
    left, bottom = max(text_width(label + label_padding) for label in labels) / POINTS + 0.1, 0.34
    top = 0.06 + (0.14 if titled else 0) + 0.17 * legend_rows
    figure = Figure((width, bottom + height + top), dpi=POINTS)
    each, total = (width - left - right - gap * (count - 1)) / count, figure.get_figheight()
    starts = (left + i * (each + gap) for i in range(count))
    boxes = [(start / width, bottom / total, each / width, height / total) for start in starts]
    return figure, [figure.add_axes(box) for box in boxes]


def row_panels(
    count: int, height: float, labels: Sequence[str], legend_rows: int = 0, **layout: Any
) -> tuple[Figure, list[Axes]]:
    """Return `panels` with one row for each label, from the top down. Only the first panel names them."""
    figure, axes = panels(count, height, labels, legend_rows, **layout)
    for i, ax in enumerate(axes):
        ax.set_ylim(len(labels) - 0.5, -0.5)
        ax.set_yticks(range(len(labels)) if i == 0 else [], labels if i == 0 else [])
        ax.spines["left"].set_visible(False)
    return figure, axes


def legend_columns(labels: Sequence[str], width: float = WIDTH) -> int:
    widths = [text_width(label) + 24 for label in labels]
    return len(labels) if sum(widths) < width * POINTS else max(1, int(width * POINTS / max(widths)))


def legend_rows(labels: Sequence[str], width: float = WIDTH) -> int:
    return math.ceil(len(labels) / legend_columns(labels, width))


def add_legend(figure: Figure, handles: Sequence[Any]) -> None:
    columns = legend_columns([handle.get_label() for handle in handles], figure.get_figwidth())
    figure.legend(
        handles=handles,
        loc="upper center",
        ncols=columns,
        borderaxespad=0,
        borderpad=0.1,
        handlelength=1.1,
        handletextpad=0.5,
        columnspacing=1.6,
    )


def log_ticks(axis: Axis, suffix: str = "") -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 40 else (1,), numticks=8))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}{suffix}")


def log_x(ax: Axes, values: Sequence[float], room: float, suffix: str = "") -> None:
    """Set a log axis around the values, with `room` points to spare on the right for a label."""
    low, high = min(values) / 1.35, max(values) * 1.2
    ax.set_xscale("log")
    ax.set_xlim(low, low * (high / low) ** (1 / (1 - min(0.6, room / ax.bbox.width))))
    log_ticks(ax.xaxis, suffix)
    ax.grid(axis="x")


def beside(ax: Axes, x: float, y: float, text: str, **style: Any) -> None:
    ax.annotate(text, (x, y), (5, 0), textcoords="offset points", va="center_baseline", **style)


def share_axis(*axes: Axes) -> None:
    for ax in axes:
        ax.set_xlim(0, 1)
        ax.xaxis.set_major_formatter(PercentFormatter(1))


def stacked_bar(ax: Axes, row: float, shares: Sequence[float]) -> None:
    """Draw shares of one in SHADES, each labelled where that fits. The x axis must run from 0 to 1."""
    start = 0.0
    for share, shade in zip(shares, SHADES, strict=False):
        label, colour = f"{share:.0%}", "white" if shade in SHADES[:2] else INK
        if share:
            ax.barh(row, share, 0.74, start, color=shade, edgecolor="white", linewidth=0.3)
        if share * ax.bbox.width > text_width(label) + 3:
            ax.text(start + share / 2, row, label, ha="center", va="center_baseline", color=colour)
        start += share


class Labeller:
    """Puts each label at the first spot around its point that is free. Set the axes' limits first."""

    def __init__(self, ax: Axes) -> None:
        self.ax = ax
        self.taken: list[Bbox] = []

    def avoid_point(self, point: tuple[float, float], radius: float = 3) -> None:
        spot = self.ax.transData.transform(point)
        self.taken.append(Bbox([spot - radius, spot + radius]))

    def avoid_band(self, height: float, width: float) -> None:
        """Keep labels clear of a line of text that starts at the left edge."""
        y = self.ax.transData.transform((1, height))[1]
        self.taken.append(Bbox.from_bounds(self.ax.bbox.x0, y - TYPE_SIZE * 0.6, width, TYPE_SIZE * 1.2))

    def avoid_line(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        first, last = self.ax.transData.transform([start, end])
        steps = max(1, int(math.dist(first, last) / 4))
        self.taken += (Bbox([spot - 1.5, spot + 1.5]) for spot in linspace(first, last, steps + 1))

    def label(self, point: tuple[float, float], text: str, colour: str = INK) -> None:
        x, y = self.ax.transData.transform(point)
        width, height = text_width(text) + 2, (TYPE_SIZE + 1.5) * (text.count("\n") + 1)
        sides = ((1, 0), (-1, 0), (0, -1), (0, 1), (1, -1), (-1, -1), (1, 1), (-1, 1))
        for distance, (across, up) in product((4.5, 10, 17, 26, 38), sides):
            dx, dy = across * (distance + width / 2), up * (distance + height / 2)
            box = Bbox.from_bounds(x + dx - width / 2, y + dy - height / 2, width, height)
            inside = all(self.ax.bbox.contains(*corner) for corner in box.get_points())
            if inside and not box.count_overlaps(self.taken):
                self.taken.append(box)
                line = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 3}
                self.ax.annotate(
                    text,
                    point,
                    (dx, dy),
                    color=colour,
                    arrowprops=line if distance > 5 else None,
                    textcoords="offset points",
                    ha="center",
                    va="center",
                )
                return
