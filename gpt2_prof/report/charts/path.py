"""The path from the baseline to the best stack, as a staircase."""

from collections.abc import Sequence

from gpt2_prof.analysis.stacking import StackStep
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import pretty_shape, sentences
from gpt2_prof.report.blocks import Cell, Chart
from gpt2_prof.report.charts import style
from gpt2_prof.report.charts.style import MUTED, ROW, Palette
from gpt2_prof.report.summary import SpeedupCell


def path_chart(steps: Sequence[StackStep], palette: Palette) -> Chart:
    results, names = steps[0].results, [steps[0].before, *(step.after for step in steps)]
    shapes = [s for s in results.main_shapes if all(results.speedup(t.after, s, t.before) for t in steps)]
    labels = [palette.name(names[0]), *("+ " + "\n+ ".join(map(palette.name, step.added)) for step in steps)]
    row_height = ROW * max(1.1 if len(shapes) == 1 else 1.7, *(0.75 * len(step.added) for step in steps))
    figure, axes = style.row_panels(len(shapes), row_height * len(names), labels)
    separator = ", " if len(shapes) == 1 else "\n"
    rows: list[list[Cell]] = []
    gains: list[SpeedupCell] = []
    for ax, shape in zip(axes, shapes, strict=True):
        ms = [results.timings[name, shape].ms for name in names]
        texts = [duration(ms[0])]
        rows.append([shape, names[0], ms[0], None, None])
        for row, step in enumerate(steps, 1):
            gain = results.speedup(step.after, shape, over=step.before)
            alone = results.speedup(step.alone, shape) if step.alone and row > 1 else None
            assert gain
            gains += (cells := [SpeedupCell.of(gain), SpeedupCell.of(alone)])
            told = f"{cells[0].bare} (alone {cells[1].bare})" if alone else cells[0].bare
            texts.append(f"{duration(ms[row])}{separator}{told}")
            rows.append([shape, step.after, ms[row], gain.ratio, alone.ratio if alone else None])
            ax.plot([ms[row - 1]] * 2, [row - 1, row], color=MUTED, linewidth=0.5, linestyle=(0, (1, 2)))
            ax.plot(
                ms[row - 1 : row + 1],
                [row, row],
                color=palette.colours[step.after],
                lw=5,
                alpha=0.35,
                solid_capstyle="butt",
            )
        style.log_x(ax, ms, room=max(map(style.text_width, texts[:2])) + 8)
        for row, (name, text) in enumerate(zip(names, texts, strict=True)):
            ax.plot(ms[row], row, **palette.point(name, 5.5))
            right = max(ms[max(0, row - 1) : row + 1])
            # A late step that is still slow has no room on its right.
            room = ax.bbox.x1 - ax.transData.transform((right, row))[0]
            fits = room > style.text_width(text) + 2 or row < 2
            x, offset = (right, 6) if fits else (min(ms[row - 1 : row + 1]), -6)
            ax.annotate(
                text,
                (x, row),
                (offset, 0),
                textcoords="offset points",
                va="center",
                ha="left" if fits else "right",
            )
        ax.set(title=pretty_shape(shape), xlabel="time of a pass (ms, log scale)")
    caption = sentences(
        "Each row adds to the stack above it, with that step's speedup.",
        any(cell.within_noise for cell in gains) and "* Too close to call.",
    )
    return Chart("path", caption, ["shape", "variant", "ms", "gain", "gain_alone"], rows, figure)
