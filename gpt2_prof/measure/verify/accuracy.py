"""How far an output is from the float64 reference."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gpt2_prof.core import Limits
from gpt2_prof.core.precision import op_limits

NARROW = 64  # fewer values than this can all be small by chance, which would inflate their relative error
CHUNK_ELEMENTS = 1 << 24  # keeps the float64 temporaries small beside 4096 x 50304 logits


@dataclass(frozen=True)
class Errors:
    """An output's errors. A value that is not finite counts as an infinite one, so it passes no limit."""

    max_error: float
    rmse: float
    relative: float  # of the worst row
    by_row: Tensor | None  # None if there are too few values

    def within_course_limits(self, limits: Limits) -> bool:
        return self.max_error <= limits.max_error and self.rmse <= limits.rmse

    def within(self, limits: Limits) -> bool:
        return self.within_course_limits(limits) and self.relative <= limits.relative


def as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, tensor.shape[-1])


def _row_chunks(output: Tensor, expected: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Return the rows of both tensors side by side, a few at a time."""
    step = max(1, CHUNK_ELEMENTS // output.shape[-1])
    return zip(torch.split(as_rows(output), step), torch.split(as_rows(expected), step), strict=True)


def count_strict_misses(output: Tensor, expected: Tensor, allowed: Tensor) -> tuple[int, int]:
    """Count the values that are off by more than `allowed`: beyond FP32's rounding, and within it.

    Among millions of values a few lie so near zero that no FP32 sum meets a relative limit on them. Their
    errors are still tiny beside the rest of their row, whereas TF32's are a hundred times larger.
    """
    distance = (output.double() - expected).abs()
    rounding = op_limits("fp32").relative * expected.square().mean(-1, keepdim=True).sqrt()
    missed, tiny = distance > allowed, distance <= rounding
    return int((missed & ~tiny).sum()), int((missed & tiny).sum())


def centred_error(output: Tensor, expected: Tensor) -> float:
    """Return the worst row's relative error, once each row's mean is removed."""
    centred = (
        [rows - rows.double().mean(1, keepdim=True) for rows in pair]
        for pair in _row_chunks(output, expected)
    )
    return max(measure_errors(*pair).relative for pair in centred)


def measure_errors(output: Tensor, expected: Tensor) -> Errors:
    """Measure the errors by rows of the last dimension. Narrow rows are joined with their neighbours."""
    if output.shape != expected.shape:
        raise ValueError(f"comparing {output.shape} with {expected.shape}")
    chunk_largest, chunk_squares = [], []
    row_sums = []  # of the squared distances, and of the squared expected values
    for got, want in _row_chunks(output, expected):
        distance = (got.double() - want).abs().nan_to_num(torch.inf, torch.inf)
        error = distance / want.abs().clamp_min(1)  # the smaller of absolute and relative
        chunk_largest.append(error.max())
        chunk_squares.append(error.square().sum())
        row_sums.append(torch.stack([distance.square().sum(1), want.square().sum(1)]))
    sums, window = torch.cat(row_sums, 1), math.ceil(NARROW / output.shape[-1])
    totals = [torch.stack(chunk_largest).max(), torch.stack(chunk_squares).sum()]
    by_row = None
    if sums.shape[1] >= window:
        off, size = sums.unfold(1, window, 1).sum(2)
        by_row = (off / size.clamp_min(1e-60)).nan_to_num(torch.inf, torch.inf).sqrt()
        totals.append(by_row.max())
    largest, squares, *rows = torch.stack(totals).tolist()  # the only wait for the GPU
    relative = rows[0] if rows else 0.0 if math.isfinite(largest) else math.inf
    return Errors(largest, (squares / output.numel()) ** 0.5, relative, by_row)
