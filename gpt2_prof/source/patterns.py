"""Forms in a kernel's text that counters can't show: trees, sections for few threads, unshared tiles."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpt2_prof.core.containers import closure, grouped
from gpt2_prof.core.places import Place
from gpt2_prof.source.control import LOOPS
from gpt2_prof.source.rewriting.threads import (
    first_threads,
    is_stored_to,
    subscripts_of,
    varies,
)
from gpt2_prof.source.rewriting.written import KernelEntry
from gpt2_prof.source.syntax import Syntax, bare
from gpt2_prof.source.values import Expression, ingredients

FEW = 0.25  # of a block's threads
OF_THE_BLOCK = ("threadIdx", "blockDim", "warpSize")
HALVING_OR_DOUBLING = {("/", "2"), ("*", "2"), (">>", "1"), ("<<", "1")}


class Statement(NamedTuple):
    place: Place  # of its first line
    last_line: int

    @classmethod
    def of(cls, node: Syntax) -> "Statement":
        """An `if` ends before its `else`."""
        parts = (node.child("consequence") or node).descendants()
        own = (part.place.line for part in parts if part.place.file == node.place.file)
        return cls(node.place, max(own, default=node.place.line))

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


def _has_loop(node: Syntax) -> bool:
    """With a loop in its `else` too, a branch leaves no thread waiting."""
    first, other = (
        any(part.kind in LOOPS for body in node.having(role) for part in body.descendants())
        for role in ("consequence", "alternative")
    )
    return node.kind == "for_statement" or (first and not other)


def _is_settled(test: Expression, entry: KernelEntry) -> bool:
    """Whether constants and the thread's place in its block decide it, with no size that only a run knows."""
    names = (part for part in closure([test], ingredients) if part.node.kind == "identifier")
    return all(
        len(name.origins()) == 1 or name.node.text in OF_THE_BLOCK or entry.code.constant(name.node.text)
        for name in names
    )


def sections_for_few_threads(entry: KernelEntry, threads: int) -> dict[Statement, int]:
    """Return the loops and looping branches that few of a block's threads enter, and how many at most."""
    everyone, found = first_threads(entry, threads), {}
    for part in entry.reached if len(everyone) == threads else ():
        for test in part.parts("condition") if _has_loop(part.node) else ():
            if varies(test) and _is_settled(test, entry):
                passes = [thread.of(test.at(bare(test.node))) for thread in everyone]
                if None not in passes and 0 < (entering := sum(map(bool, passes))) <= FEW * threads:
                    found[Statement.of(part.node)] = entering
    return found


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
