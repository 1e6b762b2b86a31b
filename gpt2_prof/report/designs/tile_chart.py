"""Draws a block's tile with its threads or warps, and the operands' slices, to scale."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gpt2_prof.analysis.design_facts import KernelDesign, KernelRole, OutputTile, TileSize
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.words import at
from gpt2_prof.ops import MATMULS, noun
from gpt2_prof.report.blocks import Chart
from gpt2_prof.report.charts.style import FAINT, INK, MUTED, SHADES, Palette, chart_style, text_width
from gpt2_prof.report.designs.drawing import CANVAS_WIDTH, Rectangle, canvas, rectangles, tint
from gpt2_prof.report.designs.kernel_words import spelled
from gpt2_prof.report.designs.subjects import DesignSubject

TALLEST, WIDEST, GAP, LINE = 82, 112, 3, 11  # in points
STAGED, STAGED_WEIGHTS = SHADES[4], SHADES[2]
OPERANDS = {"qk": ("Q", "Kᵀ"), "pv": ("P", "V"), "": ("left operand", "right operand")}
HEADER = ("what", "rows", "columns")
Key = tuple[Any, str, TileSize]  # a colour, what it marks, and the size of that


def _spans(flags: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return ((start, end - start) for start, end in zip(edges[::2], edges[1::2], strict=True))


def _patches(own: NDArray[np.bool_]) -> list[Rectangle]:
    """Return the rectangles that make up a mask."""
    found: list[Rectangle] = []
    for spans, rows in groupby(range(len(own)), lambda row: list(_spans(own[row]))):
        top, *below = rows
        found += ((left, top, width, len(below) + 1) for left, width in spans)
    return found


def _owners(
    ax: Axes, output: OutputTile, corner: tuple[float, float], scale: float, colour: str
) -> list[Key]:
    def placed(boxes: Sequence[Rectangle]) -> list[Rectangle]:
        return [(corner[0] + x * scale, corner[1] + y * scale, w * scale, h * scale) for x, y, w, h in boxes]

    writers = np.array(output.writers)
    keys: list[Key] = []
    if output.of_warp and output.of_warp != output.size:
        rectangles(ax, placed(_patches(writers < WARP)), tint(colour, 0.35))
        keys.append((tint(colour, 0.35), "first warp", output.of_warp))
    if output.of_thread:
        rectangles(ax, placed(_patches(writers == 0)), colour, colour, 0.8)
        keys.append((colour, "first thread", output.of_thread))
    unit, owners = (output.of_thread, writers) if output.of_thread else (output.of_warp, writers // WARP)
    if unit and len(np.unique(owners[: unit.rows, : unit.cols])) == 1:  # each owns one patch
        rows, cols = range(0, output.size.rows, unit.rows), range(0, output.size.cols, unit.cols)
        grid = [(0, row, output.size.cols, unit.rows) for row in rows] + [
            (col, 0, unit.cols, output.size.rows) for col in cols
        ]
        rectangles(ax, placed(grid), "none", "white")
    return keys


def _product(design: KernelDesign, output: OutputTile, part: str, colour: str) -> tuple[Figure, list[Key]]:
    tile, fragment = output.size, design.fragment
    depth = (
        design.step.depth
        if design.step
        else fragment.shape[2]
        if fragment and fragment.from_global and fragment.shape
        else 0
    )
    stages = design.stages
    room = stages * GAP if depth else 0
    scale = min(
        (TALLEST - LINE - room) / (tile.rows + stages * depth),
        (WIDEST - LINE - room) / (tile.cols + stages * depth),
    )
    margin, width, height = stages * depth * scale + room, tile.cols * scale, tile.rows * scale
    figure, ax = canvas(total := max(margin + height + LINE, 5 * LINE) + 2)
    left, top = 1 + margin + (WIDEST - LINE - margin - width) / 2, (total - LINE - height + margin) / 2
    rectangles(ax, [(left, top, width, height)], FAINT)
    keys: list[Key] = [(FAINT, "block's outputs", tile)]
    keys += _owners(ax, output, (left, top), scale, colour) if output.writers else []
    rectangles(ax, [(left, top, width, height)], "none", MUTED)
    ax.text(left + width / 2, top + height + GAP, str(tile.cols), ha="center", va="top", color=MUTED)
    ax.text(left + width + GAP, top + height / 2, str(tile.rows), va="center_baseline", color=MUTED)
    if depth:
        offsets = [(stage + 1) * (depth * scale + GAP) for stage in range(stages)]
        slices = [(left - by, top, depth * scale, height) for by in offsets] + [
            (left, top - by, width, depth * scale) for by in offsets
        ]
        rectangles(ax, slices[:stages], STAGED, MUTED)
        rectangles(ax, slices[stages:], STAGED_WEIGHTS, MUTED)
        first, second = OPERANDS.get(part, ("input", "weights"))
        keys += [
            (STAGED, first, TileSize(tile.rows, depth)),
            (STAGED_WEIGHTS, second, TileSize(depth, tile.cols)),
        ]
    for n, (fill, name, size) in enumerate(keys):
        y = total / 2 + (n - (len(keys) - 1) / 2) * LINE
        rectangles(ax, [(WIDEST + 10, y - 3, 6, 6)], fill, MUTED)
        ax.text(WIDEST + 20, y, f"{name}: {size}", va="center_baseline")
    return figure, keys


def _attention(output: OutputTile, keys_in_step: int, colour: str) -> tuple[Figure, list[Key]]:
    queries, size = output.size
    keys: list[Key] = [
        (FAINT, "Q", output.size),
        (STAGED, "Kᵀ", TileSize(size, keys_in_step)),
        (tint(colour, 0.35), "softmax", TileSize(queries, keys_in_step)),
        (STAGED, "V", TileSize(keys_in_step, size)),
        (FAINT, "output", output.size),
    ]
    gap, least = 11, max(text_width(f"{name}\n{tile}") for _, name, tile in keys)
    scale = (TALLEST - 2 * LINE - 8) / max(tile.rows for *_, tile in keys)
    while (used := sum(max(least, tile.cols * scale) for *_, tile in keys) + 4 * gap) > CANVAS_WIDTH - 2:
        scale *= 0.95
    tallest = scale * max(tile.rows for *_, tile in keys)
    figure, ax = canvas(tallest + 3 * LINE + GAP)
    left, edges = (CANVAS_WIDTH - used) / 2, []
    for (fill, name, tile), sign in zip(keys, ("×", "→", "×", "→", ""), strict=True):
        width, height = tile.cols * scale, tile.rows * scale
        slot = max(least, width)
        rectangles(ax, [(left + (slot - width) / 2, 1 + (tallest - height) / 2, width, height)], fill, MUTED)
        ax.text(left + slot / 2, tallest + 4, f"{name}\n{tile}", ha="center", va="top")
        ax.text(left + slot + gap / 2, 1 + tallest / 2, sign, ha="center", va="center_baseline", color=INK)
        edges.append((left, left + slot))
        left += slot + gap
    start, end, y = edges[1][0], edges[3][1], tallest + 2 * LINE
    ax.plot([start, start, end, end], [y - GAP, y, y, y - GAP], color=MUTED, linewidth=0.6)
    ax.text((start + end) / 2, y + GAP, f"repeated every {keys_in_step} keys", ha="center", va="top")
    return figure, keys


def _caption(subject: DesignSubject) -> str:
    design, part = subject.design, subject.part
    grid = "×".join(map(str, design.grid)) if design.grid[1:] else design.blocks and f"{design.blocks:,}"
    block = f"One of {grid} blocks of {noun(part.name)}{at(part.shape)}" if part and grid else "One block"
    if part and part.name in MATMULS:  # its tile is the same in each that it serves
        block = f"One block of `{design.kernel}`"
    if design.role is KernelRole.ATTENTION:
        return f"{block}: one step, to scale."
    if design.step:
        slices = spelled(design.stages, "buffer") if design.stages > 1 else "slices"
        return f"{block}, to scale, with its {slices} in shared memory."
    from_global = design.fragment and design.fragment.from_global and design.fragment.shape
    return f"{block}, to scale{', with the operands of one step' if from_global else ''}."


def tile_chart(subject: DesignSubject, variant: str, palette: Palette) -> Chart | None:
    """Return the drawing, unless there is nothing to see but a rectangle."""
    design, colour = subject.design, palette.colours[variant]
    if not (output := design.output):
        return None
    has_parts = design.step or design.sums or (design.fragment and output.writers and output.of_warp)
    with chart_style():
        if design.role is KernelRole.PRODUCT and has_parts:
            figure, keys = _product(design, output, subject.name, colour)
        elif design.step and design.keeps_scores:
            figure, keys = _attention(output, design.step.depth, colour)
        else:
            return None
    rows = [(name, *size) for _, name, size in keys]
    return Chart(f"tile-{variant}", _caption(subject), HEADER, rows, figure, narrow=True)
