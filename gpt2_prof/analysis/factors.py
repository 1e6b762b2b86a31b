"""A kernel's time over its floor, split into factors that multiply to the whole.

docs/reference/method.md has the rules. All times here are ncu's, for one call.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from gpt2_prof.analysis.counters import Counters, Unit, WarpState
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.ops import PRODUCTS

ENOUGH_WARPS = 0.5  # the occupancy beyond which more warps are not expected to help
BOUND_BY_TRAFFIC = 0.6  # of L2's or DRAM's peak: waste inside the SMs is then hidden
# Outside the products, an exponential or a division is one needed FLOP, and takes about this many.
FLOPS_OF_A_FUNCTION = 10


class Factor(Enum):
    """A reason to take longer than the floor. Those from BARRIERS on are cycles for each instruction."""

    WORK = auto()  # arithmetic done over arithmetic needed
    LANES = auto()  # that sit out an instruction
    SMS = auto()  # without a block
    INSTRUCTIONS = auto()  # beside the arithmetic, as far as the floor leaves no time for them
    BARRIERS = auto()
    WARPS = auto()  # too few to hide a wait
    LATENCY = auto()  # waits that none of the others accounts for
    UNIT = auto()  # the time that the busiest unit needs beyond all this


@dataclass(frozen=True)
class Factors:
    gap: float  # the time over the floor
    sizes: Mapping[Factor, float]  # each at least 1, the largest first. Their product is `gap`.
    uncounted: tuple[Factor, ...]  # those without counters, which the others therefore include
    at_least: tuple[Factor, ...] = ()  # those that are only lower bounds

    def of(self, factors: Iterable[Factor]) -> float:
        return math.prod(self.sizes[factor] for factor in factors)


def arithmetic_excess(part: PartProfile) -> float | None:
    """Return the FLOPs that it does over those that it needs, or None if they were not counted."""
    if part.ignores_mask and part.shape:
        return 2 * part.shape.T / (part.shape.T + 1)
    if not (part.work and part.counters and part.counters.has_lanes_by_line):
        return None
    needed = part.work.flops * (1 if part.name in PRODUCTS else FLOPS_OF_A_FUNCTION)
    return max(1, ratio(part.counters.in_call("flops"), needed) or 1)


def working_samples(line: LineCounters) -> int:
    return max(0, line.samples - line.barrier_samples)


def _mean_over_time(c: Counters, of_line: Callable[[LineCounters], float]) -> float | None:
    """Return the mean of a line's quantity over the time in which warps don't wait at a barrier."""
    lines = [line for line in c.lines if line.instructions]
    total = sum(working_samples(line) * of_line(line) for line in lines)
    return ratio(total, sum(map(working_samples, lines))) if c.has_lanes_by_line else None


def _work(c: Counters, excess: float) -> float:
    """Less arithmetic would not shorten the lines that only fill shared memory."""
    staging = _mean_over_time(
        c, lambda line: bool(line.shared_stores and line.load_requests and not line.flops)
    )
    return 1 / ((staging or 0) + (1 - (staging or 0)) / excess)


def active_lanes(c: Counters) -> float:
    """Return the mean over time where lines have lanes, and else the mean over the instructions."""
    return _mean_over_time(c, lambda line: line.lanes / line.instructions) or c.lanes or WARP


def factors_of(part: PartProfile) -> Factors | None:
    """Return the main kernel's. None without a floor, a duration, or the counters of issue and the units."""
    part = part.alone
    c, floor_ms = part.counters, ratio(part.floor_ms, part.calls)
    if not (c and floor_ms and c.ms and c.sms_active and c.issue_busy and (busiest := c.busiest)):
        return None
    gap, sizes = c.ms / floor_ms, dict.fromkeys(Factor, 1.0)

    def claim(factor: Factor, size: float, within: float) -> None:
        """Let a factor grow by `size`, as far as all of them together stay `within` a bound."""
        sizes[factor] *= max(1, min(size, min(within, gap) / math.prod(sizes.values())))

    traffic = max(c.l2_busy or 0, c.dram_busy or 0)
    if busiest in (Unit.L2, Unit.DRAM) and traffic >= BOUND_BY_TRAFFIC:
        claim(Factor.UNIT, gap * traffic, gap)
    claim(Factor.SMS, 1 / c.sms_active, gap)
    excess = arithmetic_excess(part)
    waste = {Factor.WORK: _work(c, excess or 1), Factor.LANES: WARP / active_lanes(c)}
    for factor in sorted(waste, key=waste.__getitem__, reverse=True):
        claim(factor, waste[factor], gap)
    issuing = gap * c.sms_active * c.issue_busy  # the time to issue its instructions, over the floor
    claim(Factor.INSTRUCTIONS, issuing / (excess or 1) * (c.lanes or WARP) / WARP, gap)

    # Waits account only for the time in which even the busiest unit is idle.
    busy = c.units[busiest] / (c.sms_active if busiest in (Unit.L2, Unit.DRAM) else 1)
    with_waits = math.prod(sizes.values()) / min(1, busy)
    claim(Factor.BARRIERS, 1 / max(0.01, 1 - c.stalls.get(WarpState.BARRIER, 0)), with_waits)
    claim(Factor.WARPS, ENOUGH_WARPS / (c.occupancy or 1), with_waits)
    claim(Factor.LATENCY, math.inf, with_waits)
    claim(Factor.LATENCY if busiest is Unit.ISSUE else Factor.UNIT, math.inf, gap)

    lacking = {Factor.WORK: excess is None, Factor.LANES: c.lanes is None}
    largest_first = dict(sorted(sizes.items(), key=lambda item: -item[1]))
    at_least = () if part.name in PRODUCTS else (Factor.WORK,)
    return Factors(gap, largest_first, tuple(filter(lacking.get, lacking)), at_least) if gap > 1 else None
