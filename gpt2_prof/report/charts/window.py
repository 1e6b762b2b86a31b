"""The time of windowed and of full attention against the sequence's length."""

from itertools import pairwise

from gpt2_prof.analysis.window import WindowSweep
from gpt2_prof.core.units import duration
from gpt2_prof.ops.local_attention import WINDOW
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, Palette
from gpt2_prof.report.charts.times import exhibit_name

HEIGHT = 1.05  # inches


def window_chart(sweep: WindowSweep, palette: Palette, caption: str) -> Chart:
    figure, (ax,) = style.panels(1, HEIGHT, ["0.01 ms"], right=0.95, titled=False, width=style.NARROW)
    lengths = [shape.T for shape in sweep.windowed]
    every = [timing.ms for timing in (*sweep.windowed.values(), *sweep.full.values())]
    ax.set(xscale="log", yscale="log", xlabel="tokens, T", ylim=(min(every) / 2.5, max(every) * 2.5))
    ax.set_xlim(min(lengths) / 1.15, max(*lengths, WINDOW) * 1.15)
    ticks = [length for length in lengths if length.bit_count() == 1]
    ax.set_xticks(ticks, [f"{length:,}" for length in ticks])
    ax.minorticks_off()
    style.log_ticks(ax.yaxis, " ms")
    ax.axvspan(ax.get_xlim()[0], WINDOW + 1, color=style.FAINT, alpha=0.45, linewidth=0)
    ax.text(0.02, 0.97, "same scores", transform=ax.transAxes, va="top", color=MUTED)
    ax.grid(axis="y")

    series = [("window", sweep.windowed, palette.colours[sweep.variant]), ("full", sweep.full, MUTED)]
    lines = [
        (name, [(s.T, t.ms) for s, t in timings.items()], ink) for name, timings, ink in series if timings
    ]
    labeller = style.Labeller(ax)
    for place, (name, points, ink) in enumerate(sorted(lines, key=lambda line: line[1][-1][1])):
        ax.plot(*zip(*points, strict=True), color=ink, marker="o", markersize=2.5, lw=1.1)
        side = "bottom" if place else "top"  # so that two equal times stay apart
        label = f"{name}: {duration(points[-1][1])}"
        ax.annotate(label, points[-1], (6, 0), textcoords="offset points", va=side, color=ink)
        for start, end in pairwise(points):
            labeller.avoid_line(start, end)
    if (crossover := sweep.crossover) and crossover != next(iter(sweep.speedups)):
        point = crossover.T, sweep.windowed[crossover].ms
        ax.plot(*point, marker="o", markersize=7, markerfacecolor="none", markeredgecolor=INK, mew=0.7)
        labeller.label(point, f"faster from\nT = {crossover.T:,}")
    rows: list[list[Cell]] = [
        [shape, own.ms, sweep.full[shape].ms if shape in sweep.full else None]
        for shape, own in sweep.windowed.items()
    ]
    name = exhibit_name("window", sweep.variant)
    return Chart(name, caption, ["shape", "windowed_ms", "full_ms"], rows, figure, narrow=True)
