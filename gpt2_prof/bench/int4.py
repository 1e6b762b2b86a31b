"""Weights as int4 codes with an FP16 scale per group along K, as prototypes/matmul_int4.cuh reads them."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Quantized:
    levels: Tensor  # (N, groups, group size), from -8 to 7
    scales: Tensor  # (N, groups), FP16

    @classmethod
    def of(cls, weight: Tensor, group_size: int) -> "Quantized":
        """Round to nearest, uncalibrated. A group's largest weight gets level -8, so all 16 are of use."""
        groups = weight.reshape(len(weight), -1, group_size)
        largest = groups.gather(2, groups.abs().argmax(2, keepdim=True))
        scales = (largest / -8).half()
        levels = (groups / scales).nan_to_num(0, 0, 0).round().clamp(-8, 7)
        return cls(levels.to(torch.int8), scales.squeeze(2))

    @property
    def codes(self) -> Tensor:
        """(N, K / 2) bytes, with the even k in the low four bits."""
        nibbles = (self.levels.flatten(1) + 8).to(torch.uint8)
        return nibbles[:, 0::2] | nibbles[:, 1::2] << 4

    @property
    def weight(self) -> Tensor:
        """(N, K) in FP16: what the kernel multiplies by."""
        return (self.levels.float() * self.scales.float().unsqueeze(2)).half().flatten(1)
