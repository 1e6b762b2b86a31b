"""Calls a team's op with the model's sizes, for its launches and what their blocks do."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from gpt2_prof.core import MODEL, ModelConfig, Shape
from gpt2_prof.ops import OPS, STANDALONE_OPS, local_attention, replaced_by
from gpt2_prof.ops.op import Op
from gpt2_prof.source.queries import Code
from gpt2_prof.source.running.runs import launches_of, trace_block
from gpt2_prof.source.running.trace import KernelLaunch, RunTrace
from gpt2_prof.source.running.values import Allocation, Dim3, Pointer, Space

CACHE = "g_kv_cache"
_trace_block = lru_cache(maxsize=64)(trace_block)


def code_for(code: Code, op_name: str = "") -> Code:
    """Return the files that the model includes, or for an op that stands beside it, those of its header."""
    return code.included_from(OPS[op_name].header if op_name in STANDALONE_OPS else MODEL)


class OutputMatrix(NamedTuple):
    """What a kernel writes in one call of its op. In attention, the rows of all heads count."""

    rows: int
    cols: int
    strides: tuple[int, ...]  # how far apart its rows may lie
    depth: int = 0  # of the product
    heads: int = 1


@dataclass(frozen=True)
class SizedCall:
    code: Code
    op_name: str
    shape: Shape
    model: ModelConfig
    site: str = "fc"  # of a matmul
    position: int | None = None  # with the KV cache on: of the new token, or 0 for the prompt

    @property
    def op(self) -> Op:
        return OPS[self.op_name]

    @property
    def head_size(self) -> int:
        return self.model.channels // self.model.heads

    @property
    def launches(self) -> list[KernelLaunch]:
        return _launches(self)

    def run(self) -> list[KernelLaunch]:
        shape, channels = self.shape, self.model.channels
        outputs, inputs = self.model.matmuls[self.site] if self.op.products else (channels, channels)
        sizes = {"B": shape.B, "T": shape.T, "C": inputs, "OC": outputs, "NH": self.model.heads}
        sizes |= {"HS": self.head_size, "N": shape.tokens * channels * (4 if self.op.name == "gelu" else 1)}
        arguments = [
            Pointer(Allocation(name, Space.GLOBAL), name) if "*" in kind else sizes.get(name, 1)
            for name, kind in self.op.types.items()
        ]
        if self.op.products and self.site == "logits":
            arguments[list(self.op.types).index("bias")] = 0
        variables = {
            "g_enable_kv_cache": int(self.position is not None),
            "g_is_prefill": int(not self.position),
            "g_current_pos": self.position or 0,
            "g_layer_idx": 0,
            CACHE: Pointer(Allocation(CACHE, Space.GLOBAL), CACHE) if self.position else 0,
        }
        return launches_of(self.code.expanded, self.op.function, arguments, variables)

    def output_of(self, part: str) -> OutputMatrix | None:
        shape, channels, size = self.shape, self.model.channels, self.head_size
        heads = shape.B * self.model.heads
        sites = [
            step for step in (replaced_by(part) if "+" in part else (part,)) if step in self.model.matmuls
        ]
        if len(sites) == 1:
            outputs, inputs = self.model.matmuls[sites[0]]
            return OutputMatrix(shape.tokens, outputs, (outputs,), inputs)
        if part in ("qk", "softmax"):
            return OutputMatrix(heads * shape.T, shape.T, (shape.T,), size, heads)
        if part in ("pv", "attention", local_attention.NAME):
            return OutputMatrix(heads * shape.T, size, (size, channels), shape.T, heads)
        return OutputMatrix(shape.tokens, channels, (channels,)) if part == "layernorm" else None

    def trace(self, launch: KernelLaunch, block: int = 0) -> RunTrace | None:
        """Return what the block of this number does."""
        x, y, _ = launch.grid
        return _trace_block(self.code.expanded, launch, Dim3(block % x, block // x % y, block // (x * y)))

    def traces(self, launch: KernelLaunch, is_causal: bool) -> Iterator[RunTrace]:
        """Yield the traces of the grid's corners. Under a causal mask the last block comes first.

        They end at a block that can't be traced.
        """
        (x, y, _), last = launch.grid, math.prod(launch.grid) - 1
        for block in dict.fromkeys((last, x * (y - 1), x - 1, 0) if is_causal else (0,)):
            if not (trace := self.trace(launch, block)):
                return
            yield trace


_launches = lru_cache(maxsize=256)(SizedCall.run)
