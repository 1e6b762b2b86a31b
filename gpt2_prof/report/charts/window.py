"""The time of windowed and of full attention against the sequence's length."""

from collections.abc import Mapping
from itertools import accumulate, pairwise

from matplotlib.ticker import LogLocator

from gpt2_prof.analysis.window import WindowSweep
from gpt2_prof.core import Shape
from gpt2_prof.core.units import duration
from gpt2_prof.ops.local_attention import WINDOW
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, Palette
from gpt2_prof.report.charts.times import exhibit_name

HEIGHT = 1.15  # inches


def window_chart(
    sweep: WindowSweep, references: Mapping[str, Mapping[Shape, float]], palette: Palette, caption: str
) -> Chart:
    """`references` has the times of each full attention to draw, by its label."""
    series = {"window": {shape: timing.ms for shape, timing in sweep.windowed.items()}, **references}
    lines = {name: [(shape.T, ms) for shape, ms in own.items()] for name, own in series.items() if own}
    labels = {name: f"{name}: {duration(points[-1][1])}" for name, points in lines.items()}
    right = max(map(style.text_width, labels.values())) / style.POINTS + 0.08
    figure, (ax,) = style.panels(1, HEIGHT, ["0.01 ms"], right=right, titled=False, width=style.NARROW)
    lengths = [shape.T for shape in sweep.windowed]
    every = [ms for points in lines.values() for _, ms in points]
    ax.set(xscale="log", yscale="log", xlabel="tokens, T", ylim=(min(every) / 2.5, max(every) * 2.5))
    ax.set_xlim(min(lengths) / 1.15, max(*lengths, WINDOW) * 1.15)
    ticks = [length for length in lengths if length.bit_count() == 1]
    ax.set_xticks(ticks, [f"{length:,}" for length in ticks])
    ax.minorticks_off()
    style.log_ticks(ax.yaxis, " ms")
    if max(every) / min(every) < 100:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.axvspan(ax.get_xlim()[0], WINDOW + 1, color=style.FAINT, alpha=0.45, linewidth=0)
    ax.text(0.02, 0.97, "window holds\nall keys", transform=ax.transAxes, va="top", color=MUTED)
    ax.grid(axis="y")

    labeller = style.Labeller(ax)
    ends = {name: ax.transData.transform(points[-1])[1] for name, points in lines.items()}
    ordered = sorted(ends, key=ends.__getitem__)
    # Each label is raised until it is clear of the one below.
    heights = accumulate(map(ends.__getitem__, ordered), lambda below, own: max(own, below + 8.5))
    for name, height in zip(ordered, heights, strict=True):
        points, ink = lines[name], palette.colours[sweep.variant] if name == "window" else MUTED
        xs, ys = zip(*points, strict=True)
        if name == "window" or len(points) == len(lengths):
            ax.plot(xs, ys, color=ink, marker="o", markersize=2.5, lw=1.1)
        else:  # traced at a few lengths only
            ax.plot(xs, ys, color=ink, marker="s", markersize=4.5, mfc="none", mew=0.7, lw=0.7, ls=":")
        spot = ax.bbox.x1 + 3, height
        ax.annotate(labels[name], spot, xycoords="figure points", va="center_baseline", color=ink)
        for start, end in pairwise(points):
            labeller.avoid_line(start, end)
    if "full" in lines and (crossover := sweep.crossover) and crossover != next(iter(sweep.speedups)):
        point = crossover.T, sweep.windowed[crossover].ms
        ax.plot(*point, marker="o", markersize=7, markerfacecolor="none", markeredgecolor=INK, mew=0.7)
        labeller.label(point, f"faster from\nT = {crossover.T:,}")
    rows: list[list[Cell]] = [
        [shape, own.ms, sweep.full[shape].ms if shape in sweep.full else None]
        for shape, own in sweep.windowed.items()
    ]
    name = exhibit_name("window", sweep.variant)
    return Chart(name, caption, ["shape", "windowed_ms", "full_ms"], rows, figure, narrow=True)
