"""Forms in a kernel's text that counters can't show: trees, sections for few threads, unshared tiles."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.source.control import LOOPS
from gpt2_prof.source.rewriting.threads import is_stored_to, subscripts_of, varies
from gpt2_prof.source.syntax import Syntax, bare
from gpt2_prof.source.values import Expression, depends_on, depends_on_parameters

HALVING_OR_DOUBLING = {("/", "2"), ("*", "2"), (">>", "1"), ("<<", "1")}


class Statement(NamedTuple):
    place: Place  # of its first line
    last_line: int

    @classmethod
    def of(cls, node: Syntax) -> "Statement":
        own = (part.place.line for part in node.descendants() if part.place.file == node.place.file)
        return cls(node.place, max(own))

    def holds(self, file: str | None, line: int | None) -> bool:
        return file == self.place.file and self.place.line <= (line or 0) <= self.last_line


def _halves_or_doubles(node: Syntax) -> bool:
    right = node.child("right")
    return bool(right) and (node.operator.removesuffix("="), right and right.text) in HALVING_OR_DOUBLING


def is_tree(part: Expression) -> bool:
    """Whether it is a loop whose stride halves or doubles, and which stores to an array at each step."""
    steps = (node for update in part.node.having("update") for node in update.descendants())
    targets = (
        node for body in part.node.having("body") for node in body.descendants() if node.role == "left"
    )
    stores = (
        n
        for n in targets
        if n.kind == "subscript_expression" and n.parent and n.parent.kind == "assignment_expression"
    )
    return part.node.kind in LOOPS and any(map(_halves_or_doubles, steps)) and any(stores)


def _picks_threads(test: Expression) -> bool:
    """Whether it compares a thread's place in its block with a constant, unlike a test of bounds."""
    test = test.at(bare(test.node))
    if test.node.operator == "&&":
        return any(map(_picks_threads, test.parts("left", "right")))
    if test.node.operator not in ("==", "<"):
        return False
    left, right = test.parts("left", "right")
    in_grid = depends_on(test, "blockIdx") or depends_on(right, "threadIdx", "blockDim")
    return varies(left) and not in_grid and not depends_on_parameters(right)


def is_for_few_threads(part: Expression) -> bool:
    """Whether it is a loop, or a branch with one, that only a block's first threads may enter."""
    inner = (node for body in part.node.having("consequence") for node in body.descendants())
    loops = part.node.kind == "for_statement" or (
        part.node.kind == "if_statement" and any(node.kind in LOOPS for node in inner)
    )
    return loops and any(map(_picks_threads, part.parts("condition")))


def uses_by_one_index(
    reached: Iterable[Expression], arrays: Iterable[str]
) -> Iterator[tuple[str, list[Place]]]:
    """Yield the arrays that a thread writes and reads under one and the same index, with those lines."""
    named = (part for part in reached if part.is_name and part.node.role != "declarator")
    by_name = grouped(named, lambda part: part.node.text)
    for array in arrays:
        uses = by_name[array]
        indices = {tuple(index.text for index in subscripts_of(use.node)[0]) for use in uses}
        both_ways = {is_stored_to(use.node) for use in uses} == {True, False}
        if both_ways and len(indices) == 1 and varies(uses[0].at(subscripts_of(uses[0].node)[1])):
            yield array, sorted({use.node.place for use in uses})
