"""What the drawings of a design share: a narrow canvas, measured in points, and rectangles on it."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from gpt2_prof.report.charts.style import POINTS, WIDTH

CANVAS_WIDTH = WIDTH / 2 * POINTS
Rectangle = tuple[float, float, float, float]  # left, top, width and height


def canvas(height: float) -> tuple[Figure, Axes]:
    """Return axes without marks, on which y runs down from the top."""
    figure = Figure((WIDTH / 2, height / POINTS), dpi=POINTS)
    ax = figure.add_axes((0, 0, 1, 1), xlim=(0, CANVAS_WIDTH), ylim=(height, 0), xticks=[], yticks=[])
    ax.set_axis_off()
    return figure, ax


def rectangles(
    ax: Axes, boxes: Iterable[Rectangle], fill: Any, edge: str = "none", line: float = 0.4
) -> None:
    corners = [((x, y), (x + w, y), (x + w, y + h), (x, y + h)) for x, y, w, h in boxes]
    ax.add_collection(
        PolyCollection(corners, facecolors=fill, edgecolors=edge, linewidths=line), autolim=False
    )


def tint(colour: str, strength: float) -> tuple[float, ...]:
    return tuple(1 - strength * (1 - channel) for channel in to_rgb(colour))
