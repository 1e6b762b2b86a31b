"""The chart of a decode step's time against its context."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from gpt2_prof.analysis.generation import Contender, GenerationResults
from gpt2_prof.core import Peer, Shape
from gpt2_prof.core.units import duration
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import INK, MUTED, Palette
from gpt2_prof.report.generation_tables import contender_name
from gpt2_prof.workloads.generate import DECODE

HEIGHT = 1.15  # inches
FLOOR = "floor"


def _short(name: str) -> str:
    """Name a long stack by its first and last overlay."""
    first, *rest = name.split("+")
    return f"{first}+…+{rest[-1]}" if len(rest) > 1 else name


def context_chart(
    generation: GenerationResults,
    shown: Sequence[Contender],
    listed: Sequence[str],
    batch: int,
    palette: Palette,
    caption: str,
) -> Chart | None:
    """Draw those in `shown`. The chart's data also has the other variants in `listed`."""
    contexts = generation.planned(DECODE, batch)
    lines: dict[str, tuple[dict[Shape, float], dict[str, Any]]] = {}
    hidden = [name for name in listed if name not in shown]
    for who in dict.fromkeys([*listed, *shown]):
        ms = {
            context: timing.ms for context in contexts if (timing := generation.timing(who, DECODE, context))
        }
        if ms and isinstance(who, Peer):
            lines[contender_name(who)] = ms, {"color": MUTED, "linestyle": "--"}
        elif ms:
            lines[palette.name(who)] = ms, palette.point(who) | {"linestyle": "-"}
    if floors := {context: floor for context in contexts if (floor := generation.floor_ms(context))}:
        lines[FLOOR] = floors, {"color": INK, "linestyle": ":"}
    rows: list[list[Cell]] = [
        [name, batch, context.length, ms] for name, (own, _) in lines.items() for context, ms in own.items()
    ]
    lines = {name: line for name, line in lines.items() if name not in map(palette.name, hidden)}
    if len(contexts) < 2 or not lines.keys() - {FLOOR}:
        return None
    labels = {name: f"{_short(name)}: {duration(list(ms.values())[-1])}" for name, (ms, _) in lines.items()}
    right = min(1.8, max(map(style.text_width, labels.values())) / style.POINTS + 0.08)
    figure, (ax,) = style.panels(1, HEIGHT, ["1,000 ms"], right=right, titled=False, width=style.NARROW)
    ax.set(xscale="log", yscale="log", xlabel="tokens of context")
    for ms, look in lines.values():
        ax.plot([context.length for context in ms], list(ms.values()), linewidth=1.1, **look)
    ticks = [context.length for context in (*contexts[:2], contexts[-1])]
    ax.set_xticks(ticks, [f"{length:,}" for length in ticks])
    ax.minorticks_off()
    ax.margins(y=0.1)
    style.log_ticks(ax.yaxis, " ms")
    ax.grid(axis="y")
    ends = {name: ax.transData.transform((1, list(ms.values())[-1]))[1] for name, (ms, _) in lines.items()}
    ordered = sorted(ends, key=ends.__getitem__)
    # Each label is raised until it is clear of the one below.
    heights = accumulate(map(ends.__getitem__, ordered), lambda below, own: max(own, below + 8.5))
    for name, height in zip(ordered, heights, strict=True):
        colour = lines[name][1]["color"]
        ax.annotate(
            labels[name],
            (ax.bbox.x1 + 3, height),
            xycoords="figure points",
            color=colour,
            va="center_baseline",
        )
    return Chart("decode", caption, ["variant", "batch", "context", "ms"], rows, figure, narrow=True)
