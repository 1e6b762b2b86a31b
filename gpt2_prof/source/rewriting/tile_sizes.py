"""Other values of a constant that sizes a kernel's shared tiles, where the rest of the code follows it.

A value is offered only if the threads would still fill each tile exactly, and the grid would still cover
the output.
"""

import math
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import product

from gpt2_prof.core.containers import closure
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.source.constants import Meaning, mentions_of
from gpt2_prof.source.control import loops_around
from gpt2_prof.source.definitions import variables_of
from gpt2_prof.source.edits import Replacement, SourceEdit
from gpt2_prof.source.lexer import words
from gpt2_prof.source.rewriting.shared_tiles import SharedTile, tiles_of
from gpt2_prof.source.rewriting.threads import (
    ThreadValues,
    Triple,
    block_of,
    is_stored_to,
    resolved,
    sides_of,
    subscripts_of,
)
from gpt2_prof.source.rewriting.written import KernelEntry, TextChange, WrittenCode
from gpt2_prof.source.syntax import bare
from gpt2_prof.source.values import Expression, ingredients

MOST_VALUES, MOST_THREADS = 3, 1024
MOST_BYTES = 40 * 1024  # of the 48 kB for a block, which leaves room for padding
FIXED_SHAPES = re.compile(r"\w+_sync|asm|float4|__pipeline\w+|memcpy_async")  # these assume certain sizes


def _names_behind(parts: Iterable[Expression], code: WrittenCode) -> list[str]:
    named = (part.node.text for part in closure(parts, ingredients) if part.is_name)
    return list(closure(named, lambda name: sorted(words(code.constant(name) or ""))))


def _trips(loop: Expression, values: ThreadValues) -> int | None:
    """Return how often the first thread runs `for (int i = a; i < b; i += c)`."""
    declared = [own for first in loop.node.having("initializer") for own in variables_of(first)]
    test, update = loop.node.child("condition"), loop.node.child("update")
    if len(declared) != 1 or not (declared[0].value and test and update and bare(test).operator == "<"):
        return None
    step = {"++": 1, "+=": values.of(loop.at(update.children[-1]))}.get(update.operator)
    start, end = values.of(loop.at(declared[0].value)), values.of(loop.at(bare(test).children[-1]))
    return math.ceil((end - start) / step) if step and end and start is not None else None


def _fills(tile: SharedTile, block: Triple) -> Iterator[Fraction | None]:
    """Yield, for each store to a tile, the elements that a block stores over those that the tile has."""
    values = ThreadValues(tile.entry, Triple(0, 0, 0), block)
    for use in tile.uses:
        if is_stored_to(use.node):
            indices = subscripts_of(use.node)[0]
            named = {
                part.variable.declaration
                for part in closure(map(use.at, indices), ingredients)
                if part.variable
            }
            loops = (loop for loop in loops_around(use) if loop.node.child("initializer") in named)
            trips = [_trips(loop, values) for loop in loops]
            stores = math.prod(block) * math.prod(count or 0 for count in trips)
            yield Fraction(stores, tile.elements) if stores and tile.elements else None


def _grid_follows(entry: KernelEntry, name: str, block_changes: bool) -> bool:
    """Whether each side of the grid depends on the constant just where the blocks' origins do."""
    products = [part for part in entry.reached if part.node.operator == "*" and len(part.node.children) == 3]
    for axis, side in zip("xyz", sides_of(entry.configuration[0]), strict=False):
        index = f"blockIdx.{axis}"
        scaled = (
            own for own in products if any(resolved(f).node.text == index for f in own.parts("left", "right"))
        )
        origins = _names_behind(scaled, entry.code)
        moves_origin = name in origins or ("blockDim" in origins and block_changes)
        moves_grid = name in _names_behind([side], entry.code)
        if moves_grid != moves_origin or (moves_grid and not block_changes):
            return False
    return bool(sides_of(entry.configuration[0]))


def _is_filled_alike(old: Fraction | None, new: Fraction | None) -> bool:
    """A padded tile has a few more elements than are stored."""
    return bool(old and new and (old == new or (max(old, new) < 1 and 0.75 < old / new < 1.25)))


def _sizes_follow(old: KernelEntry, new: KernelEntry, name: str) -> bool:
    before, after, written = block_of(old), block_of(new), words(old.kernel.node.text)
    if not (before and after) or len(old.configuration) > 2:  # a launch may size dynamic shared memory
        return False
    if old.code.constant(name) in written or any(map(FIXED_SHAPES.fullmatch, written)):
        return False
    threads, stays_square = math.prod(after), (before.x == before.y) == (after.x == after.y)
    if threads % WARP or not 2 * WARP <= threads <= MOST_THREADS or not stays_square:
        return False
    tiles = list(zip(tiles_of(old), tiles_of(new), strict=True))
    fills = [(list(_fills(was, before)), list(_fills(now, after))) for was, now in tiles]
    is_filled = all(was and all(map(_is_filled_alike, was, now)) for was, now in fills)
    has_room = sum(now.bytes for _, now in tiles) <= MOST_BYTES
    return is_filled and has_room and _grid_follows(old, name, before != after)


def _users(name: str, code: WrittenCode) -> Iterator[KernelEntry]:
    """Yield each launch whose kernel or size depends on a constant."""
    for kernel in code.kernel_names:
        for entry in code.entries(kernel):
            if name in _names_behind([*entry.reached, *entry.configuration], code):
                yield entry


def with_other_tile_sizes(code: WrittenCode, kernel: str) -> list[SourceEdit]:
    """Return edits that double or halve one constant."""
    tiles = [tile for entry in code.entries(kernel)[:1] for tile in tiles_of(entry)]
    extents = [Expression(extent, tile.frame) for tile in tiles for extent in tile.extents]
    edits = []
    for scale, name in product((2, 0.5), _names_behind(extents, code)):
        mentions = (
            own for file, text in code.texts.items() if name in text for own in mentions_of(name, file, text)
        )
        definitions = [mention for mention in mentions if mention.meaning is Meaning.SETTABLE]
        if (old := code.constant(name)) not in ("8", "16", "32", "64", "128") or (
            new := int(int(old) * scale)
        ) < 8:
            continue
        changes = (TextChange(own.file, Replacement(own.start, own.end, str(new))) for own in definitions)
        for edit in code.edits(f"Set `{name}` to {new} in place of {old}.", changes):
            users = list(_users(name, code)), list(_users(name, code.edited(edit)))
            if users[0] and all(_sizes_follow(*pair, name) for pair in zip(*users, strict=True)):
                edits.append(edit)
    return edits[:MOST_VALUES]
