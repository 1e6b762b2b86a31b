"""How far a fault reaches: what tells the shapes at which an op is wrong from those at which it is right."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from gpt2_prof.core import Shape
from gpt2_prof.core.words import listed
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.runs.checks import Check

SIZES: dict[str, Callable[[Shape], int]] = {
    "B": lambda shape: shape.B,
    "T": lambda shape: shape.T,
    "B×T": lambda shape: shape.tokens,
}
TILES = (2, 4, 8, 16, 32, 64, 128, 256)
LEAST_SHAPES = 12


class Extent:
    """The checks of one call site of an op, in one layout. A rule is given only if every one obeys it."""

    def __init__(self, checks: Sequence[Check]) -> None:
        self.checks = checks
        self.wrong = {check.shape for check in checks if not check.passed}
        self.right = {check.shape for check in checks} - self.wrong

    @property
    def is_scanned(self) -> bool:
        """Whether it has enough shapes to show a pattern."""
        return len(self.right) + len(self.wrong) >= LEAST_SHAPES and bool(self.right)

    @cached_property
    def suspects(self) -> list[str]:
        """The names of the kernels that every wrong call launches, and no right one in any of their forms."""
        of_wrong = [set(map(short_name, c.kernels)) for c in self.checks if not c.passed and c.finished]
        of_right = {short_name(kernel) for check in self.checks if check.passed for kernel in check.kernels}
        return sorted(set.intersection(*of_wrong) - of_right) if of_wrong and of_right else []

    @cached_property
    def has_partial_tiles(self) -> bool:
        """Whether it is right wherever some tile divides a size, and wrong at most other shapes."""
        for size in (SIZES["T"], SIZES["B×T"]):
            for tile in TILES:
                whole = {shape for shape in self.right | self.wrong if size(shape) % tile == 0}
                is_among_wrong = whole and min(map(size, whole)) < max(map(size, self.wrong)) / 2
                if is_among_wrong and whole <= self.right and len(self.wrong) > 2 * len(self.right - whole):
                    return True
        return False

    def _span(self, name: str) -> tuple[str, set[Shape]]:
        """Return the wrong shapes' span in one size, in words, and the right shapes within that span."""
        size = SIZES[name]
        low, high = min(map(size, self.wrong)), max(map(size, self.wrong))
        words = f"{name} = {low:,}" if low == high else f"{name} from {low:,} to {high:,}"
        return words, {shape for shape in self.right if low <= size(shape) <= high}

    def _rules(self) -> Iterator[str]:
        spans = {name: self._span(name) for name in SIZES}
        yield from (words for words, exceptions in spans.values() if not exceptions)
        if not spans["B"][1] & spans["T"][1]:
            yield listed([spans["B"][0], spans["T"][0]])

    def describe(self, is_steady: bool) -> str:
        """Say how many shapes are wrong. If each is so every time, add any rule that picks them out."""
        if not self.is_scanned:
            return ""
        counts = f"It is wrong at {len(self.wrong)} of the {len(self.right | self.wrong)} shapes tried"
        rule = next(self._rules(), None) if is_steady and len(self.wrong) > 1 else None
        return f"{counts}: just those with {rule}." if rule else f"{counts}."
