"""Buffers between guard bands.

The course packs all activations into one allocation, so memcheck can't see a write that strays from
one into the next. Here each buffer has a band on both sides, filled with a NaN that no arithmetic
produces: a stray write changes it, a stray read spreads it, and an unwritten output still holds it.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

POISON = 0x7FA5A5A5
BAND = 1 << 16  # floats; more than one per token, and a multiple of every alignment


def is_poison(values: Tensor) -> Tensor:
    return values.view(torch.int32) == POISON


class Guarded:
    """Poisoned floats whose address is a multiple of `alignment` bytes, and for 4 or 8, of no more."""

    def __init__(self, shape: Sequence[int], device: str | torch.device, alignment: int = 16) -> None:
        start, size = BAND + alignment % 16 // 4, math.prod(shape)
        memory = torch.full((start + size + BAND,), POISON, dtype=torch.int32, device=device).view(
            torch.float32
        )
        self.before, self.after = memory[:start], memory[start + size :]
        self.values = memory[start : start + size].view(*shape)

    @classmethod
    def holding(cls, values: Tensor, alignment: int = 16) -> "Guarded":
        buffer = cls(values.shape, values.device, alignment)
        buffer.values.copy_(values)
        return buffer

    def data_ptr(self) -> int:
        return self.values.data_ptr()

    def poison(self) -> None:
        self.values.view(torch.int32).fill_(POISON)

    def strays(self) -> tuple[int, int]:
        """How many floats were overwritten before the start, and past the end."""
        return int((~is_poison(self.before)).sum()), int((~is_poison(self.after)).sum())
