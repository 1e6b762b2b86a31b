"""Reads a design from what one block of a kernel does."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gpt2_prof.analysis.design_facts import (
    Combining,
    InnerStep,
    OutputTile,
    RegisterSums,
    SharedRegion,
    TensorFragment,
    TileSize,
    WarpAccess,
)
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.places import Place
from gpt2_prof.source.running.trace import Deed, MemoryAccess, RunTrace
from gpt2_prof.source.running.values import Space, Xored
from gpt2_prof.source.softmax_steps import EXPONENTIALS

Indices = NDArray[np.int64]
MOST_PADDING = 32  # bytes in a row
PRECISIONS = {"tf32": "TF32", "half": "FP16", "__half": "FP16", "__nv_bfloat16": "BF16"}
SHUFFLES = ("__shfl_down_sync", "__shfl_xor_sync", "__shfl_up_sync")


def first_call(trace: RunTrace, *names: str) -> Place | None:
    return next((place for name, place in trace.calls.items() if name in names), None)


def _elements(accesses: Iterable[MemoryAccess]) -> tuple[Indices, Indices]:
    """Return the distinct numbers that these touch, by index, and the thread that first touches each."""
    indices, threads = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for access in accesses:
        within = np.arange(max(1, access.pointer.width // access.pointer.unit))
        indices.append((access.addresses[:, None] // access.pointer.unit + within).ravel())
        threads.append(np.repeat(access.threads, len(within)))
    distinct, first = np.unique(np.concatenate(indices), return_index=True)
    return distinct, np.concatenate(threads)[first]


def _count(accesses: Iterable[MemoryAccess]) -> int:
    by_buffer = grouped(accesses, lambda access: access.pointer.buffer)
    return sum(len(_elements(own)[0]) for own in by_buffer.values())


def _share(owners: Indices) -> TileSize | None:
    """Return how many rows by columns each owner has, adjacent or not, if that is the same for all."""
    areas, sides = np.bincount(owners.ravel()), []
    for lines, count in zip(np.indices(owners.shape), owners.shape, strict=True):
        is_owned = np.zeros((len(areas), count), dtype=bool)
        is_owned[owners, lines] = True
        sides.append(is_owned.sum(axis=1)[areas > 0])
    size = TileSize(int(sides[0][0]), int(sides[1][0]))
    is_even = all((side == side[0]).all() for side in sides) and (areas[areas > 0] == size.area).all()
    return size if is_even else None


def output_stores(trace: RunTrace) -> list[MemoryAccess]:
    """Return the stores to the global array of which the block writes most."""
    by_buffer = grouped(trace.in_space(Space.GLOBAL, is_store=True), lambda access: access.pointer.buffer)
    return max(by_buffer.values(), key=_count, default=[])


def corner(trace: RunTrace, width: int) -> tuple[int, int] | None:
    """Return the row and column of the block's first output."""
    indices, _ = _elements(output_stores(trace))
    return divmod(int(indices[0]), width) if len(indices) else None


def output_tile(trace: RunTrace, width: int, threads: int, is_causal: bool = False) -> OutputTile | None:
    """Return what the block writes, if that is a rectangle in a matrix whose rows are `width` apart.

    With `is_causal` the rows may end at the diagonal, and count as whole ones.
    """
    stores = output_stores(trace)
    indices, writers = _elements(stores)
    if not len(indices):
        return None
    rows, cols = np.divmod(indices, width)
    size = TileSize(int(np.ptp(rows)) + 1, int(np.ptp(cols)) + 1)
    place, by_warp = stores[0].node.place, stores[0].by_warp
    if is_causal and len(indices) == (np.unique(rows) % width + 1).sum() != size.area:
        by_row = grouped(zip(rows.tolist(), writers.tolist(), strict=True), lambda pair: pair[0]).values()
        alone = len(by_row) == threads and all(len(set(pairs)) == 1 for pairs in by_row)
        per_warp = len(by_row) * WARP == threads and all(len({t // WARP for _, t in p}) == 1 for p in by_row)
        row = TileSize(1, width)
        whole = TileSize(size.rows, width)
        return OutputTile(whole, place, True, row if alone else None, row if per_warp else None)
    if size.area != len(indices):
        return None
    owners = writers.reshape(size)
    of_thread, of_warp = None if trace.fragments else _share(owners), _share(owners // WARP)
    if trace.fragments and not by_warp and of_warp != trace.fragments[0].shape[:2]:
        # The sums changed hands in shared memory, so only a lone fragment shows what a warp computes.
        sums = [fragment for fragment in trace.fragments if fragment.use == "accumulator"]
        own = TileSize(*trace.fragments[0].shape[:2])
        is_lone = sum(fragment.count for fragment in sums) == 1 and own.area * threads == size.area * WARP
        return OutputTile(size, place, size.cols == width, None, own if is_lone else None)
    return OutputTile(
        size,
        place,
        size.cols == width,
        of_thread if of_thread and of_thread.area * threads == size.area else None,
        of_warp if of_warp and of_warp.area * math.ceil(threads / WARP) == size.area else None,
        owners.tolist(),
    )


def register_sums(trace: RunTrace, output: OutputTile | None) -> RegisterSums | None:
    """Return the local array that products are added to, if it holds exactly a thread's outputs."""
    size = output and output.of_thread
    fitting = (array for array in +trace.sums if size and math.prod(array.extents) == size.area)
    return next((RegisterSums(size, array.place) for array in fitting if size and size.area > 1), None)


def _first_step(trace: RunTrace) -> list[MemoryAccess]:
    """Return the accesses in the first trip of the loop that stages data and has a barrier."""
    staged = (access for access in trace.in_space(Space.SHARED, is_store=True) if access.source)
    trips = (trip for access in staged for trip in access.trips)
    first = next((trip for trip in trips if Deed.WAITS in trip.loop.deeds), None)
    step = [access for access in trace.accesses if first in access.trips]
    inner = (
        trip for access in step if access.source for trip in access.trips[access.trips.index(first) + 1 :]
    )
    return [] if any(trip.loop.is_cut for trip in inner) else step


def inner_step(trace: RunTrace, sides: tuple[int, int]) -> tuple[InnerStep, int | None] | None:
    """Return the step and how many there are, if it stages one slice of each operand, with these sides."""
    step = _first_step(trace)
    copies = [access for access in step if access.space is Space.SHARED and access.source]
    sources = {copy.source for copy in copies}
    loads = (a for a in step if a.space is Space.GLOBAL and not a.is_store and a.pointer.label in sources)
    slices = grouped(copies, lambda copy: (copy.pointer.label, copy.source)).values()
    staged = _count(copies)
    depth = staged // sum(sides)
    if sorted(map(_count, slices)) != sorted(side * depth for side in sides) or staged != _count(loads):
        return None
    if trace.has_split_barrier or any(own[0].barriers != own[-1].barriers for own in slices):
        return None  # one trip may hold two steps, for two buffers
    loop = next(trip.loop for trip in copies[0].trips if Deed.WAITS in trip.loop.deeds)
    buffers = {copy.pointer.buffer for copy in copies}
    stores = trace.in_space(Space.SHARED, is_store=True)
    alike = [store for store in stores if store.source in sources and store.pointer.buffer in buffers]
    alternates = (
        _count(store for store in alike if any(trip.loop is loop for trip in store.trips)) >= 2 * staged
    )
    # A ring's first trips and the copies before them reach all its stages.
    stages = _count(alike) // staged if alternates else 1
    return InnerStep(depth, loop.place, stages), loop.trips


def _padding(stores: Sequence[MemoryAccess]) -> int:
    indices, _ = _elements(stores)
    gaps = np.diff(indices) - 1
    ends = np.flatnonzero(gaps)
    lengths, widths = np.unique(np.diff([-1, *ends, len(indices) - 1])), np.unique(gaps[ends])
    is_regular = len(lengths) == len(widths) == 1 and widths[0] <= min(
        MOST_PADDING / stores[0].pointer.unit, lengths[0] / 2
    )
    return int(widths[0]) if is_regular else 0


def shared_tiles(trace: RunTrace) -> Iterator[SharedRegion]:
    shared, step = (a for a in trace.accesses if a.space is Space.SHARED), _first_step(trace)
    for name, own in grouped(shared, lambda access: access.pointer.label).items():
        buffer, stores = own[0].pointer.buffer, [access for access in own if access.is_store]
        copies = [store for store in stores if store.source]
        in_step = [access for access in step if access.pointer.label == name and access.is_store]
        yield SharedRegion(
            name,
            buffer.place or own[0].node.place,
            buffer.extents,
            copies[0].source if copies else "",
            _padding(in_step or stores) if copies else 0,
            next((access.node.place for access in copies if isinstance(access.pointer.offset, Xored)), None),
            next((store.node.place for store in copies or stores), None),
        )


def tensor_fragment(trace: RunTrace) -> TensorFragment | None:
    operands = [fragment for fragment in trace.fragments if fragment.use != "accumulator"]
    if not (operands and (place := first_call(trace, "mma_sync"))):
        return None
    shapes, elements = {f.shape for f in operands}, {PRECISIONS.get(f.element, "") for f in operands}
    spaces = {access.space for access in trace.accesses if access.by_warp and not access.is_store}
    shape, precision = shapes.pop() if len(shapes) == 1 else (), elements.pop() if len(elements) == 1 else ""
    return TensorFragment(
        "WMMA", shape, precision, place, spaces == {Space.GLOBAL}, first_call(trace, "load_matrix_sync")
    )


def combining(trace: RunTrace) -> dict[Combining, Place]:
    """A tree is a store to shared memory in a loop, which half as many threads make in each trip."""
    found = {}
    stores = trace.in_space(Space.SHARED, is_store=True)
    if shuffle := first_call(trace, *SHUFFLES):
        found[Combining.SHUFFLES] = shuffle
        for store in stores:
            if len(store.threads) > 1 and (np.diff(store.threads) == WARP).all():
                found.setdefault(Combining.PARTIALS, store.node.place)
    for first, second, *_ in (own for own in grouped(stores, lambda store: store.node).values() if own[1:]):
        if first.trips and not first.source and len(first.threads) == 2 * len(second.threads):
            found.setdefault(Combining.TREE, first.node.place)
    if atomic := first_call(trace, "atomicAdd", "atomicMax"):
        found[Combining.ATOMICS] = atomic
    return found


def vector_load(trace: RunTrace) -> Place | None:
    loads = trace.in_space(Space.GLOBAL, is_store=False)
    return next((load.node.place for load in loads if load.pointer.width == 16 and not load.by_warp), None)


def bias_by_one_lane(trace: RunTrace, threads: int) -> Place | None:
    def is_alone(access: MemoryAccess) -> bool:
        return len(access.threads) * WARP == threads and not (access.threads % WARP).any()

    loads = [load for load in trace.accesses if load.pointer.buffer.name == "bias"]
    stores = (store for store in output_stores(trace) if not store.by_warp)
    return loads[0].node.place if loads and all(map(is_alone, loads)) and any(map(is_alone, stores)) else None


def keeps_scores(trace: RunTrace) -> bool:
    """Whether it takes exponentials of products that it computes, and writes to only one global array."""
    order = [name in EXPONENTIALS for name in trace.calls if name in ("*", "mma_sync", *EXPONENTIALS)]
    written = {store.pointer.buffer for store in trace.in_space(Space.GLOBAL, is_store=True)}
    return any(order) and not order[0] and len(written) == 1


def warp_accesses(trace: RunTrace) -> list[WarpAccess]:
    """Return each load's and store's first request by the first warp, if that makes one."""
    plain = (
        a for a in trace.accesses if not a.by_warp and a.space is not Space.CONSTANT and a.threads[0] < WARP
    )
    return [
        WarpAccess(
            first.pointer.label,
            first.node.place,
            first.space is Space.SHARED,
            first.is_store,
            first.pointer.width,
            tuple(first.addresses[first.threads < WARP].tolist()),
            len(first.trips),
            first.pointer.buffer.name,
        )
        for first, *_ in grouped(plain, lambda access: (access.node, access.is_store)).values()
    ]
