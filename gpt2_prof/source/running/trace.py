"""What running some code records."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpt2_prof.core.places import Place
from gpt2_prof.source.definitions import Function
from gpt2_prof.source.running.values import Allocation, Cell, Dim3, Fragment, Pointer, Space, Value
from gpt2_prof.source.syntax import Syntax


class Deed(Enum):
    """What a loop's body does, which decides whether all its trips must be run."""

    READS = auto()  # or launches
    WRITES_GLOBAL = auto()
    WRITES_SHARED = auto()
    FILLS_TABLE = auto()  # a local array of indices or pointers
    WAITS = auto()


@dataclass(eq=False)
class LoopRun:
    place: Place
    trips: int | None = 0  # None if it was cut short and they could not be counted
    is_cut: bool = False
    deeds: set[Deed] = field(default_factory=set)
    changed: set[Cell] = field(default_factory=set)

    @property
    def may_be_cut(self) -> bool:
        """Whether more trips would only repeat these on other data."""
        if Deed.WRITES_GLOBAL in self.deeds:
            return False
        return Deed.WAITS in self.deeds or self.deeds == {Deed.READS}


class Trip(NamedTuple):
    loop: LoopRun
    number: int


class MemoryAccess(NamedTuple):
    """One execution of a load or a store, by all the threads that take part."""

    node: Syntax
    pointer: Pointer
    threads: NDArray[np.int64]
    addresses: NDArray[np.int64]  # in bytes, for each of those threads
    is_store: bool
    source: str  # of a store: the global array that it copies
    trips: tuple[Trip, ...]  # the outermost first
    barriers: int  # that the block has passed
    by_warp: bool = False  # of a fragment, whose values belong to no one lane

    @property
    def space(self) -> Space:
        return self.pointer.buffer.space


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    kernel: Function
    place: Place
    grid: Dim3
    block: Dim3
    shared_bytes: Value  # dynamic
    template: Mapping[str, Value]
    arguments: Sequence[Value]
    loop: LoopRun | None  # the outermost one around it


@dataclass
class RunTrace:
    launches: list[KernelLaunch] = field(default_factory=list)  # of a loop, only its first trip's
    accesses: list[MemoryAccess] = field(default_factory=list)
    # Where each function that the team does not define is first called, in that order. `*` is a product of
    # two loaded values.
    calls: dict[str, Place] = field(default_factory=dict)
    shared: dict[Syntax, Allocation] = field(default_factory=dict)
    sums: Counter[Allocation] = field(default_factory=Counter)  # the local arrays that products are added to
    fragments: list[Fragment] = field(default_factory=list)  # the operands and sums of `mma_sync`
    has_split_barrier: bool = False  # only some threads reached it, so the accesses may be out of order

    def in_space(self, space: Space, is_store: bool) -> list[MemoryAccess]:
        return [access for access in self.accesses if access.space is space and access.is_store == is_store]
