"""How far an output is from the float64 reference, and how far it may be."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpt2_prof.core.precision import Limits

CHUNK_ELEMENTS = 1 << 24  # keeps the float64 temporaries small beside 4096 x 50304 logits


@dataclass(frozen=True)
class Errors:
    """A value that is not finite counts as an infinite error, so it passes no limit."""

    max_error: float
    rmse: float
    relative: float

    def within_course_limits(self, limits: Limits) -> bool:
        return self.max_error <= limits.max_error and self.rmse <= limits.rmse

    def within(self, limits: Limits) -> bool:
        return self.within_course_limits(limits) and self.relative <= limits.relative


def as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, tensor.shape[-1])


def measure_errors(output: Tensor, expected: Tensor) -> Errors:
    """Rows run along the last dimension."""
    if output.shape != expected.shape:
        raise ValueError(f"comparing {output.shape} with {expected.shape}")
    largest = squares = relative = 0.0
    step = max(1, CHUNK_ELEMENTS // output.shape[-1])
    for got, want in zip(
        torch.split(as_rows(output), step), torch.split(as_rows(expected), step), strict=True
    ):
        distance = (got.double() - want).abs().nan_to_num(torch.inf, torch.inf)
        error = distance / want.abs().clamp_min(1)  # the smaller of absolute and relative
        largest = max(largest, error.max().item())
        squares += error.square().sum().item()
        by_row = distance.norm(dim=1) / want.norm(dim=1).clamp_min(1e-30)
        relative = max(relative, by_row.nan_to_num(torch.inf, torch.inf).max().item())
    return Errors(largest, (squares / output.numel()) ** 0.5, relative)
