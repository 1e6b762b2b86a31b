"""One call of an op on data: where its inputs come from, its arguments, and the answer that it must give."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpt2_prof.core.library import Library
from gpt2_prof.core.model import ModelConfig
from gpt2_prof.core.peers import Peer
from gpt2_prof.core.precision import Limits, Precision
from gpt2_prof.core.shapes import Dims, Shape, Size
from gpt2_prof.core.work import Work

if TYPE_CHECKING:
    from torch import Tensor

Buffers = Mapping[str, "Tensor"]
Launcher = Callable[[Library, Buffers, ExitStack], Callable[[], object]]


@dataclass(frozen=True)
class Operands:
    """`verify` gives an op the tensors of the model's first block. `bench` gives it random ones."""

    model: ModelConfig
    size: Size
    device: str
    precision: Precision = "fp32"
    site: str = ""  # which of the op's `products`
    known: Mapping[str, Tensor] | None = None  # by the names in workloads/model.py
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

        if self.known is not None:
            return self.known[name].float().reshape(sizes)
        return torch.randn(sizes, device=self.device).mul_(scale).add_(mean)

    def tokens(self) -> Tensor:
        import torch

        if self.known is not None:
            return self.known["tokens"].int()
        return torch.randint(self.model.vocab, (self.shape.B, self.shape.T), device=self.device).int()


@dataclass(frozen=True)
class Problem:
    """Arguments go by their parameters' names. The verifier supplies `out`, and guards every buffer."""

    expected: Tensor  # in float64; each row along the last dimension is judged by itself
    work: Work
    scalars: Mapping[str, float | None] = field(default_factory=dict)  # None is a null pointer
    inputs: Buffers = field(default_factory=dict)  # activations, which may be misaligned; never changed
    weights: Buffers = field(default_factory=dict)  # 16-byte aligned; never changed
    scratch: Mapping[str, int] = field(default_factory=dict)  # in floats
    overwritten: Buffers = field(default_factory=dict)  # inputs at the start of the scratch of their name
    in_place: Callable[[Buffers], Tensor] | None = None  # finds the output of an op that has no `out`
    mistakes: Mapping[str, Callable[[], Tensor]] = field(default_factory=dict)  # known bugs' outputs
    # The scratch values that the course's model provides, and the warning for a kernel that needs them.
    lenient_scratch: tuple[Mapping[str, float], str] | None = None
    half_limits: Limits | None = None  # set if `out` is FP16
    # A peer and the ways to call it, of which the fastest counts. By default, a copy of as many bytes.
    peer: Callable[[], tuple[Peer, Mapping[str, Callable[[], object]]]] | None = None
    launcher: Launcher | None = None  # makes the call, for a hand-written entry point
