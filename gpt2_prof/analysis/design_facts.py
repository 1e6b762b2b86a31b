"""A kernel's design as typed facts. What the source and the run don't establish is None or empty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from gpt2_prof.core import Shape
from gpt2_prof.core.places import Place


class KernelRole(Enum):
    PRODUCT = auto()  # a matmul, or one of attention's two products
    ATTENTION = auto()  # the softmax together with a product
    SOFTMAX = auto()
    LAYERNORM = auto()
    OTHER = auto()


class Combining(Enum):
    """How threads combine their partial results."""

    SHUFFLES = auto()
    PARTIALS = auto()  # each warp leaves its result in shared memory
    TREE = auto()  # in shared memory
    ATOMICS = auto()


class TileSize(NamedTuple):
    rows: int
    cols: int

    @property
    def area(self) -> int:
        return self.rows * self.cols

    def __str__(self) -> str:
        return f"{self.rows}×{self.cols}"


class OutputTile(NamedTuple):
    """What one block writes."""

    size: TileSize
    place: Place | None = None  # of the store
    whole_rows: bool = False
    of_thread: TileSize | None = None  # the rows and columns that a thread writes, adjacent or not
    of_warp: TileSize | None = None
    writers: Sequence[Sequence[int]] = ()  # the thread that writes each output, by row and column


class SharedRegion(NamedTuple):
    name: str
    place: Place
    extents: tuple[int, ...]  # as declared; none in dynamic shared memory
    source: str = ""  # the global array that is copied into it, as the kernel names it
    padding: int = 0  # unused values after each row
    swizzle: Place | None = None  # a line whose index into it goes through an XOR
    filled_at: Place | None = None


class RegisterSums(NamedTuple):
    size: TileSize
    place: Place | None = None


class InnerStep(NamedTuple):
    """One trip of the loop that stages the operands in shared memory."""

    depth: int  # values of the inner dimension; in attention, keys
    place: Place | None = None
    stages: int = 1  # steps that shared memory holds at once


class TensorFragment(NamedTuple):
    instruction: str  # WMMA, mma.sync or wgmma
    shape: tuple[int, ...]  # M, N and K; none if the code has several
    precision: str  # such as TF32; empty if the code has several
    place: Place
    from_global: bool = False  # both operands are loaded straight from global memory
    loaded_at: Place | None = None


class LibraryCall(NamedTuple):
    library: str  # cuBLAS or CUTLASS
    name: str  # such as cublasSgemm; empty if the source doesn't settle it
    place: Place | None
    precision: str = ""  # of the kernel that ran
    adds_bias: bool = False  # in its epilogue


class WarpAccess(NamedTuple):
    """The first request that one warp makes for a load or a store in the source."""

    array: str
    place: Place
    is_shared: bool
    is_store: bool
    width: int  # bytes for each lane
    addresses: tuple[int, ...]  # of the active lanes, in bytes from the start of the buffer
    loops: int = 0  # that it lies in
    buffer: str = ""  # the op's own name for a global array, which is the same in every variant


@dataclass(frozen=True)
class KernelDesign:
    """Places name the staged files; `TeamSource.own` gives the team's path."""

    kernel: str
    place: Place | None = None  # of its definition
    role: KernelRole = KernelRole.OTHER
    threads: int | None = None
    blocks: int | None = None  # only with a run
    block: tuple[int, ...] = ()  # its sides, without trailing ones
    grid: tuple[int, ...] = ()  # likewise, and only with a run
    shape: Shape | None = None  # of the example call, if no run measured it and it is no decode step
    launched_at: Place | None = None
    per_head: bool = False  # it is launched once for each head of each sequence
    shared_bytes: int | None = None
    output: OutputTile | None = None
    sums: RegisterSums | None = None
    tiles: Sequence[SharedRegion] = ()
    step: InnerStep | None = None
    rows_per_block: float | None = None  # the rows of its output over its blocks; in attention, queries
    is_persistent: bool = False  # one block on each SM takes tiles in turn
    multiplies_at: Place | None = None
    exponential: Place | None = None
    splits: int | None = None  # the blocks that share one tile's inner dimension
    fragment: TensorFragment | None = None
    async_copy: Place | None = None
    uses_tma: bool = False
    vector_load: Place | None = None  # of 16 bytes from global memory
    combining: Mapping[Combining, Place] = field(default_factory=dict)
    library: LibraryCall | None = None
    constants: Mapping[str, Place] = field(default_factory=dict)  # the `__constant__` arrays that it reads
    restricted: Sequence[str] = ()  # its `__restrict__` parameters
    fused: Sequence[str] = ()  # the parts of the pass whose work it does, if several
    keeps_scores: bool = False  # it does both of attention's products, and stores no score in global memory
    writes_scores: bool = False  # it computes them and their softmax, and leaves PV to another kernel
    helpers: Sequence[str] = ()  # the team's other kernels that its part launches
    bias_kernel: str = ""  # the helper that adds the bias
    bias_by_one_lane: Place | None = None  # one lane of each warp adds the bias to all the warp's outputs
    accesses: Sequence[WarpAccess] = ()

    @property
    def stages(self) -> int:
        return self.step.stages if self.step else 1
