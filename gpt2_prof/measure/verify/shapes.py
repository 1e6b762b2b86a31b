"""The shapes of a scan, chosen so that each path which code picks by size is taken, and at both its ends."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from gpt2_prof.core import ModelConfig, Shape

# The competition's largest case, recomputed: 32 sequences of 123 + 200 tokens, padded to a multiple of 4.
MOST_SEQUENCES, THEIR_LENGTH = 32, 324
SHORTEST_PROMPT = 6
SEEDED = 12
IN_GRID = 4  # of the code's own constants, along each side


class ScanShapes(NamedTuple):
    key: list[Shape]  # one between any two thresholds, and each constant itself. None is ever left out.
    rest: list[Shape]  # the other sides of the thresholds, pairs of thresholds, and seeded shapes


def _powers(most: int) -> list[int]:
    return [1 << power for power in range(most.bit_length())]


def _by_size(shapes: Iterable[Shape]) -> list[Shape]:
    return sorted(set(shapes), key=lambda shape: (shape.tokens, shape.B))


class ShapeSpace:
    """The shapes that the course can reach with a model."""

    def __init__(self, model: ModelConfig, constants: Sequence[int] = ()) -> None:
        self.positions, self.constants = model.max_positions, constants
        self.largest = Shape(MOST_SEQUENCES, min(THEIR_LENGTH, self.positions))
        # Code may count sequences, heads, tokens or values, so a constant stands for a threshold in each.
        widths = (1, model.heads, *dict.fromkeys(n for n, _ in model.matmuls.values()))
        self.batches = self._scaled((1, model.heads), MOST_SEQUENCES)
        self.lengths = self._scaled((1,), self.positions)
        self.counts = self._scaled(widths, self.largest.tokens)

    def _scaled(self, units: Sequence[int], most: int) -> list[int]:
        scaled = (constant // unit for unit in units for constant in self.constants)
        return list(dict.fromkeys(size for size in scaled if 1 <= size <= most))

    def holds(self, shape: Shape) -> bool:
        sides = 1 <= shape.B <= MOST_SEQUENCES and 1 <= shape.T <= self.positions
        return sides and shape.tokens <= self.largest.tokens

    def _with_tokens(self, count: int, step: int) -> Iterator[Shape]:
        """Yield the shape with that many tokens, or else the nearest in the direction of `step`."""
        for tokens in range(count, self.largest.tokens + 1 if step > 0 else 0, step):
            splits = (Shape(b, tokens // b) for b in range(1, MOST_SEQUENCES + 1) if tokens % b == 0)
            if shape := next(filter(self.holds, splits), None):
                yield shape
                return

    def seeded(self, count: int, seed: int) -> list[Shape]:
        """Return shapes of all magnitudes. Some have lengths that are multiples of a tile or a constant."""
        draw, shapes = random.Random(seed), []
        for _ in range(count):
            batch = round(MOST_SEQUENCES ** draw.random())
            most, unit = min(self.positions, self.largest.tokens // batch), draw.choice([1, 1, 4, 32])
            unit = draw.choice([unit, unit, *self.lengths])
            shapes.append(Shape(batch, min(most, -(-round(most ** draw.random()) // unit) * unit)))
        return _by_size(shapes)

    def for_scan(self) -> ScanShapes:
        batches, lengths = _powers(MOST_SEQUENCES), _powers(self.positions)
        *counts, last = _powers(self.largest.tokens)
        prompt = min(SHORTEST_PROMPT, self.positions)
        key = [Shape(1, 1), Shape(MOST_SEQUENCES, 1), self.largest]
        key += [Shape(b + 1, prompt) for b in (*batches, *self.batches)]
        key += [Shape(b, prompt) for b in self.batches]
        key += [shape for n in (*counts, *self.counts) for shape in self._with_tokens(n + 1, 1)]
        key += [shape for n in self.counts for shape in self._with_tokens(n, -1)]

        near = (-1, 0, 1)
        rest = [Shape(b + d, t) for b in (*batches, *self.batches) for d in near for t in (1, prompt)]
        for n, d in product((*counts, last, *self.counts), near):
            rest += self._with_tokens(n + d, 1 if d > 0 else -1)
        sides = (*batches, *self.batches[:IN_GRID]), (*lengths[3:], *self.lengths[:IN_GRID])
        rest += [Shape(b + 1, t + 1) for b, t in product(*sides)]
        rest += self.seeded(SEEDED, seed=0)
        key = _by_size(filter(self.holds, key))
        return ScanShapes(key, [shape for shape in _by_size(filter(self.holds, rest)) if shape not in key])
