"""Windowed against full attention in one variant, over the lengths at which they were timed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape, Speedup, Timing
from gpt2_prof.ops import attention, local_attention


@dataclass(frozen=True)
class WindowSweep:
    variant: str
    windowed: Mapping[Shape, Timing]  # the shortest first, and never empty
    full: Mapping[Shape, Timing]

    @cached_property
    def speedups(self) -> dict[Shape, Speedup]:
        return {s: Speedup.of(self.full[s], own) for s, own in self.windowed.items() if s in self.full}

    @property
    def crossover(self) -> Shape | None:
        """The shortest length from which the window is faster at every length that was compared."""
        faster = takewhile(lambda shape: self.speedups[shape].verdict == "faster", reversed(self.speedups))
        return min(faster, key=lambda shape: shape.T, default=None)

    @property
    def last_doubling(self) -> tuple[Shape, Shape] | None:
        """The longest shape and the one of half its length, if both are well beyond the window."""
        longest = list(self.windowed)[-1]
        half = Shape(longest.B, longest.T // 2)
        return (half, longest) if half in self.windowed and half.T >= 3 * local_attention.WINDOW else None


def scores_saved(length: int) -> float:
    """Return how many times more scores full causal attention needs than the window does."""
    return length * (length + 1) / 2 / local_attention.visible_scores(length)


def window_sweep(results: Results, variant: str) -> WindowSweep | None:
    def of(op: str) -> dict[Shape, Timing]:
        own = {key[2]: timing for key, timing in results.op_timings.items() if key[:2] == (variant, op)}
        return dict(sorted(own.items(), key=lambda item: item[0].T))

    windowed = of(local_attention.NAME)
    return WindowSweep(variant, windowed, of(attention.OP.name)) if windowed else None
