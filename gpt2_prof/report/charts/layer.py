"""One transformer layer as nsys traced it: its launches on the GPU, and the gaps between them."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.timeline import Timeline
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, counted
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, Palette

LANE = 0.78  # inches for each variant
MOST_DRAWN_APART = 8  # launches of one call; more get one label together
SHORT_NAMES = {
    "qk": "QKᵀ",
    "pv": "PV",
    "layernorm": "LN",
    "gelu": "GELU",
    "residual": "+",
    "layout": "permute",
}


def _short_name(part: str) -> str:
    if "+" not in part:
        return SHORT_NAMES.get(part, part)
    return "+".join("add" if step == "residual" else _short_name(step) for step in part.split("+"))


def _draw_lane(ax: Axes, layer: Timeline, colour: str) -> None:
    origin, span = layer.launches[0].start_ns, layer.span_ms * 1000
    ax.set(xlim=(0, span), ylim=(0, 1), yticks=[])
    ax.spines["left"].set_visible(False)
    ax.xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}" if value else "0 µs")
    ax.locator_params(axis="x", nbins=5)
    gaps = [((start - origin) / 1000, (end - start) / 1000) for start, end in layer.gaps]
    ax.broken_barh(gaps, (0.02, 0.16), color=INK, linewidth=0)
    points = ax.bbox.width / span  # for a microsecond
    for (_, part), same in groupby(layer.launches, lambda event: (event.call_index, event.part)):
        bars = [((event.start_ns - origin) / 1000, event.duration_ns / 1000) for event in same]
        start, length = max(bars, key=lambda bar: bar[1])
        edge = 0.25 if len(bars) <= MOST_DRAWN_APART else 0  # which would hide a short launch
        ax.broken_barh(bars, (0.22, 0.78), facecolor=colour, edgecolor="white", linewidth=edge)
        name = _short_name(part)
        look: dict[str, Any] = {"color": "white"}
        if len(bars) > MOST_DRAWN_APART:
            start, length = bars[0][0], sum(bars[-1]) - bars[0][0]
            look = {"bbox": {"color": "white", "pad": 0.5}}
        if style.text_width(name) + 1.5 < length * points:
            ax.text(start + length / 2, 0.61, name, ha="center", va="center_baseline", **look)


def layer_chart(profiles: Sequence[Profile], palette: Palette, caption: str) -> Chart | None:
    layers = [(p, layer) for p in profiles if p.timeline and (layer := p.timeline.middle_layer())]
    if not layers:
        return None
    height = LANE * len(layers) - 0.04
    figure = Figure((style.WIDTH, height), dpi=style.POINTS)
    rows: list[list[Cell]] = []
    for i, (profile, layer) in enumerate(layers):
        ax = figure.add_axes((0.025, (LANE * (len(layers) - 1 - i) + 0.22) / height, 0.94, 0.33 / height))
        _draw_lane(ax, layer, palette.colours[profile.variant])
        launches = counted(len(layer.launches), "launch", "launches")
        ax.set_title(f"{palette.name(profile.variant)}{at(profile.shape)}", pad=3)
        summary = f"{launches} in {duration(layer.span_ms)}"
        ax.set_title(summary, loc="right", pad=3, fontsize=style.TYPE_SIZE, fontweight="normal", color=MUTED)
        origin = layer.launches[0].start_ns
        rows += [
            [profile.variant, profile.shape, e.part, e.name, e.start_ns - origin, e.duration_ns]
            for e in layer.launches
        ]
    header = ["variant", "shape", "part", "kernel", "start_ns", "duration_ns"]
    return Chart("layer", caption, header, rows, figure)
