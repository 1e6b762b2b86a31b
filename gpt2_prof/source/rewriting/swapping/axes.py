"""Swapping x and y throughout a kernel and its launches."""

from collections.abc import Collection, Iterator, Sequence

from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.lexer import words
from gpt2_prof.source.rewriting.swapping.work import BY_THE_WARP, NotIndependent
from gpt2_prof.source.rewriting.threads import sides_of
from gpt2_prof.source.rewriting.written import KernelEntry, TextChange, replacing, uses_of
from gpt2_prof.source.syntax import Syntax

OTHER_AXIS = {"x": "y", "y": "x"}


def other_axes(node: Syntax, owners: Collection[str]) -> list[TextChange]:
    """Turn each `owner.x` in a node into `owner.y`, and the other way round."""
    members = (inner.children for inner in node.descendants() if inner.kind == "field_expression")
    axes = (parts[-1] for parts in members if parts[0].text in owners)
    return [replacing(axis, OTHER_AXIS[axis.text]) for axis in axes if axis.text in OTHER_AXIS]


def _swapped_launch(entry: KernelEntry, with_grid: bool) -> Iterator[TextChange]:
    """The grid may be worked out from the block's sides, but nothing else may use either."""
    code, sizes = entry.code, entry.configuration[0 if with_grid else 1 : 2]
    if not sizes:
        raise NotIndependent
    block, all_sides = sizes[-1], [[side.node for side in sides_of(size)] for size in sizes]
    in_grid = [node for side in all_sides[0] for node in side.descendants()] if with_grid else []
    for size, sides in zip(sizes, all_sides, strict=True):
        uses = uses_of(size.variable, size.frame.function) if size.variable else []
        if len(sides) < 2 or not all(use is size.node or use in in_grid for use in uses):
            raise NotIndependent
        texts = [code.text(side, other_axes(side, [block.node.text])) for side in sides]
        texts[0], texts[1] = texts[1], texts[0]
        yield from (
            replacing(old, new) for old, new in zip(sides, texts, strict=True) if new != code.text(old)
        )


def with_axes_swapped(entries: Sequence[KernelEntry]) -> list[SourceEdit]:
    """The grid is swapped too if the kernel adds a block's index to a thread's."""
    code, kernel = entries[0].code, entries[0].kernel
    sums = (node.text for node in kernel.node.descendants() if node.operator == "+")
    with_grid = any("blockIdx" in text and "threadIdx" in text for text in sums)
    owners = ("threadIdx", "blockDim", *(("blockIdx", "gridDim") if with_grid else ()))
    hidden = entries[0].hidden_words
    if not hidden.isdisjoint(owners) or any(map(BY_THE_WARP.fullmatch, hidden | words(kernel.node.text))):
        return []
    try:
        launches = [change for entry in entries for change in _swapped_launch(entry, with_grid)]
    except NotIndependent:
        return []
    sides = "the block's and the grid's" if with_grid else "the block's"
    summary = f"Swap x and y in `{kernel.name}`, and {sides} first two sides at its launch."
    return code.edits(summary, [*other_axes(kernel.node, owners), *launches])
