"""Where a wrong output is wrong, and what that pattern suggests."""

import math

from torch import Tensor

from gpt2_prof.core import Limits
from gpt2_prof.measure.verify.accuracy import Errors, as_rows
from gpt2_prof.measure.verify.guards import is_poison
from gpt2_prof.measure.verify.likely_causes import PARTIAL_TILE
from gpt2_prof.runs.checks import Fault, Symptom

TILES = (8, 16, 32, 64, 128)
OUTLIER = 30  # a row that is off by so many times the median row's error has not merely lost accuracy
STORED_PER_ROW = "a value is stored per row, but `mean` and `rstd` hold one float each; leave them alone"


def stray_write(buffer: str, before: int, after: int) -> Fault:
    """Return the fault of writing that many floats before a buffer's start and past its end."""
    counts = {"before": before, "past the end of": after}
    sides = [f"{count} floats {side}" for side, count in counts.items() if count]
    cause = STORED_PER_ROW if after and buffer in ("mean", "rstd") else ""
    return Fault(f"it writes {' and '.join(sides)} `{buffer}`", Symptom.STRAY_WRITE, cause, buffer)


def span(flags: Tensor) -> tuple[int, int]:
    places = flags.nonzero()
    return int(places[0]), int(places[-1])


def in_last_partial_tile(first: int, size: int) -> bool:
    return any(size % tile and first >= size - size % tile > 0 for tile in TILES)


def imprecise_row(error: float, measure: str, limit: float, met: Limits) -> Fault:
    """Return the fault of a row that is over our own limit, although the course's limits are `met`."""
    problem = f"the worst row is off by {error:.1e} of its {measure}, over the limit of {limit:.0e}"
    return Fault(problem, Symptom.IMPRECISE, within_course_limits=math.isfinite(met.rmse))


def mismatch(output: Tensor, expected: Tensor, errors: Errors, limits: Limits) -> Fault:
    """Return the fault of an output that misses its limits, with any cause that its pattern suggests."""
    got, want = as_rows(output), as_rows(expected)
    is_widespread = errors.by_row is None or errors.relative <= OUTLIER * errors.by_row.median().item()
    if is_widespread and errors.relative <= 20 * limits.relative and errors.max_error <= limits.max_error:
        if errors.within_course_limits(limits):
            return imprecise_row(errors.relative, "size", limits.relative, limits)
        return Fault(f"RMSE {errors.rmse:.1e} is over the course's limit of {limits.rmse}", Symptom.IMPRECISE)

    unwritten = is_poison(got.float())
    if unwritten.any():
        bad, state = unwritten, "were never written"
    elif not got.isfinite().all():
        bad, state = ~got.isfinite(), "are NaN or infinite"
    else:
        distance = (got - want).abs()
        scale = want.square().mean(dim=1, keepdim=True).sqrt()
        bad = (distance > 5 * limits.relative * scale) | (distance == distance.max())
        state = f"are wrong (max error {errors.max_error:.2g})"

    (rows, columns), (top, bottom), (left, right) = bad.shape, span(bad.any(1)), span(bad.any(0))
    problem = (
        f"{int(bad.sum()):,} of {bad.numel():,} values {state}, "
        f"in rows {top}-{bottom} of {rows} and columns {left}-{right} of {columns}"
    )
    cause = ""
    if in_last_partial_tile(top, rows) or in_last_partial_tile(left, columns):
        cause = PARTIAL_TILE
    elif unwritten.all():
        cause = "no kernel wrote `out`"
    elif bad is unwritten:
        part = "columns" if top == 0 and bottom == rows - 1 and left > 0 else "rows"
        cause = f"the launch covers only some {part}; check the grid's size"
    return Fault(problem, Symptom.UNWRITTEN if bad is unwritten else Symptom.WRONG_VALUES, cause)
