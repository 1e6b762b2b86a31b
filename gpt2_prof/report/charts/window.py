"""The time of windowed and of full attention against the sequence's length."""

import re
from itertools import pairwise

from matplotlib.lines import Line2D

from gpt2_prof.analysis.window import WindowSweep, scores_saved
from gpt2_prof.core.units import duration, times
from gpt2_prof.ops.local_attention import WINDOW
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, Palette

HEIGHT = 1.55  # inches


def window_chart(sweep: WindowSweep, palette: Palette, caption: str) -> Chart:
    speedups, colour = sweep.speedups, palette.colours[sweep.variant]
    figure, axes = style.panels(
        2 if speedups else 1, HEIGHT, ["0.00001"], legend_rows=1, gap=0.85, right=0.45
    )
    lengths = [shape.T for shape in sweep.windowed]
    for ax in axes:
        ax.set(xscale="log", yscale="log", xlabel="tokens in a sequence, T (log scale)")
        ax.set_xlim(min(lengths) / 1.15, max(*lengths, WINDOW) * 1.15)
        ticks = [length for length in lengths if length.bit_count() == 1]
        ax.set_xticks(ticks, [f"{length:,}" for length in ticks])
        ax.minorticks_off()
        ax.axvspan(ax.get_xlim()[0], WINDOW + 1, color=style.FAINT, alpha=0.45, linewidth=0)
        ax.text(0.02, 0.97, "the window holds\nevery key", transform=ax.transAxes, va="top", color=MUTED)
        ax.grid(axis="y")

    handles: list[Line2D] = []
    series = ("windowed attention", sweep.windowed, colour, "o"), ("full attention", sweep.full, MUTED, "s")
    for name, timings, ink, marker in series:
        if timings:
            points = [shape.T for shape in timings], [timing.ms for timing in timings.values()]
            handles += axes[0].plot(*points, color=ink, marker=marker, markersize=3, lw=1.1, label=name)
    every = [timing.ms for timing in (*sweep.windowed.values(), *sweep.full.values())]
    axes[0].set(title="GPU time of one call (ms)", ylim=(min(every) / 1.6, max(every) * 2.2))
    style.log_ticks(axes[0].yaxis)
    ends = [(*list(timings.items())[-1], ink) for _, timings, ink, _ in series if timings]
    for number, (shape, timing, ink) in enumerate(sorted(ends, key=lambda end: end[1].ms)):
        side = "bottom" if number else "top"  # so that two equal times stay apart
        axes[0].annotate(
            duration(timing.ms), (shape.T, timing.ms), (5, 0), textcoords="offset points", va=side, color=ink
        )

    if speedups:
        ax, measured = axes[1], [(shape.T, speedup.ratio) for shape, speedup in speedups.items()]
        saved = [(length, scores_saved(length)) for length, _ in measured]
        ratios = [1, *(ratio for _, ratio in (*measured, *saved))]
        ax.set(title="Speedup of the window", ylim=(min(ratios) / 1.4, max(ratios) * 1.7))
        style.log_ticks(ax.yaxis, "×")
        ax.axhline(1, color=MUTED, linewidth=0.6)
        ax.plot(*zip(*measured, strict=True), color=colour, marker="o", markersize=3, lw=1.1)
        handles += ax.plot(
            *zip(*saved, strict=True), color=INK, ls=":", lw=0.9, label="ratio of unmasked scores"
        )
        labeller = style.Labeller(ax)
        for line in (measured, saved, [(measured[0][0], 1), (measured[-1][0], 1)]):
            for start, end in pairwise(line):
                labeller.avoid_line(start, end)
        style.beside(ax, *measured[-1], times(measured[-1][1]), color=colour)
        if (crossover := sweep.crossover) and measured[0][0] < crossover.T:
            point = crossover.T, speedups[crossover].ratio
            ax.plot(*point, marker="o", markersize=7, markerfacecolor="none", markeredgecolor=INK, mew=0.7)
            labeller.label(point, f"faster from\nT = {crossover.T:,}")
    style.add_legend(figure, handles)
    rows: list[list[Cell]] = [
        [shape, own.ms, sweep.full[shape].ms if shape in sweep.full else None]
        for shape, own in sweep.windowed.items()
    ]
    name = "window-" + re.sub(r"[^\w+.-]", "_", sweep.variant)
    return Chart(name, caption, ["shape", "windowed_ms", "full_ms"], rows, figure, floats=False)
