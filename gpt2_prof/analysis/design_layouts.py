"""What takes more than one block to see: the order of a grid's tiles, and the layout of the KV cache."""

import math
from dataclasses import replace
from typing import NamedTuple

from gpt2_prof.analysis.design import call_of, measured_launch
from gpt2_prof.analysis.design_calls import CACHE, SizedCall
from gpt2_prof.analysis.design_facts import TileSize
from gpt2_prof.analysis.design_trace import corner
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.places import Place
from gpt2_prof.source.running.trace import MemoryAccess
from gpt2_prof.source.running.values import Pointer


class CacheLayout(NamedTuple):
    stride: int  # values from one position of a head to its next
    writer: str  # the kernel that adds a token
    written_at: Place
    size: int | None  # in bytes


def tiles_down(results: Results, part: PartProfile, tile: TileSize) -> int | None:
    """Return how many consecutive blocks go down a column of tiles before the next column: 1 along a row."""
    call = call_of(results, part)
    if not (call and (launch := measured_launch(call, part)) and (matrix := call.output_of(part.name))):
        return None

    def corner_of(block: int) -> tuple[int, int] | None:
        trace = call.trace(launch, block) if block < math.prod(launch.grid) else None
        return corner(trace, matrix.cols) if trace else None

    inside, outside = 0, 1  # blocks in the first column's run, and beyond it
    while corner_of(outside) == (outside * tile.rows, 0):
        inside, outside = outside, 2 * outside
    while outside - inside > 1:
        middle = (inside + outside) // 2
        inside, outside = (
            (middle, outside) if corner_of(middle) == (middle * tile.rows, 0) else (inside, middle)
        )
    return outside if corner_of(0) == (0, 0) and corner_of(outside) == (0, tile.cols) else None


def _first_cache_store(call: SizedCall) -> tuple[str, MemoryAccess] | None:
    for launch in call.launches:
        for access in trace.accesses if (trace := call.trace(launch)) else ():
            if access.is_store and access.pointer.buffer.name == CACHE:
                return launch.kernel.name, access
    return None


def cache_layout(step: SizedCall) -> CacheLayout | None:
    """Compare where two decode steps in a row put their tokens."""
    now, before = (
        _first_cache_store(step),
        _first_cache_store(replace(step, position=(step.position or 1) - 1)),
    )
    if not (now and before and now[1].node is before[1].node):
        return None
    arguments = (value for launch in replace(step, position=0).launches for value in launch.arguments)
    sizes = (
        value.buffer.size for value in arguments if isinstance(value, Pointer) and value.buffer.name == CACHE
    )
    writer, store = now
    stride = int(store.addresses[0] - before[1].addresses[0]) // store.pointer.unit
    return CacheLayout(stride, writer, store.node.place, next(sizes, None))
