"""A sweep as a heat map: each configuration's time, registers and occupancy, or why it has none."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.patches import Rectangle

from gpt2_prof.analysis.sweeps import Outcome, ranked
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration
from gpt2_prof.report.blocks import Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import FAINT, INK, MUTED
from gpt2_prof.report.resources import occupancy_cell
from gpt2_prof.report.sweep_tables import csv_table
from gpt2_prof.runs.sweeps import Configuration, Sweep

MOST_ROWS, MOST_COLUMNS, ROW_HEIGHT = 16, 8, 0.31
ABOUT = (
    "Each cell has a configuration's time, its kernel's registers and the occupancy that its needs allow. "
    "Darker is faster, and the fastest is outlined, with any that tie."
)


def _cell(one: Configuration, sweep: Sweep, room: float) -> str:
    """`room` is the cell's width in points."""
    if not one.timing:
        return one.fate.value if style.text_width(one.fate.value) < room else textwrap.fill(one.fate.value, 9)
    if not one.kernel:
        return duration(one.timing.ms)
    occupancy = occupancy_cell(one.kernel, sweep.arch)
    forms = (f"{one.kernel.registers}{unit}, {occupancy}" for unit in (" reg.", ""))
    return f"{duration(one.timing.ms)}\n{next((text for text in forms if style.text_width(text) < room), '')}"


def _layout(sweep: Sweep) -> tuple[str, Sequence[str], dict[str, list[Configuration]]]:
    """The setting across the top, its values, and a row for each combination of the others."""
    fitting = [one for one in sweep.parameters if len(one.values) <= MOST_COLUMNS]
    swept = [
        one
        for one in sweep.configurations
        if all(one.values.get(p.name) in p.values for p in sweep.parameters)
    ]

    def rows(across: str) -> dict[str, list[Configuration]]:
        return grouped(swept, lambda one: ", ".join(v for n, v in one.values.items() if n != across))

    across = min(fitting, key=lambda one: len(rows(one.name)), default=None)
    return (across.name, across.values, rows(across.name)) if across else ("", [""], rows(""))


def heat_map(sweep: Sweep, name: str, caption: str) -> Chart:
    across, columns, every = _layout(sweep)
    places = {id(one): place for place, one in enumerate(ranked(sweep))}
    best_first = sorted(every, key=lambda label: min(places[id(one)] for one in every[label]))
    rows = {label: own for label, own in every.items() if label in best_first[:MOST_ROWS]}
    labels = [textwrap.fill(label, 30) for label in rows]
    figure, (ax,) = style.panels(1, ROW_HEIGHT * len(rows), labels, right=0.05)
    style.label_rows([ax], labels)
    down = ", ".join(one.name for one in sweep.parameters if one.name != across)
    ax.set_xlabel("; ".join(filter(None, [across and f"across: {across}", down and f"down: {down}"])))
    ax.set_xlim(-0.5, len(columns) - 0.5)
    ax.set_xticks(range(len(columns)), columns)
    ax.tick_params(axis="x", length=0, labelcolor=INK)
    ax.spines["bottom"].set_visible(False)
    ax.set_title(f"{sweep.variant} at {sweep.shape} on {sweep.gpu}")
    outcome = Outcome.of(sweep)
    best = [outcome.winner, *outcome.tied] if outcome else []
    logs = [math.log(one.timing.ms) for own in rows.values() for one in own if one.timing]
    for y, own in enumerate(rows.values()):
        for one in own:
            x = columns.index(one.values.get(across, ""))
            # The scale spans at least a factor of two, so that noise never looks like a difference.
            slow = (
                (math.log(one.timing.ms) - min(logs)) / max(max(logs) - min(logs), 0.7) if one.timing else 1
            )
            colour = colormaps["Blues"](0.85 - 0.75 * slow) if one.timing else "white"
            edge = {"edgecolor": "#e69f00", "linewidth": 2} if one in best else {"edgecolor": FAINT}
            ax.add_patch(Rectangle((x - 0.485, y - 0.46), 0.97, 0.92, facecolor=colour, **edge))
            ink = MUTED if not one.timing else "white" if slow < 0.35 else INK
            ax.text(
                x,
                y,
                _cell(one, sweep, 0.95 * ax.bbox.width / len(columns)),
                ha="center",
                va="center",
                color=ink,
            )
    if len(every) > len(rows):
        caption += f" Of {len(every)} rows, the {len(rows)} with the best times are shown."
    return Chart(name, caption, figure, *csv_table(sweep), floats=False)
