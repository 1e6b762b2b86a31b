"""A sweep as a heat map: each configuration's time, or why it has none."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.patches import Rectangle

from gpt2_prof.analysis.sweeps import Outcome, ranked
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import number
from gpt2_prof.report.blocks import Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import FAINT, INK, MUTED
from gpt2_prof.report.sweep_tables import csv_table
from gpt2_prof.runs.sweeps import Configuration, Fate, Sweep

MOST_ROWS, MOST_COLUMNS, ROW_HEIGHT = 8, 8, 0.16
WIDE = 5  # from so many columns on, it takes the page's width


def _cell(config: Configuration) -> str:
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


def heat_map(sweep: Sweep, name: str, caption: str) -> Chart:
    across, columns, every = _layout(sweep)
    places = {id(config): place for place, config in enumerate(ranked(sweep))}
    best_first = sorted(every, key=lambda label: min(places[id(config)] for config in every[label]))
    rows = {label: own for label, own in every.items() if label in best_first[:MOST_ROWS]}
    labels = [textwrap.shorten(label, 40, placeholder="…") for label in rows]
    narrow = len(columns) < WIDE and all(len(label) < 16 for label in rows)
    width = style.NARROW if narrow else style.WIDTH
    figure, (ax,) = style.row_panels(1, ROW_HEIGHT * len(rows), labels, right=0.05, titled=False, width=width)
    down = ", ".join(p.name for p in sweep.parameters if p.name != across)
    ax.set(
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
                _cell(config),
                ha="center",
                va="center",
                color=ink,
            )
    if len(every) > len(rows):
        caption += f" Of {len(every)} rows, the {len(rows)} with the best times are shown."
    return Chart(name, caption, *csv_table(sweep), figure, narrow=narrow)
