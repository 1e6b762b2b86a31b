"""The split-K sweep: time against slices, with a panel for each shape."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import typst
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from gpt2_prof.core.containers import grouped
from gpt2_prof.runs.bench_records import SPLIT_MODES, BenchResults, BenchRow

COLOURS = {"parallel": "#0072b2", "serial": "#d55e00", "stream-k": "#009e73"}
MOST_PANELS = 24
PICTURE_PAGE = b"""#set page(width: auto, height: auto, margin: 0pt)
#image(bytes(sys.inputs.svg), format: "svg")"""


def microseconds(ms: float | None) -> float:
    return 1000 * (ms or 0)


def draw_panel(axes: Axes, rows: Sequence[BenchRow]) -> None:
    for mode in SPLIT_MODES:
        if points := sorted((row.slices or 1, microseconds(row.ms)) for row in rows if row.path == mode):
            axes.plot(*zip(*points, strict=True), "o-", markersize=3, color=COLOURS[mode], label=mode)
    for row in rows:
        if row.path == "auto":
            choice = "no split" if row.schedule == "none" else f"{row.schedule} ×{row.slices}"
            axes.plot(row.slices or 1, microseconds(row.ms), "k*", markersize=12, label=f"auto: {choice}")
        elif row.path == "none":
            axes.axhline(microseconds(row.ms), color="grey", linestyle=":", label="no split")
    axes.axhline(microseconds(rows[0].peer_ms), color="black", linestyle="--", label=rows[0].peer)
    axes.set_xscale("log", base=2)
    times = [microseconds(ms) for row in rows for ms in (row.ms, row.peer_ms)]
    if max(times) > 10 * min(times):
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, 1.1 * max(times))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    method = "host's clock, warm L2" if rows[0].clock == "wall" else "cold L2"
    axes.set(xlabel="slices of K", ylabel=f"µs, with the reduction ({method})")
    axes.grid(alpha=0.3, which="both")
    axes.legend(fontsize="small")


def sweep_figure(results: BenchResults) -> Figure | None:
    """Draw the sweep, or return None if no split-K row has a time."""
    timed = (row for row in results.rows if row.verified and row.schedule)
    panels = grouped(timed, lambda row: ", ".join(filter(None, (str(row.shape), row.variant, row.engine))))
    if not panels:
        return None
    shown = list(panels.items())[:MOST_PANELS]
    columns = min(2, len(shown))
    lines = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(6 * columns, 3.8 * lines), layout="constrained")
    cut = f" (the first {len(shown)} of {len(panels)} panels)" if len(shown) < len(panels) else ""
    figure.suptitle(f"Split-K on {results.gpu}{cut}")
    for number, (title, rows) in enumerate(shown, start=1):
        draw_panel(figure.add_subplot(lines, columns, number, title=title), rows)
    return figure


def as_png(figure: Figure) -> bytes:
    """Rasterise a figure by way of SVG: with FreeType 2.14.2, matplotlib 3.11 fails on text."""
    figure.savefig(drawing := io.StringIO(), format="svg")
    picture = typst.compile(PICTURE_PAGE, format="png", ppi=150, sys_inputs={"svg": drawing.getvalue()})
    assert isinstance(picture, bytes)  # of the one page
    return picture


def write_chart(results: BenchResults, path: Path) -> bool:
    figure = sweep_figure(results)
    if figure and path.suffix.lower() == ".png":
        path.write_bytes(as_png(figure))
    elif figure:
        figure.savefig(path)
    return figure is not None
