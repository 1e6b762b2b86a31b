"""The roofline, wholly from ncu: its bytes and its durations belong to the same cold-cache launch."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core import BASELINE, Ceilings
from gpt2_prof.core.units import bandwidth, flop_rate, times
from gpt2_prof.core.words import pretty_shape
from gpt2_prof.core.work import SIXTEEN_BITS, Arithmetic
from gpt2_prof.ops import short_label
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, Labeller, Palette

Point = tuple[float, float]  # FLOP per DRAM byte, TFLOP/s
ARROW = {"arrowstyle": "-|>,head_length=0.5,head_width=0.2", "linewidth": 0.6, "shrinkA": 3, "shrinkB": 3}


def _point(part: PartProfile) -> Point | None:
    c = part.counters
    if not (part.work and c and c.ms and c.dram_bytes):
        return None
    return part.work.flops / c.dram_bytes, part.work.flops / c.ms / 1e9


def _draw_roofs(
    ax: Axes, ceilings: Ceilings, roofs: Mapping[Arithmetic, float], labeller: Labeller
) -> tuple[Point, str]:
    """Draw the ceilings. Return the slope's label, to be placed once all else is drawn."""
    (left, right), slope = ax.get_xlim(), ceilings.dram / 1e12
    for name, rate in roofs.items():
        ridge = (rate / ceilings.dram, rate / 1e12)
        for line in (((left, left * slope), ridge), (ridge, (right, ridge[1]))):
            ax.plot(*zip(*line, strict=True), color=INK, linewidth=0.8, zorder=1)
            labeller.avoid_line(*line)
        text = f"{name} {flop_rate(rate)}"
        ax.annotate(text, (left, ridge[1]), (3, 0), textcoords="offset points", va="center", color=MUTED)
        start = ax.transData.inverted().transform((ax.bbox.x0 + style.text_width(text) + 6, 0))[0]
        ax.plot([min(start, ridge[0]), ridge[0]], [ridge[1]] * 2, color=MUTED, lw=0.4, ls=(0, (1, 2)))
        labeller.avoid_band(ridge[1], style.text_width(text) + 6)
    x = left**0.62 * (ceilings.fp32 / ceilings.dram) ** 0.38
    return (x, x * slope), f"DRAM\n{bandwidth(ceilings.dram)}"


def roofline_chart(
    by_shape: Sequence[Sequence[PartProfile]], ceilings: Ceilings | None, palette: Palette, caption: str
) -> Chart | None:
    located = ([(part, point) for part in parts if (point := _point(part))] for parts in by_shape)
    placed = list(filter(None, located))
    if not (placed and ceilings):
        return None
    xs, ys = zip(*(point for found in placed for _, point in found), strict=True)
    short = any(part.arithmetic in SIXTEEN_BITS for found in placed for part, _ in found)
    kinds = [Arithmetic.FP32, Arithmetic.TF32, *([Arithmetic.FP16] if short else [])]
    roofs = {kind: rate for kind in kinds if (rate := ceilings.math(kind))}
    top = max(roofs.values())
    variants = list(dict.fromkeys(part.variant for found in placed for part, _ in found))
    figure, axes = style.panels(len(placed), 2.6, ["0.0001 TF"], style.legend_rows(variants), gap=0.15)
    rows: list[list[Cell]] = []
    for i, (ax, found) in enumerate(zip(axes, placed, strict=True)):
        ax.set(xscale="log", yscale="log", xlabel="useful FLOP per byte of DRAM traffic")
        ax.set_xlim(min(*xs, 1) / 2.2, max(*xs, top / ceilings.dram) * 5)
        ax.set_ylim(min(ys) / 3, max(*ys, top / 1e12) * 2.5)
        style.log_ticks(ax.xaxis)
        style.log_ticks(ax.yaxis)
        ax.grid()
        ax.tick_params(axis="y", labelleft=i == 0, labelcolor=MUTED)
        ax.set(title=pretty_shape(found[0][0].shape), ylabel="" if i else "useful TFLOP/s")
        labeller = Labeller(ax)
        roof_label = _draw_roofs(ax, ceilings, roofs, labeller)
        starts: dict[str, Point] = {}
        for part, point in sorted(found, key=lambda item: item[0].variant != BASELINE):
            start = starts.setdefault(part.name, point)
            ax.plot(*point, **palette.point(part.variant, 5))
            labeller.avoid_point(point)
            if start != point and any(p.name == part.name and p.variant == BASELINE for p, _ in found):
                ax.annotate(
                    "", point, start, arrowprops=ARROW | {"color": palette.colours[part.variant]}, zorder=2
                )
                labeller.avoid_line(start, point)
            rows.append([part.variant, part.shape, part.name, *point])
        for name, point in starts.items():
            gain = max(y for part, (_, y) in found if part.name == name) / point[1]
            labeller.label(point, short_label(name) + (f"\nup {times(gain)}" if gain > 1.1 else ""))
        labeller.label(*roof_label, MUTED)
    style.add_legend(figure, palette.handles(variants))
    header = ["variant", "shape", "part", "flop_per_byte", "tflop_per_s"]
    return Chart("roofline", caption, header, rows, figure)
