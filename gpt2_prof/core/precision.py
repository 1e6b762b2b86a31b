"""The arithmetic that kernels use, and how far their outputs may be from the float64 reference."""

import math
from dataclasses import dataclass
from typing import Literal

Precision = Literal["fp32", "tf32", "fp16"]

# The errors that the course allows.
OP_MAX_ERROR, OP_RMSE = 0.05, 0.001
LOGITS_MAX_ERROR, LOGITS_RMSE = 0.1, 0.004


@dataclass(frozen=True)
class Limits:
    max_error: float  # the course's limit on each value's absolute or relative error, whichever is smaller
    rmse: float  # the course's limit on the root mean square of those errors
    relative: float  # our limit on each row's ‖out - ref‖ / ‖ref‖, which a few wrong values would exceed


ANY_NUMBER = Limits(1e300, 1e300, 1e300)  # only NaN and infinity exceed these


# Rows are off by about 1e-6 in FP32. In TF32 it is 3e-4 when rounded and up to 2e-3 when truncated,
# which a team is allowed; the whole pass multiplies that by about three.
def op_limits(precision: Precision) -> Limits:
    return Limits(OP_MAX_ERROR, OP_RMSE, 5e-5 if precision == "fp32" else 4e-3)


def hard_limits(usual: Limits, least: float) -> Limits:
    """Return the limits for a hard input: only ours, since the course's suit only the course's data."""
    return Limits(math.inf, math.inf, max(usual.relative, least))


def logit_limits(precision: Precision) -> Limits:
    return Limits(LOGITS_MAX_ERROR, LOGITS_RMSE, 2e-4 if precision == "fp32" else 1e-2)
