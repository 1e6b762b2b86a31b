"""Charts of ncu's counters: memory efficiency and stalls."""

from collections.abc import Sequence

from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gpt2_prof.analysis.counters import WarpState
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.units import number, percent
from gpt2_prof.core.words import brief
from gpt2_prof.ops import label
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, ROW, SHADES, Palette

STATE_LABELS = {
    WarpState.GLOBAL_MEMORY: "global memory",
    WarpState.QUEUE: "load/store queue",
    WarpState.SHARED_MEMORY: "shared memory",
    WarpState.BARRIER: "barrier",
    WarpState.ARITHMETIC: "arithmetic",
    WarpState.READY: "ready to issue",
}


def memory_chart(parts: Sequence[PartProfile], palette: Palette, caption: str) -> Chart | None:
    """Draw how well one variant's kernels coalesce, and the load on each level of memory."""
    measured = [(p, c) for p in parts if (c := p.counters) and c.sector_excess and c.l1_busy is not None]
    if not measured:
        return None
    labels = [brief(p.main.kernel, 24) if p.is_side_kernel else label(p.name) for p, _ in measured]
    figure, (left, right) = style.row_panels(2, ROW * len(labels), labels, legend_rows=1, gap=0.35, right=0.2)
    levels = {"L1": ("o", SHADES[0]), "L2": ("s", SHADES[2]), "DRAM": ("D", SHADES[5])}
    rows: list[list[Cell]] = []
    for row, (part, c) in enumerate(measured):
        efficiency, per_load = min(1, 1 / (c.sector_excess or 1)), c.sectors_per_load
        left.barh(row, efficiency, 0.66, color=palette.colours[part.variant])
        text = percent(efficiency)
        if efficiency < 0.5:
            style.beside(left, efficiency, row, text)
        else:
            style.beside(left, 0, row, text, color="white")
        right.axhline(row, color=style.FAINT, linewidth=0.5, zorder=0)
        name = part.main.kernel if part.is_side_kernel else part.name
        busy = (c.l1_busy, c.l2_busy, c.dram_busy)
        for share, (marker, shade) in zip(busy, levels.values(), strict=True):
            if share is not None:
                right.plot(share, row, marker=marker, color=shade, markersize=4, clip_on=False)
        rows.append([part.variant, part.shape, name, efficiency, per_load, *busy])
    left.set(title="Coalescing", xlabel="ideal sectors, of those touched")
    right.set(title="Load on each level of memory", xlabel="share of its peak")
    style.share_axis(left, right)
    left.set_xticks((0, 0.5, 1))
    right.set_xticks((0, 0.5, 1))
    handles = [Line2D([], [], marker=m, color=c, ms=4, ls="", label=n) for n, (m, c) in levels.items()]
    figure.legend(
        handles=handles, loc="upper right", ncols=3, borderaxespad=0, handletextpad=0.1, columnspacing=1
    )
    header = ["variant", "shape", "part", "efficiency", "sectors_per_load", "l1_busy", "l2_busy", "dram_busy"]
    return Chart("memory", caption, header, rows, figure)


def stalls_chart(parts: Sequence[PartProfile], palette: Palette, caption: str) -> Chart | None:
    measured = [(part, c) for part in parts if (c := part.counters) and c.stalls]
    if not measured:
        return None
    groups = [*(STATE_LABELS[state] for state in WarpState), "other"]
    labels = [f"{label(part.name)}, {palette.name(part.variant)}" for part, _ in measured]
    figure, (ax,) = style.row_panels(
        1, ROW * len(labels), labels, style.legend_rows(groups), right=0.75, titled=False, label_padding="___"
    )
    ax.set_xlabel("share of a warp's time")
    ax.tick_params(axis="y", pad=12)  # for the variant's marker
    style.share_axis(ax)
    rows: list[list[Cell]] = []
    for row, (part, c) in enumerate(measured):
        shares, cycles = list(c.stalls.values()), sum(c.stall_cycles.values())
        shares.append(max(0.0, 1 - sum(shares)))
        style.stacked_bar(ax, row, shares)
        ax.plot(-0.017, row, clip_on=False, **palette.point(part.variant))
        style.beside(ax, 1, row, f"{number(cycles)} cycles")
        if row and part.name != measured[row - 1][0].name:
            ax.axhline(row - 0.5, color=INK, linewidth=0.4)
        rows.append([part.variant, part.shape, part.name, cycles, *shares])

    style.add_legend(figure, [Patch(color=shade, label=g) for g, shade in zip(groups, SHADES, strict=True)])
    header = ["variant", "shape", "part", "cycles_per_instruction", *groups]
    return Chart("stalls", caption, header, rows, figure)
