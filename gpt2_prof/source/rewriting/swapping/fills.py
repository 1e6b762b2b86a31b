"""Swapping a square block's x and y within the statements that fill a shared tile."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.source.definitions import Variable
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.rewriting.padding import described, fits, layouts_in
from gpt2_prof.source.rewriting.shared_tiles import SharedTile, tiles_of
from gpt2_prof.source.rewriting.statements import changed_in, in_block
from gpt2_prof.source.rewriting.swapping.axes import OTHER_AXIS, other_axes
from gpt2_prof.source.rewriting.swapping.sectors import share_left
from gpt2_prof.source.rewriting.swapping.work import NotIndependent, keeps_nothing
from gpt2_prof.source.rewriting.threads import block_of, conditions_on, is_stored_to, varies
from gpt2_prof.source.rewriting.written import KernelEntry, TextChange, callee, names_in, replacing, uses_of
from gpt2_prof.source.syntax import Syntax
from gpt2_prof.source.values import Expression

TWINS = {f"threadIdx.{axis}": f"threadIdx.{other}" for axis, other in OTHER_AXIS.items()}


class FillSwap:
    """The changes that make each thread do in some statements what its mirror image did."""

    def __init__(self, entry: KernelEntry, pieces: Collection[Syntax]) -> None:
        self.entry, self.kernel, self.pieces = entry, entry.kernel, pieces
        self.targets = [name for target in changed_in(self.kernel.node) for name in names_in(target)[:1]]

    def changes(self, node: Syntax) -> list[TextChange]:
        found = other_axes(node, ["threadIdx"])
        for name in (Expression(own, self.entry.frame) for own in names_in(node) if own.role != "declarator"):
            variable = name.variable
            if variable and not self._is_inside(variable.declaration) and self._is_per_thread(name):
                found += self._from_outside(name.node, variable)
        return found

    def _is_inside(self, node: Syntax) -> bool:
        return any(outer in self.pieces for outer in (node, *node.ancestors()))

    def _changes_of(self, name: Syntax) -> list[Syntax]:
        """Return the assignments to the variable that a name means, unlike those through it."""
        own = (
            target for target in self.targets if self.kernel.variable(target) is self.kernel.variable(name)
        )
        return [
            target.parent for target in own if target.parent and target.parent.kind != "subscript_expression"
        ]

    def _is_per_thread(self, name: Expression) -> bool:
        """A pointer that each thread advances by its own index comes to differ too."""
        return varies(name) or any(varies(name.at(change)) for change in self._changes_of(name.node))

    def _visible(self, at: Syntax) -> dict[str, Variable]:
        declared = (
            self.kernel.variable(name) for name in names_in(self.kernel.node) if name.role == "declarator"
        )
        return {variable.name: variable for variable in declared if variable and variable.is_visible_at(at)}

    def _from_outside(self, name: Syntax, variable: Variable) -> list[TextChange]:
        """Name the variable's twin, such as `ty` for `tx`; or swap where it is declared; or write it out."""
        value, visible = variable.value, self._visible(name)
        if not value or self._changes_of(name) or value.kind == "initializer_list":
            raise NotIndependent
        if any(inner.text == variable.name for inner in names_in(value)):
            raise NotIndependent
        if wanted := TWINS.get(value.text):
            twins = (own for own in visible.values() if own.value and own.value.text == wanted)
            steady = (own.name for own in twins if all(target.text != own.name for target in self.targets))
            return [replacing(name, next(steady, wanted))]
        if all(map(self._is_inside, uses_of(variable, self.kernel))):
            return self.changes(value)
        for inner in names_in(value):
            known = self.kernel.variable(inner)
            may_differ = known and known.declaration.role != "initializer" and self._changes_of(inner)
            if may_differ or known is not visible.get(inner.text):
                raise NotIndependent
        text, user = self.entry.code.text(value, self.changes(value)), name.parent or name
        is_bare = value.operator in ("+", "*") and user.operator in ("+", "<", ">=")
        return [replacing(name, text if is_bare else f"({text})")]


def _piece_around(store: Expression) -> Syntax:
    """Return the widest statement around a store to a tile that uses no other tile and keeps nothing."""

    def only_fills(node: Syntax) -> bool:
        named = (store.at(name) for name in names_in(node))
        shared = (own.node for own in named if own.variable and "__shared__" in own.variable.words)
        return all(name.text == store.node.text and is_stored_to(name) for name in shared)

    around = (store.at(outer) for outer in store.node.ancestors() if in_block(outer) and only_fills(outer))
    pieces = list(filter(keeps_nothing, around))
    if not pieces or any(map(varies, conditions_on(pieces[-1]))):
        raise NotIndependent
    return pieces[-1].node


def _swapped_fill(tile: SharedTile, places: Collection[Place]) -> list[TextChange]:
    """All stores to the tile are swapped, and a barrier must stand between them and any read."""
    entry = tile.entry
    steps = [part for part in entry.reached if part in tile.uses or callee(part.node) == "__syncthreads"]
    for step, following in pairwise(steps):
        if is_stored_to(step.node) and following.is_name and not is_stored_to(following.node):
            raise NotIndependent
    stores = [use for use in tile.uses if is_stored_to(use.node)]
    pieces = set(map(_piece_around, stores))
    is_at_fault = any(node.place in places for piece in pieces for node in piece.descendants())
    if not is_at_fault or any(store.frame is not entry.frame for store in stores):
        raise NotIndependent
    return [change for piece in pieces for change in FillSwap(entry, pieces).changes(piece)]


def with_fills_swapped(entries: Sequence[KernelEntry], places: Collection[Place]) -> Iterator[SourceEdit]:
    """The stores then run down the tile's columns, so the first edit pads it too."""
    entry, code, kernel = entries[0], entries[0].code, entries[0].kernel.name
    if "threadIdx" in entry.hidden_words or not all(own and own.x == own.y for own in map(block_of, entries)):
        return
    swaps = {}
    for tile in tiles_of(entry):
        try:
            own = _swapped_fill(tile, places)
        except NotIndependent:
            continue
        if any(share_left(edit, entry) < 1 for edit in code.edits("", own)):
            swaps[tile.name] = own
    changes = [change for own in swaps.values() for change in own]
    summary = f"In `{kernel}`, swap the thread's x and y where it fills {listed(f'`{n}`' for n in swaps)}"
    for edit in code.edits(f"{summary}.", changes):
        old, new = layouts_in(code, kernel), layouts_in(code.edited(edit), kernel)
        # A tile that has conflicts already is padded by their repair.
        names = (name for name in swaps if name in old and name in new and not old[name].pads)
        pads = {old[name]: pad for name in names for pad in new[name].pads[:1]}
        if pads and fits(pads):
            padding = (change for layout, pad in pads.items() for change in layout.changes(pad))
            yield from code.edits(f"{summary}, and {described(pads)}.", [*changes, *padding])
        yield edit
