"""Buffers between guard bands.

The course packs all activations into one allocation, so memcheck can't see a write that strays from
one into the next. Here each buffer has a band on both sides, filled with a NaN that no arithmetic
produces: a stray write changes it, a stray read spreads it, and an unwritten output still holds it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.types import Device

POISON = 0x7FA5A5A5
BAND = 1 << 16  # floats; more than one per token, and a multiple of every alignment


def is_poison(values: Tensor) -> Tensor:
    return values.view(torch.int32) == POISON


class Guarded:
    """A poisoned buffer whose address is a multiple of `alignment` bytes, but not of 16 if that is 4 or 8."""

    def __init__(
        self, shape: Sequence[int], device: Device, alignment: int = 16, dtype: torch.dtype = torch.float32
    ) -> None:
        start, count = BAND + alignment % 16 // 4, math.prod(shape)
        end = start + math.ceil(count * dtype.itemsize / 4)
        memory = torch.full((end + BAND,), POISON, dtype=torch.int32, device=device)
        self.before, self.after = memory[:start], memory[end:]
        self.values = memory[start:end].view(dtype)[:count].view(*shape)

    @classmethod
    def holding(cls, values: Tensor, alignment: int = 16) -> "Guarded":
        buffer = cls(values.shape, values.device, alignment, values.dtype)
        buffer.values.copy_(values)
        return buffer

    def data_ptr(self) -> int:
        return self.values.data_ptr()

    def poison(self) -> None:
        if self.values.dtype == torch.float32:
            self.values.view(torch.int32).fill_(POISON)
        else:
            self.values.fill_(math.nan)

    def restore_bands(self) -> None:
        self.before.fill_(POISON)
        self.after.fill_(POISON)

    def is_touched(self) -> Tensor:
        """Whether a band was written, as a value on the device, so that one wait serves several buffers."""
        return (torch.cat([self.before, self.after]) != POISON).any()

    def strays(self) -> tuple[int, int]:
        """Count the floats that were overwritten before the start, and past the end."""
        return int((~is_poison(self.before)).sum()), int((~is_poison(self.after)).sum())


class WeightBuffers:
    """Gives equal weights the same buffer each time, and other weights never.

    So it is in the model, and right code may keep a converted copy of the weights at each address.
    """

    def __init__(self) -> None:
        self.by_shape: dict[torch.Size, list[Guarded]] = defaultdict(list)

    def holding(self, values: Tensor) -> Guarded:
        if not values.is_floating_point():  # tokens
            return Guarded.holding(values)
        alike = self.by_shape[values.shape]
        if not (found := next((buffer for buffer in alike if torch.equal(buffer.values, values)), None)):
            alike.append(found := Guarded.holding(values))
        return found
