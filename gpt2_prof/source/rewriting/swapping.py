"""Swapping thread indices, so that neighbouring threads touch neighbouring addresses.

Each swap only changes which thread does which piece of the work. It is offered if the first warp's
addresses, worked out before and after, fall into fewer sectors.
"""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from gpt2_prof.core.containers import closure, grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.source.control import LOOPS, branches_before
from gpt2_prof.source.definitions import Variable, variables_of
from gpt2_prof.source.edits import Replacement, SourceEdit, rewritten
from gpt2_prof.source.lexer import words
from gpt2_prof.source.rewriting.padding import described, fits, layouts_in
from gpt2_prof.source.rewriting.shared_tiles import tiles_of
from gpt2_prof.source.rewriting.statements import changed_in, in_block
from gpt2_prof.source.rewriting.threads import (
    FirstWarp,
    ThreadValues,
    block_of,
    factors,
    resolved,
    sides_of,
    subscripts_of,
    varies,
    weight_of,
)
from gpt2_prof.source.rewriting.written import (
    KernelEntry,
    TextChange,
    WrittenCode,
    callee,
    names_in,
    replacing,
    uses_of,
)
from gpt2_prof.source.syntax import Syntax, bare
from gpt2_prof.source.values import Expression, toward_base

OTHER_AXIS = {"x": "y", "y": "x"}
BY_THE_WARP = re.compile(r"\w+_sync|__shfl\w*|__syncwarp|asm|tiled_partition")  # these mind a thread's lane
FLOATS_IN_A_SECTOR = 8
WORTHWHILE = 0.8  # of the sectors before
MOST_SWAPS = 2


class NotIndependent(Exception):
    """The work can't be given to other threads, or it is not clear that it can."""


def _sectors(entry: KernelEntry) -> int:
    """Estimate the sectors that a warp's global accesses touch, of those that can be worked out."""
    warp, total = FirstWarp(entry), 0
    for part in entry.reached:
        indices = subscripts_of(part.node)[0] if part.is_name else []
        bases = (base.variable for base in closure([part], toward_base)) if len(indices) == 1 else ()
        if any(base and base.declaration in entry.kernel.parameters for base in bases):
            starts, offsets = warp.values(part), warp.values(part.at(indices[0]))
            addresses = map(sum, zip(starts or (), offsets or (), strict=False))
            total += len({address // FLOATS_IN_A_SECTOR for address in addresses}) * weight_of(part)
    return total


def _axes(node: Syntax, owners: Collection[str]) -> list[Syntax]:
    """Return the `x` of each `owner.x` in a node, and likewise each `y`."""
    members = (inner for inner in node.descendants() if inner.kind == "field_expression")
    return [
        own.children[-1]
        for own in members
        if own.children[0].text in owners and own.children[-1].text in OTHER_AXIS
    ]


def _text_with(node: Syntax, changes: Collection[TextChange], code: WrittenCode) -> str:
    moved = (Replacement(start - node.start, end - node.start, text) for _, (start, end, text) in changes)
    return rewritten(code.text(node), moved)


def _whole_kernel(entries: list[KernelEntry]) -> list[SourceEdit]:
    """Swap x and y throughout a kernel and its launches. The blocks follow if they share an index with threads."""
    code, kernel = entries[0].code, entries[0].kernel
    sums = (node.text for node in kernel.node.descendants() if node.operator == "+")
    with_grid = any("blockIdx" in text and "threadIdx" in text for text in sums)
    owners = ("threadIdx", "blockDim", *(("blockIdx", "gridDim") if with_grid else ()))
    helpers = {part.frame.function for part in entries[0].reached} - {kernel}
    hidden = code.hidden_by_macros(kernel).union(*(words(helper.node.text) for helper in helpers))
    if not hidden.isdisjoint(owners) or any(map(BY_THE_WARP.fullmatch, hidden | words(kernel.node.text))):
        raise NotIndependent
    changes = [replacing(axis, OTHER_AXIS[axis.text]) for axis in _axes(kernel.node, owners)]
    for entry in entries:
        changes += _swapped_launch(entry, with_grid)
    sides = "the block's and the grid's" if with_grid else "the block's"
    return code.edits(f"Swap x and y in `{kernel.name}`, and {sides} first two sides at its launch.", changes)


def _swapped_launch(entry: KernelEntry, with_grid: bool) -> Iterator[TextChange]:
    code, sizes = entry.code, entry.configuration[0 if with_grid else 1 : 2]
    if not (call := entry.frame.caller) or not sizes:
        raise NotIndependent
    block, host = entry.configuration[1], call.frame.function
    all_sides = [[side.node for side in sides_of(size)] for size in sizes]
    for size, sides in zip(sizes, all_sides, strict=True):
        known = [call.node, *(side for own in all_sides for side in own)]
        uses = uses_of(size.variable, host) if size.variable else []
        if len(sides) < 2 or not all(any(outer in known for outer in use.ancestors()) for use in uses):
            raise NotIndependent
        texts = [
            _text_with(
                side,
                [replacing(axis, OTHER_AXIS[axis.text]) for axis in _axes(side, [block.node.text])],
                code,
            )
            for side in sides
        ]
        texts[:2] = texts[1::-1]
        yield from (
            replacing(side, text) for side, text in zip(sides, texts, strict=True) if text != code.text(side)
        )


def _keeps_nothing(piece: Expression) -> bool:
    """Whether a statement changes only memory and its own variables, so that any thread could do it."""

    def is_fine(target: Syntax) -> bool:
        variable = piece.at(next(iter(names_in(target)), target)).variable
        if variable and piece.node in variable.declaration.ancestors():
            return True
        return bool(
            variable
            and subscripts_of(names_in(target)[0])[0]
            and (variable.is_indirect or "__shared__" in variable.words)
        )

    found = words(piece.node.text)
    leaves = not found.isdisjoint(("return", "break", "goto", "__syncthreads")) or any(
        map(BY_THE_WARP.fullmatch, found)
    )
    return not leaves and all(map(is_fine, changed_in(piece.node)))


def _split_index(entry: KernelEntry) -> Iterator[SourceEdit]:
    """Turn `r = i % R, c = i / R` into `r = i / C, c = i % C`, where `i` runs up to `R * C`."""
    code, kernel = entry.code, entry.kernel
    values = (
        own.value
        for node in kernel.node.descendants()
        if node.kind == "declaration"
        for own in variables_of(node)
    )
    splits = [value for value in values if value and value.operator in ("%", "/")]
    for (_, divisor, _), pair in grouped(
        splits,
        lambda n: (
            n.children[0].text,
            n.children[-1].text,
            next(o for o in n.ancestors() if o.kind == "compound_statement"),
        ),
    ).items():
        if {split.operator for split in pair} != {"%", "/"} or len(pair) != 2:
            continue
        index = Expression(pair[0].children[0], entry.frame)
        if other := _other_side(index, pair, entry):
            changes = [replacing(split.children[1], "%/".replace(split.operator, "")) for split in pair]
            changes += [replacing(split.children[-1], other) for split in pair if other != divisor]
            name = index.node.text
            yield from code.edits(
                f"In `{kernel.name}`, split `{name}` the other way round: `{name} / {other}` for `{name} % {divisor}`, "
                f"and `{name} % {other}` for `{name} / {divisor}`.",
                changes,
            )


def _other_side(index: Expression, pair: list[Syntax], entry: KernelEntry) -> str | None:
    """Return the index's range over the divisor, if the index serves only to be split and bounded."""
    code, kernel, divisor = entry.code, entry.kernel, pair[0].children[-1]
    variable = index.variable
    uses = uses_of(variable, kernel) if variable else []
    others = [use for use in uses if use.parent not in pair]
    if variable and (loop := variable.declaration.parent) and loop.kind in LOOPS:
        in_header = all(use.end <= loop.children[-1].start for use in others)
        tests = loop.having("condition") if in_header and _keeps_nothing(index.at(loop)) else []
    else:
        thread_uses = [name for name in names_in(kernel.node) if name.text == "threadIdx"]
        own = [variable.declarator] if variable else pair
        renumbers = all(any(outer in own for outer in use.ancestors()) for use in thread_uses)
        if not renumbers or any(map(BY_THE_WARP.fullmatch, entry.names)):
            return None
        if not others and resolved(index).node.text == "threadIdx.x":
            block, side = block_of(entry), ThreadValues(entry).of(index.at(divisor))
            return (
                code.text(divisor) if block and side and math.prod(block) == block.x == side * side else None
            )
        tests = [
            use.parent
            for use in others
            if use.parent and len(others) == 1 and "__syncthreads" not in entry.names
        ]
    for test in tests:
        if test.operator in ("<", ">=") and test.children[0].text == index.node.text:
            sides = factors(resolved(index.at(test.children[-1])).node)
            rest = [side for side in sides if bare(side).text != bare(divisor).text] or sides[1:]
            if len(sides) == len(rest) + 1 > 1:
                product = " * ".join(map(code.text, rest))
                return product if len(rest) == 1 else f"({product})"
    return None


class FillSwap:
    """Swaps a square block's x and y within the statements that fill one shared tile."""

    def __init__(self, entry: KernelEntry, pieces: list[Syntax]) -> None:
        self.entry, self.code, self.pieces = entry, entry.code, pieces
        self.changed = {target.text for target in changed_in(entry.kernel.node)}

    def _is_inside(self, node: Syntax) -> bool:
        return any(outer in self.pieces for outer in (node, *node.ancestors()))

    def changes(self, node: Syntax) -> list[TextChange]:
        found = [replacing(axis, OTHER_AXIS[axis.text]) for axis in _axes(node, ["threadIdx"])]
        for name in (Expression(own, self.entry.frame) for own in names_in(node) if own.role != "declarator"):
            variable = name.variable
            if variable and not self._is_inside(variable.declaration) and self._is_per_thread(name, variable):
                found += self._outer_variable(name, variable)
        return found

    def _is_per_thread(self, name: Expression, variable: Variable) -> bool:
        """A variable that is changed may come to differ, as a pointer does that each thread advances."""
        steps = (
            node for node in self.entry.kernel.node.descendants() if node.kind == "assignment_expression"
        )
        return varies(name) or any(
            n.children[0].text == variable.name and varies(name.at(n.children[-1])) for n in steps
        )

    def _outer_variable(self, name: Expression, variable: Variable) -> list[TextChange]:
        """Swap in its declaration if only the fill uses it. Otherwise name its twin, or write its value out."""
        value = variable.value
        if not value or variable.name in self.changed or value.kind == "initializer_list":
            raise NotIndependent
        if twin := self._twin(value, name.node):
            return [replacing(name.node, twin)]
        if self._is_inside(name.node) and all(map(self._is_inside, uses_of(variable, self.entry.kernel))):
            return self.changes(value)
        is_hidden = (
            self.entry.kernel.variable(own) not in (None, self._visible(own.text, name.node))
            for own in names_in(value)
        )
        if any(is_hidden) or any(
            own.text in self.changed and not self._is_counter(own) for own in names_in(value)
        ):
            raise NotIndependent
        text = _text_with(value, self.changes(value), self.code)
        user = name.node.parent
        is_bare = (
            value.kind == "field_expression"
            or not user
            or (
                value.operator in ("+", "*")
                and user.operator in ("", "+", "<", ">=")
                and user.kind != "subscript_expression"
                and user.kind != "cast_expression"
            )
        )
        return [replacing(name.node, text if is_bare else f"({text})")]

    def _is_counter(self, name: Syntax) -> bool:
        variable = self.entry.kernel.variable(name)
        return bool(variable and variable.declaration.role == "initializer")

    def _declared(self, at: Syntax) -> list[Variable]:
        nodes = (node for node in self.entry.kernel.node.descendants() if node.kind.endswith("declaration"))
        return [
            own
            for node in nodes
            for name in names_in(node)
            if name.role == "declarator"
            and (own := self.entry.kernel.variable(name))
            and own.is_visible_at(at)
        ]

    def _visible(self, name: str, at: Syntax) -> Variable | None:
        return next((own for own in reversed(self._declared(at)) if own.name == name), None)

    def _twin(self, value: Syntax, at: Syntax) -> str | None:
        """Return the `ty` for a variable that is just `threadIdx.x`, or the other way round."""
        wanted = {f"threadIdx.{axis}": f"threadIdx.{other}" for axis, other in OTHER_AXIS.items()}.get(
            value.text
        )
        twins = (own.name for own in self._declared(at) if own.value and own.value.text == wanted)
        return next((name for name in twins if name not in self.changed), wanted)


def _fill_of(store: Expression) -> Syntax | None:
    """Return the widest statement around a store to a tile that uses no other tile and keeps nothing."""

    def only_fills(node: Syntax) -> bool:
        named = (store.at(name) for name in names_in(node))
        shared = [own.node for own in named if own.variable and "__shared__" in own.variable.words]
        stores = (subscripts_of(name)[1] for name in shared if name.text == store.node.text)
        return sum(
            own.role == "left" and own.parent is not None and own.parent.operator == "=" for own in stores
        ) == len(shared)

    fitting = [outer for outer in store.node.ancestors() if in_block(outer) and only_fills(outer)]
    return next((node for node in reversed(fitting) if _keeps_nothing(store.at(node))), None)


def _tile_fills(entry: KernelEntry, places: Collection[Place]) -> Iterator[SourceEdit]:
    """Swap within the fill of each tile that a line at fault stores to, and again with that tile padded."""
    code, kernel, block = entry.code, entry.kernel, block_of(entry)
    if not block or block.x != block.y or not code.hidden_by_macros(kernel).isdisjoint(["threadIdx"]):
        return
    changes, names = [], []
    for tile in tiles_of(entry):
        stores = (
            use for use in tile.uses if use.frame is entry.frame and subscripts_of(use.node)[1].role == "left"
        )
        fills = {piece: store for store in stores if (piece := _fill_of(store))}
        pieces = [piece for piece in fills if any(node.place in places for node in piece.descendants())]
        tests = (
            test
            for piece in pieces
            for own in branches_before(fills[piece].at(piece))
            for test in own.parts("condition")
        )
        if (
            not pieces
            or any(map(varies, tests))
            or any(
                code.functions(callee(n)) and "threadIdx" in code.functions(callee(n))[0].node.text
                for p in pieces
                for n in p.descendants()
            )
        ):
            continue
        try:
            own = [change for piece in pieces for change in FillSwap(entry, pieces).changes(piece)]
        except NotIndependent:
            continue
        if any(_lowers_sectors(edit, entry, 1) for edit in code.edits("", own)):
            changes += own
            names.append(tile.name)
    summary = (
        f"In `{kernel.name}`, swap the thread's x and y where it fills {listed(f'`{n}`' for n in names)}"
    )
    for edit in code.edits(f"{summary}.", changes):
        # The stores now run down the tile's columns. A tile with conflicts already is padded by that repair.
        old, new = layouts_in(code, kernel.name), layouts_in(code.edited(edit), kernel.name)
        pads = {
            old[n]: new[n].pads[0] for n in names if n in old and n in new and new[n].pads and not old[n].pads
        }
        if pads and fits(pads):
            padding = (change for layout, pad in pads.items() for change in layout.changes(pad))
            yield from code.edits(f"{summary}, and {described(pads)}.", [*changes, *padding])
        yield edit


def _lowers_sectors(edit: SourceEdit, entry: KernelEntry, share: float = WORTHWHILE) -> bool:
    return any(
        0 < _sectors(new) < share * _sectors(entry)
        for new in entry.code.edited(edit).entries(entry.kernel.name)[:1]
    )


def with_swapped_indices(code: WrittenCode, kernel: str, places: Collection[Place]) -> list[SourceEdit]:
    """`places` are the lines of the scattered accesses."""
    if not (entries := code.entries(kernel)):
        return []
    edits = [*_split_index(entries[0]), *_tile_fills(entries[0], places)]
    with suppress(NotIndependent):
        edits += _whole_kernel(entries)
    return [edit for edit in edits if _lowers_sectors(edit, entries[0])][:MOST_SWAPS]
