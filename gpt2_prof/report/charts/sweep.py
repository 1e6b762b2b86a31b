"""A sweep as a heat map: each configuration's time, registers and occupancy, or why it has none."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.patches import Rectangle

from gpt2_prof.analysis.sweeps import Outcome, ranked
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration, number
from gpt2_prof.report.blocks import Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import FAINT, INK, MUTED
from gpt2_prof.report.resources import occupancy_cell
from gpt2_prof.report.sweep_tables import csv_table
from gpt2_prof.runs.sweeps import Configuration, Fate, Sweep

MOST_COLUMNS = 8
BRIEF_ROWS, FULL_ROWS = (8, 0.16), (16, 0.31)  # how many are shown, and each one's height in inches
WIDE = 5  # from so many columns on, it takes the page's width


def _full_cell(config: Configuration, sweep: Sweep, room: float) -> str:
    """Return the text of a cell that is `room` points wide."""
    if not config.timing:
        fate = config.fate.value
        return fate if style.text_width(fate) < room else textwrap.fill(fate, 9)
    if not config.kernel:
        return duration(config.timing.ms)
    occupancy = occupancy_cell(config.kernel, sweep.arch)
    forms = (f"{config.kernel.registers}{unit}, {occupancy}" for unit in (" reg.", ""))
    fitting = next((text for text in forms if style.text_width(text) < room), "")
    return f"{duration(config.timing.ms)}\n{fitting}"


def _brief_cell(config: Configuration) -> str:
    if config.timing:
        return number(config.timing.ms)
    return "wrong" if config.fate is Fate.WRONG else "fails"


def _layout(sweep: Sweep) -> tuple[str, Sequence[str], dict[str, list[Configuration]]]:
    """Return the setting across the top, its values, and a row for each combination of the others."""
    fitting = [parameter for parameter in sweep.parameters if len(parameter.values) <= MOST_COLUMNS]
    swept = [
        config
        for config in sweep.configurations
        if all(config.values.get(p.name) in p.values for p in sweep.parameters)
    ]

    def rows(across: str) -> dict[str, list[Configuration]]:
        return grouped(swept, lambda config: ", ".join(v for n, v in config.values.items() if n != across))

    across = min(fitting, key=lambda parameter: len(rows(parameter.name)), default=None)
    return (across.name, across.values, rows(across.name)) if across else ("", [""], rows(""))


def heat_map(sweep: Sweep, name: str, caption: str, is_brief: bool = False) -> Chart:
    """A brief map is for a report, whose text names the GPU. A full one stands alone."""
    most_rows, row_height = BRIEF_ROWS if is_brief else FULL_ROWS
    across, columns, every = _layout(sweep)
    places = {id(config): place for place, config in enumerate(ranked(sweep))}
    best_first = sorted(every, key=lambda label: min(places[id(config)] for config in every[label]))
    rows = {label: own for label, own in every.items() if label in best_first[:most_rows]}
    labels = [
        textwrap.shorten(label, 40, placeholder="…") if is_brief else textwrap.fill(label, 30)
        for label in rows
    ]
    narrow = is_brief and len(columns) < WIDE and all(len(label) < 16 for label in rows)
    width = style.NARROW if narrow else style.WIDTH
    figure, (ax,) = style.row_panels(
        1, row_height * len(rows), labels, right=0.05, titled=not is_brief, width=width
    )
    down = ", ".join(p.name for p in sweep.parameters if p.name != across)
    ax.set(
        title="" if is_brief else f"{sweep.variant} at {sweep.shape} on {sweep.gpu}",
        xlabel="; ".join(filter(None, [across and f"across: {across}", down and f"down: {down}"])),
        xlim=(-0.5, len(columns) - 0.5),
    )
    ax.set_xticks(range(len(columns)), columns)
    ax.tick_params(axis="x", length=0, labelcolor=INK)
    ax.spines["bottom"].set_visible(False)
    outcome = Outcome.of(sweep)
    best = [outcome.winner, *outcome.tied] if outcome else []
    logs = [math.log(config.timing.ms) for own in rows.values() for config in own if config.timing]
    for y, own in enumerate(rows.values()):
        for config in own:
            x = columns.index(config.values.get(across, ""))
            # The scale spans at least a factor of two, so that noise never looks like a difference.
            slow = (
                (math.log(config.timing.ms) - min(logs)) / max(max(logs) - min(logs), 0.7)
                if config.timing
                else 1
            )
            colour = colormaps["Blues"](0.85 - 0.75 * slow) if config.timing else "white"
            edge = {"edgecolor": "#e69f00", "linewidth": 1.5} if config in best else {"edgecolor": FAINT}
            ax.add_patch(Rectangle((x - 0.485, y - 0.46), 0.97, 0.92, facecolor=colour, **edge))
            ink = MUTED if not config.timing else "white" if slow < 0.35 else INK
            ax.text(
                x,
                y,
                _brief_cell(config)
                if is_brief
                else _full_cell(config, sweep, 0.95 * ax.bbox.width / len(columns)),
                ha="center",
                va="center",
                color=ink,
            )
    if len(every) > len(rows):
        caption += f" Of {len(every)} rows, the {len(rows)} with the best times are shown."
    return Chart(name, caption, *csv_table(sweep), figure, narrow=narrow)
