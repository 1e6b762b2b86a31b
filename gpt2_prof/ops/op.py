"""What defines an op: its C signature, the parts that a profile shows it as, and one call of it on data."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from gpt2_prof.core import Dims, Limits, ModelConfig, Peer, Precision, Shape, Size, Work
from gpt2_prof.core.library import Call, Library
from gpt2_prof.core.mistakes import Cause
from gpt2_prof.source.signatures import defines

if TYPE_CHECKING:
    from torch import Tensor as Tensor
else:
    Tensor = Any  # the analysis reads the ops too, and must not import torch

Buffers = Mapping[str, Tensor]
# What each known bug would output, in each of its forms.
Mistakes = Mapping[Cause, Callable[[], Tensor | Iterator[Tensor]]]
Launcher = Callable[[Library, Buffers, ExitStack], Call]


@lru_cache(maxsize=4)
def _drawn(sizes: tuple[int, ...]) -> Tensor:
    import torch

    return torch.randn(sizes, generator=torch.Generator().manual_seed(0))


def seeded_normal(*sizes: int) -> Tensor:
    """Return normal random values, drawn on the CPU so that every GPU gets the same ones."""
    return _drawn(sizes).clone()


@dataclass(frozen=True)
class Operands:
    """The data for one call of an op.

    `verify` gives an op the tensors of the model's first block, and in a scan only its weights. Whatever is
    not known is random, as everything is in `bench`.
    """

    model: ModelConfig
    size: Size
    device: str
    precision: Precision = "fp32"
    site: str = ""  # which of the op's `products`
    known: Mapping[str, Tensor] = field(default_factory=dict)  # by the names in workloads/model.py
    group_size: int | None = None  # of quantized weights

    @property
    def shape(self) -> Shape:
        """A lone matrix product counts as one sequence of M tokens."""
        return self.size if isinstance(self.size, Shape) else Shape(1, self.size.M)

    @property
    def dims(self) -> Dims:
        if isinstance(self.size, Dims):
            return self.size
        return Dims(self.size.tokens, *self.model.matmuls[self.site])

    def tensor(self, name: str, *sizes: int, scale: float = 1, mean: float = 0) -> Tensor:
        """The model's tensor of that name in float32, or else normal random values."""
        import torch

        if name in self.known:
            return self.known[name].float().reshape(sizes)
        return torch.randn(sizes, device=self.device).mul_(scale).add_(mean)

    def tokens(self) -> Tensor:
        import torch

        if "tokens" in self.known:
            return self.known["tokens"].int()
        return torch.randint(self.model.vocab, (self.shape.B, self.shape.T), device=self.device).int()


@dataclass(frozen=True)
class OpCase:
    """One call of an op, and its right answer.

    Arguments go by their parameters' names. The verifier supplies `out`, and guards every buffer.
    """

    expected: Tensor  # in float64; each row along the last dimension is judged by itself
    work: Work
    scalars: Mapping[str, float | None] = field(default_factory=dict)  # None is a null pointer
    inputs: Buffers = field(default_factory=dict)  # activations, which may be misaligned; never changed
    weights: Buffers = field(default_factory=dict)  # 16-byte aligned; never changed
    scratch: Mapping[str, int] = field(default_factory=dict)  # in floats
    overwritten: Buffers = field(default_factory=dict)  # inputs at the start of the scratch of their name
    in_place: Callable[[Buffers], Tensor] | None = None  # finds the output of an op that has no `out`
    mistakes: Mistakes = field(default_factory=dict)
    # The scratch values that the course's model provides, and the warning for a kernel that needs them.
    lenient_scratch: tuple[Mapping[str, float], str] | None = None
    # The error that the course allows each value, if it has such a limit, and the likely cause of a miss.
    strict_limit: tuple[Tensor, Cause] | None = None
    # For a buffer, the likely cause of a write of so many floats past its end, or nothing.
    overruns: Mapping[str, Callable[[int], Cause]] = field(default_factory=dict)
    half_limits: Limits | None = None  # set if `out` is FP16
    # A peer and the ways to call it, of which the fastest counts. By default, a copy of as many bytes.
    peer: Callable[[], tuple[Peer, Mapping[str, Call]]] | None = None
    launcher: Launcher | None = None  # makes the call, for a hand-written entry point


@dataclass(frozen=True)
class HardInput:
    """Data that shows a mistake which the first block's activations hide. The course's limits don't apply."""

    name: str  # the `site` of its checks
    tensors: Callable[[Operands], Buffers] = lambda _: {}  # in place of the model's own, by name
    cause: Cause = ""  # what it means to be wrong on this, yet right on the op's earlier inputs
    limit: float = 0  # on a row's relative error, if the usual one is too tight
    possible: bool = True  # if the model can never produce it, a wrong result is only a warning
    also_long: bool = False  # it is tried at the longest sequence as well as at the first shape
    layer: int = 0  # whose weights and activations the op gets
    explains_small_errors: bool = False  # otherwise they may be a loss of precision, and get no cause
    product: str = ""  # the call site, for an op that has several


LAST_BLOCK = HardInput("the last block", layer=-1)


class Group(StrEnum):
    """Parts that an optimization usually changes together. The charts have one shade for each."""

    MATMULS = "matmuls"
    ATTENTION_PRODUCTS = "attention products"
    ATTENTION = "attention"  # one whose kernels can't be told apart
    SOFTMAX = "softmax"
    LAYERNORM = "layernorm"
    ELEMENTWISE = "elementwise ops"
    OTHER = "other work"


@dataclass(frozen=True)
class Part:
    """A row of the report's tables: an op, one of its call sites, or some of its kernels."""

    name: str
    group: Group
    work: Callable[[Shape, ModelConfig], Work | None] = lambda *_: None  # of one call
    calls: Callable[[ModelConfig], int] = lambda model: model.layers  # in one pass
    is_product: bool = False  # a matrix product, which may use tensor cores
    label: str = ""  # in a table or chart; by default, the name
    noun: str = ""  # in a sentence; by default, the label
    short_label: str = ""  # where the group is clear; by default, the label
    header: str = ""  # the file with its kernels; by default, its op's


@dataclass(frozen=True)
class Op:
    name: str
    parameters: str  # in C, without qualifiers. Empty if its shim has a hand-written entry point.
    make_case: Callable[[Operands], OpCase]
    parts: tuple[Part, ...] = ()
    optional: bool = False  # it is built, verified and timed only where a variant defines it
    replaces: tuple[str, ...] = ()  # for a fused op, the parts whose work it does
    function_name: str = ""  # the team's function; by default NAME_forward
    shim: str = "model"  # `verify` and `run` use the model's shim. The others serve `bench` alone.
    # For a matrix product, which `bench` also takes as MxNxK: its sizes in a pass, by call site.
    products: Callable[[Shape, ModelConfig], Mapping[str, Dims]] | None = None
    bench_sizes: tuple[Size, ...] = (Shape(4, 64), Shape(4, 1024))  # the default for --shape
    range_dims: str = ""  # M, N and K as C expressions, if they belong in its NVTX range's name
    # The outputs that a kernel may write with TMA, which initcheck can't see, and their sizes in floats.
    cleared: Mapping[str, str] = field(default_factory=dict)
    # Smaller values for the parameters that only set how long its sums are. They spare racecheck's time.
    shorter_sums: Mapping[str, int] = field(default_factory=dict)
    # For an op that stands beside the model: the sites and shapes to verify, in place of the run's shapes.
    own_cases: Callable[[ModelConfig], list[tuple[str, Shape]]] | None = None
    more_shapes: tuple[Shape, ...] = ()  # verified besides the run's
    hard_inputs: tuple[HardInput, ...] = ()  # tried in this order, until one fails
    # From a scan's operands and its seed, what the op gets in place of random activations.
    scan_tensors: Callable[[Operands, int], Buffers] = lambda *_: {}

    @property
    def function(self) -> str:
        return self.function_name or f"{self.name}_forward"

    @property
    def header(self) -> str:
        return f"kernels/{self.name.replace('-', '_')}.cuh"

    @property
    def symbol(self) -> str:
        """Its entry point in the shim."""
        return f"gpt2prof_{self.name.replace('-', '_')}"

    @property
    def types(self) -> dict[str, str]:
        """Each parameter's C type, by name and in order."""
        return {name: kind for kind, name in map(str.split, filter(None, self.parameters.split(",")))}

    @property
    def multiplies(self) -> bool:
        """Whether it has a matrix product. Only such an op may round to TF32."""
        return self.products is not None or any(part.is_product for part in self.parts)

    def sites(self, shape: Shape, model: ModelConfig) -> list[str]:
        """The calls of a pass that differ in size."""
        return list(self.products(shape, model)) if self.products else [self.name]

    def is_defined_in(self, source: str) -> bool:
        """Whether a header has this function with parameters of these types, whatever their qualifiers."""
        return defines(source, self.function, self.types.values())
