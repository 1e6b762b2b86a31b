"""Each kernel's way from its floor to its time, factor by factor."""

from collections.abc import Mapping

from matplotlib.patches import Patch

from gpt2_prof.analysis.counters import Unit
from gpt2_prof.analysis.factors import Factor, factors_of
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.units import number
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, ROW

# Each one's name, its colour, and that of the text on it.
LOOKS = {
    Factor.WORK: ("extra arithmetic", "#882255", "white"),
    Factor.INSTRUCTIONS: ("instructions", "#1f3d63", "white"),
    Factor.LANES: ("idle lanes", "#d9a5b3", INK),
    Factor.SMS: ("idle SMs", "#b9a37a", INK),
    Factor.WARPS: ("few warps", "#e9dcc0", INK),
    Factor.BARRIERS: ("barriers", "#55759c", "white"),
    Factor.LATENCY: ("other waits", "#d3dde9", INK),
    Factor.UNIT: ("busiest unit", "#8fbfae", INK),
}
LEAST_IN_LEGEND, LEAST_LABELLED, LEAST_BOUND = 1.02, 2, 1.4


def factors_chart(parts: Mapping[str, PartProfile], caption: str) -> Chart | None:
    """Draw a bar for each labelled part. On a log axis its factors lie end to end."""
    split = {label: factors for label, part in parts.items() if (factors := factors_of(part))}
    if len(split) < 2:
        return None
    shown = [f for f in LOOKS if any(factors.sizes[f] >= LEAST_IN_LEGEND for factors in split.values())]
    queued = (
        parts[label].counters for label, own in split.items() if own.sizes[Factor.UNIT] >= LEAST_LABELLED
    )
    names = {factor: LOOKS[factor][0] for factor in shown}
    if {counters and counters.busiest for counters in queued} == {Unit.L1}:
        names[Factor.UNIT] = "L1 queue"
    legend = [Patch(color=LOOKS[factor][1], label=name) for factor, name in names.items()]
    legend_rows = style.legend_rows(list(names.values()))
    figure, (ax,) = style.row_panels(1, 0.85 * ROW * len(split), list(split), legend_rows, titled=False)
    style.log_x(ax, [1.35, *(factors.gap for factors in split.values())], room=22, suffix="×")
    ax.set_xlim(left=1)
    ax.set_xlabel("time over the floor (log scale)")
    rows: list[list[Cell]] = []
    for row, (label, factors) in enumerate(split.items()):
        start = 1.0
        for factor, (_, colour, ink) in LOOKS.items():
            size = factors.sizes[factor]
            if size > 1:
                ax.barh(row, start * (size - 1), 0.8, start, color=colour, edgecolor="white", linewidth=0.3)
            is_bound = factor in factors.at_least
            if size >= (LEAST_BOUND if is_bound else LEAST_LABELLED):
                middle, text = start * size**0.5, f"{'≥' if is_bound else ''}{number(size, 2)}×"
                ax.text(middle, row, text, ha="center", va="center_baseline", color=ink)
            start *= size
        style.beside(ax, factors.gap, row, f"{number(factors.gap, 2)}×", fontweight="bold")
        part = parts[label]
        rows.append([part.variant, part.shape, part.name, factors.gap, *map(factors.sizes.get, LOOKS)])
    style.add_legend(figure, legend)
    header = ["variant", "shape", "part", "over_floor", *(factor.name.lower() for factor in LOOKS)]
    return Chart("factors", caption, header, rows, figure)
