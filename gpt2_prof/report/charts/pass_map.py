"""The steps of GPT-2's pass, and the folders that change each."""

from collections.abc import Collection, Mapping

from matplotlib.figure import Figure

from gpt2_prof.core.containers import grouped
from gpt2_prof.ops import MATMULS, fused, short_label
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, POINTS, SHADES, Palette

ATTENTION = ("qk", "softmax", "pv")
LAYER = tuple(part for step in fused.LAYER for part in (ATTENTION if step == "attention" else (step,)))
STEPS = ("encoder", *LAYER, "layernorm", "logits")
NAMES = {"layernorm": "LN", "residual": "+"}
NAMES_IN_A_LINE = 2
LINE, BOX, BRACKET = 8.5, 14, 11  # heights, in points


def _label(variants: list[str], palette: Palette) -> str:
    names = list(map(palette.name, variants))
    starts = range(0, len(names), NAMES_IN_A_LINE + (len(names) > 4))
    return "\n".join(", ".join(names[start : start + starts.step]) for start in starts)


def pass_chart(changed: Mapping[str, Collection[str]], layers: int, palette: Palette, caption: str) -> Chart:
    """Draw the steps in a row. `changed` has each variant's steps, and variants with the same share a row."""
    alike = grouped(changed, lambda variant: tuple(step in changed[variant] for step in STEPS))
    labels = [_label(variants, palette) for variants in alike.values()]
    heights = [LINE * (label.count("\n") + 1) + 1.5 for label in labels]
    width, height = style.WIDTH * POINTS, BRACKET + BOX + 3 + sum(heights)
    figure = Figure((style.WIDTH, height / POINTS), dpi=POINTS)
    ax = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()

    names = [NAMES.get(step) or short_label(step) for step in STEPS]
    start = min(width / 4, max(map(style.text_width, labels), default=0) + 5)
    margin = (width - start - sum(map(style.text_width, names))) / len(names)
    edges = [start]
    for step, name in zip(STEPS, names, strict=True):
        left, right = edges[-1], edges[-1] + style.text_width(name) + margin
        shade = SHADES[0] if step in MATMULS else SHADES[4] if step in ATTENTION else SHADES[3]
        ax.bar(left + 0.6, BOX, right - left - 1.2, BRACKET, align="edge", color=shade)
        ink = "white" if step in MATMULS else INK
        ax.text((left + right) / 2, BRACKET + BOX / 2, name, ha="center", va="center_baseline", color=ink)
        edges.append(right)
    first, last = edges[1] + 1, edges[1 + len(LAYER)] - 1
    ax.plot([first, first, last, last], [BRACKET - 2, 5, 5, BRACKET - 2], color=MUTED, linewidth=0.6)
    blank = {"facecolor": "white", "linewidth": 0, "pad": 1.5}
    ax.text((first + last) / 2, 5, f"{layers} layers", ha="center", va="center", color=MUTED, bbox=blank)

    top = BRACKET + BOX + 3.0
    for (marks, variants), label, row_height in zip(alike.items(), labels, heights, strict=True):
        middle, top = top + row_height / 2, top + row_height
        ax.text(start - 4, middle, label, ha="right", va="center", linespacing=1.1)
        ax.plot([start, width], [middle, middle], color=style.FAINT, linewidth=0.5, zorder=0)
        bars = [(edges[n] + 0.6, edges[n + 1] - edges[n] - 1.2) for n, marked in enumerate(marks) if marked]
        colour = palette.colours[variants[0]] if len(variants) == 1 else INK
        ax.broken_barh(bars, (middle - 2, 4), color=colour, linewidth=0)
    rows: list[list[Cell]] = [
        [n, step, " ".join(v for v in changed if step in changed[v])] for n, step in enumerate(STEPS, 1)
    ]
    return Chart("pass", caption, ["position", "step", "changed_by"], rows, figure, floats=False)
