"""Padding the rows of shared tiles, with every stride that names the row's length.

The first warp's addresses are worked out for each pad, so a tile that no pad would help is left as it is.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpt2_prof.core.containers import closure, grouped
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import capital, counted, listed
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.source.lexer import masked
from gpt2_prof.source.rewriting.shared_tiles import MOST_STATIC_BYTES, SharedTile, tiles_of
from gpt2_prof.source.rewriting.threads import FirstWarp, addends, factors, subscripts_of, varies, weight_of
from gpt2_prof.source.rewriting.written import TextChange, WrittenCode, after, before, callee, replacing
from gpt2_prof.source.syntax import Syntax, arguments_of, bare, is_cast
from gpt2_prof.source.values import Expression, ingredients

MOST_PADS = 3
WORD, WIDE = 4, 16  # bytes
ALIGNED = re.compile(r"__align__|alignas|aligned")
COPIES_ONE_PIECE = re.compile(r"__pipeline_memcpy_async|__cvta_generic_to_shared")
ARITHMETIC = ("+", "-", "*", "/", "%")


class UnknownUse(Exception):
    """A tile is used in a way that may rely on the length of its rows."""


@dataclass
class TileAccess:
    use: Expression
    in_row: list[Syntax]  # the addends of its position in the row
    of_row: list[
        Syntax
    ]  # the row's index; in a flat tile, the addends that have the row's length as a factor
    strides: list[Syntax] = field(default_factory=list)  # where it names that length
    is_wide: bool = False  # it may move 16 bytes at once
    is_fragment: bool = False


def _outside_casts(node: Syntax) -> Syntax:
    while outer := node.parent:
        if outer.kind == "argument_list" and outer.parent and is_cast(outer.parent):
            node = outer.parent
        elif outer.kind in ("parenthesized_expression", "cast_expression"):
            node = outer
        else:
            break
    return node


def _call_given(argument: Syntax) -> Syntax | None:
    outer = argument.parent
    return outer.parent if outer and outer.kind == "argument_list" else None


class RowLayout:
    """A tile, read as rows of one length: its last extent, or in a flat tile one of that extent's factors."""

    def __init__(self, tile: SharedTile, length: Syntax) -> None:
        """Raises UnknownUse unless every use of the tile can be given another length."""
        self.tile, self.length, self.is_flat = tile, length, length is not tile.extents[-1]
        self.accesses = [self._access(use) for use in tile.uses]

    def _is_length(self, node: Syntax) -> bool:
        return bare(node).text == bare(self.length).text

    def _access(self, use: Expression) -> TileAccess:
        indices, node = subscripts_of(use.node)
        missing = len(self.tile.extents) - len(indices)
        takes_address = (
            node.parent is not None
            and node.parent.kind == "pointer_expression"
            and node.parent.operator == "&"
        )
        if missing < 0:
            raise UnknownUse
        terms = [] if missing else addends(indices[-1])
        pointer = _outside_casts(node.parent if node.parent and takes_address else node)
        while missing == 1 and pointer.role == "left" and pointer.parent and pointer.parent.operator == "+":
            terms += addends(pointer.parent.children[-1])
            pointer = _outside_casts(pointer.parent)
        access = TileAccess(use, terms, [] if missing > 1 else indices[len(self.tile.extents) - 2 :][:1])
        call = _call_given(pointer)
        if not (missing or takes_address):
            access.is_wide = self.tile.entry.code.is_macro(callee(call))  # such as FLOAT4(tile[i][j])
        elif call and callee(call).endswith("_matrix_sync"):
            access.is_fragment, access.strides = True, [self._fragment_stride(call)]
        elif missing <= 1 and self._moves_one_piece(pointer, terms):
            access.is_wide = not callee(call).startswith("atomic")
        else:
            raise UnknownUse
        if self.is_flat:
            self._split(access)
        elif any(self._is_length(factor) for term in terms for factor in factors(term) if factor is not term):
            raise UnknownUse  # it steps over rows from within one
        return access

    def _fragment_stride(self, call: Syntax) -> Syntax:
        stride = next(iter(arguments_of(call)[2:]), None)
        length = self.tile.constant(self.length)
        if not stride or not (self._is_length(stride) or (length and self.tile.constant(stride) == length)):
            raise UnknownUse
        return stride

    def _moves_one_piece(self, pointer: Syntax, terms: Sequence[Syntax]) -> bool:
        """Whether a pointer into a row is used on the spot, as in `*(float4*)&tile[i][j]`."""
        name, user = callee(_call_given(pointer)), pointer.parent
        if name.startswith("atomic") or COPIES_ONE_PIECE.fullmatch(name):
            return True
        if user and user.kind == "subscript_expression" and pointer.role == "argument":
            first_row = all(
                index.text == "0" for node in pointer.descendants() for index in subscripts_of(node)[0]
            )
            return subscripts_of(pointer)[0][0].text == "0" or not (terms or first_row or self.is_flat)
        return user is not None and user.kind == "pointer_expression" and user.operator == "*"

    def _split(self, access: TileAccess) -> None:
        """Split a flat index into its row and its place in the row. Without a row, it may run over all."""
        lengths = {term: [f for f in factors(term) if self._is_length(f)] for term in access.in_row}
        access.of_row = [term for term, own in lengths.items() if own]
        access.in_row = [term for term, own in lengths.items() if not own]
        access.strides += [own[0] for own in lengths.values() if own]
        parts = closure(map(access.use.at, access.in_row), self._within_row)
        hides_a_row = any(
            part.node.operator == "*" and any(map(self._is_length, factors(part.node))) for part in parts
        )
        is_linear = not (access.of_row or access.is_fragment) and any(
            term.text != "0" for term in access.in_row
        )
        is_unclear = len(access.of_row) > 1 and self.length.kind == "number_literal"
        if hides_a_row or is_linear or is_unclear or any(len(own) > 1 for own in lengths.values()):
            raise UnknownUse

    @staticmethod
    def _within_row(part: Expression) -> list[Expression]:
        return [] if part.node.operator in ("%", "/") else ingredients(part)

    @cached_property
    def _positions(self) -> list[tuple[TileAccess, list[tuple[int, int]] | None]]:
        """Each access, with the row and the place in it for each lane, if they can be worked out."""
        warp, length = FirstWarp(self.tile.entry), self.tile.constant(self.length)

        def positions(access: TileAccess) -> list[tuple[int, int]] | None:
            rows, places = (
                [warp.values(access.use.at(n)) for n in own] for own in (access.of_row, access.in_row)
            )
            if not length or not warp.lanes or None in rows + places:
                return None
            return [
                (
                    sum(values[lane] for values in rows if values) // (length if self.is_flat else 1),
                    sum(values[lane] for values in places if values),
                )
                for lane in range(len(warp.lanes))
            ]

        return [(access, positions(access)) for access in self.accesses]

    def _steps(self, access: TileAccess, positions: Sequence[tuple[int, int]] | None, pad: int) -> int:
        size, length = self.tile.element_bytes, (self.tile.constant(self.length) or WARP) + pad
        if access.is_fragment:  # it moves eight rows of 16 bytes at once, four times
            return 4 * max(Counter(row * length * size // WIDE % 8 for row in range(8)).values())
        if positions is None:  # then any pad is taken to help if the threads are in different rows
            return 2 if length % 16 == 0 and any(varies(access.use.at(row)) for row in access.of_row) else 1
        words = [(row * length + place) * size // WORD for row, place in positions]
        together = WARP * WORD // WIDE if access.is_wide else WARP
        groups = (set(words[first : first + together]) for first in range(0, len(words), together))
        return sum(max(Counter(word % WARP for word in group).values()) for group in groups)

    def wavefronts(self, pad: int, line: Place | None = None) -> int:
        """Estimate the steps that its accesses take, or those on one line."""
        return sum(
            self._steps(access, positions, pad) * weight_of(access.use)
            for access, positions in self._positions
            if line in (None, access.use.node.place)
        )

    @property
    def alignment(self) -> int:
        """The bytes that the tile's start must be a multiple of, or 0 if its elements' own alignment does."""
        return max(
            (2 * WIDE if a.is_fragment else WIDE if a.is_wide else 0 for a in self.accesses), default=0
        )

    @cached_property
    def allowed_pads(self) -> list[int]:
        sizes = (WIDE, 2 * WIDE) if self.alignment else (WORD, 2 * WORD, WIDE, 2 * WIDE)
        return [size // self.tile.element_bytes for size in sizes if size >= self.tile.element_bytes]

    @cached_property
    def pads(self) -> list[int]:
        """The pads that lower its conflicts, in elements, the best first."""
        steps = {pad: self.wavefronts(pad) for pad in (0, *self.allowed_pads)}
        return sorted((pad for pad in steps if steps[pad] < steps[0]), key=steps.__getitem__)

    def added_bytes(self, pad: int) -> int:
        return self.tile.bytes * pad // (self.tile.constant(self.length) or 1)

    def changes(self, pad: int) -> Iterator[TextChange]:
        for node in (self.length, *(stride for access in self.accesses for stride in access.strides)):
            if (total := bare(node)).operator == "+" and re.fullmatch(r"[1-9]\d*", total.children[-1].text):
                yield replacing(total.children[-1], str(int(total.children[-1].text) + pad))
            elif node.operator not in ("", *ARITHMETIC) or node.kind == "conditional_expression":
                yield from (before(node, "("), after(node, f") + {pad}"))
            elif node.parent and node.parent.operator == "*":
                yield from (before(node, "("), after(node, f" + {pad})"))
            else:
                yield after(node, f" + {pad}")
        if self.needs_aligning and self.tile.variable.type:
            yield before(self.tile.variable.type, f"__align__({2 * WIDE}) ")

    @property
    def needs_aligning(self) -> bool:
        declaration = self.tile.variable.declaration
        code = masked(self.tile.entry.code.texts[declaration.place.file])
        start = max(code.rfind(mark, 0, declaration.start) for mark in ";{}")
        return bool(self.alignment) and not ALIGNED.search(code, start, declaration.end)


def row_layout(tile: SharedTile) -> RowLayout | None:
    """Return how a tile lies in rows, or None if it has none, or if any use of it is not understood."""
    function, code = tile.frame.function, tile.entry.code
    if not tile.extents or tile.variable.is_indirect or tile.name in code.hidden_by_macros(function):
        return None
    sides = factors(tile.extents[-1])
    for length in [*(sides[::-1] if len(sides) > 1 else []), *tile.extents[1:][-1:]]:
        try:
            return RowLayout(tile, length)
        except UnknownUse:
            continue
    return None


def layouts_in(code: WrittenCode, kernel: str) -> dict[str, RowLayout]:
    tiles = (tile for entry in code.entries(kernel)[:1] for tile in tiles_of(entry))
    return {tile.name: layout for tile in tiles if (layout := row_layout(tile))}


def fits(pads: Mapping[RowLayout, int]) -> bool:
    declared = sum(tile.bytes for tile in tiles_of(next(iter(pads)).tile.entry))
    return declared + sum(layout.added_bytes(pad) for layout, pad in pads.items()) <= MOST_STATIC_BYTES


def described(pads: Mapping[RowLayout, int]) -> str:
    """Return a clause such as "pad each row of `a` by 1 element"."""
    by_pad = grouped(pads, pads.__getitem__).items()
    rows = (
        f"of {listed(f'`{own.tile.name}`' for own in same)} by {counted(pad, 'element')}"
        for pad, same in by_pad
    )
    strided = [
        *(["each index"] if any(layout.is_flat for layout in pads) else []),
        *(["the fragments' strides"] if any(a.is_fragment for own in pads for a in own.accesses) else []),
    ]
    clauses = [f"pad each row {listed(rows)}"]
    clauses += [f"use the new row length in {listed(strided)}"] if strided else []
    clauses += [f"align the memory to {2 * WIDE} bytes"] if any(own.needs_aligning for own in pads) else []
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))


def paddings(code: WrittenCode, kernel: str, names: Collection[str]) -> list[dict[RowLayout, int]]:
    """Return a few ways to pad those of a kernel's tiles that have one of these names, the best first."""
    layouts = [own for name, own in layouts_in(code, kernel).items() if name in names and own.pads]
    ranks = range(max((len(layout.pads) for layout in layouts), default=0))
    ways = ({own: own.pads[min(rank, len(own.pads) - 1)] for own in layouts} for rank in ranks)
    return list(filter(fits, ways))[:MOST_PADS]


def is_left_as_it_was(line: Place, pads: Mapping[RowLayout, int]) -> bool:
    """Whether these pads spare none of a line's steps, though it uses a tile that they pad."""
    steps = [(layout.wavefronts(0, line), layout.wavefronts(pad, line)) for layout, pad in pads.items()]
    return any(old for old, _ in steps) and all(new >= old for old, new in steps)


def padded(code: WrittenCode, kernel: str, names: Collection[str]) -> list[SourceEdit]:
    edits = []
    for pads in paddings(code, kernel, names):
        changes = (change for layout, pad in pads.items() for change in layout.changes(pad))
        edits += code.edits(f"{capital(described(pads))}.", changes)
    return edits
