"""Where two sides differ: the parts of the pass whose time moved, and the counters that moved with it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpt2_prof.analysis.changes import DRIFT, Change
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.stacking import TRACE_NOISE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.metrics import Metric
from gpt2_prof.ops import OTHER, PARTS, group_of

COMPARED = (
    *(Counters.instructions, Counters.l2_bytes, Counters.dram_bytes, Counters.sector_excess),
    *(Counters.conflict_excess, Counters.registers, Counters.blocks, Counters.occupancy),
    *(Counters.l1_busy, Counters.l2_busy, Counters.dram_busy, Counters.fma_busy, Counters.tensor_busy),
)
SHARE_OFFSET = 0.1  # added to both sides, so that a unit that stays nearly idle does not rank first
CLEAR_MOVE = 1.25
NOTABLE_SHARE = 0.01  # of a pass
SHOWN_PARTS, SHOWN_COUNTERS = 2, 5

PartPair = tuple[PartProfile, PartProfile]  # before, and after


class Shift(NamedTuple):
    part: str | None  # None for the GPU's idle time
    before_ms: float
    after_ms: float


def largest_shift(before: Profile, after: Profile, slower: bool) -> Shift:
    """Return what moved most in the direction of the whole pass."""
    names = (name for name in PARTS if name in before.parts or name in after.parts)
    shifts = [Shift(name, before.ms_of([name]), after.ms_of([name])) for name in names]
    if before.timeline and after.timeline:
        shifts.append(Shift(None, before.idle_ms, after.idle_ms))
    return (max if slower else min)(shifts, key=lambda shift: shift.after_ms - shift.before_ms)


def moved_metrics(before: Counters, after: Counters) -> list[Metric]:
    """Return the metrics that differ clearly, the largest difference first."""
    moves = {}
    for metric in COMPARED:
        was, now, offset = metric.of(before), metric.of(after), SHARE_OFFSET if metric.is_share else 0
        if was is not None and now is not None and was + offset and now + offset:
            moves[metric] = abs(math.log((now + offset) / (was + offset)))
    clear = (metric for metric, move in moves.items() if move > math.log(CLEAR_MOVE))
    return sorted(clear, key=lambda metric: -moves[metric])[:SHOWN_COUNTERS]


def _has_moved(old: PartProfile, new: PartProfile, change: Change) -> bool:
    """Return whether a part's time moved clearly. A helper file or a macro can change any kernel."""
    ratio = max(old.ms / new.ms, new.ms / old.ms)
    notable = ratio > TRACE_NOISE and abs(old.ms - new.ms) > NOTABLE_SHARE * change.before.ms
    return ratio > DRIFT or notable or change.moves_steadily(new.name)


def matched_parts(change: Change) -> list[PartPair]:
    """Return the parts that differ and are right. A fused one, on either side, meets what it replaces."""
    backwards = Change(change.after, change.before, change.edited).pairs
    split = [(old, new) for new, old in backwards if new.pieces and old.name not in change.after.parts]
    alike = ((change.before.parts[new.name], new) for new in change.untouched)
    moved = [(a, b) for a, b in alike if not (a.wrong or b.wrong) and _has_moved(a, b, change)]
    return [*change.pairs, *split, *moved]


def counted_parts(changes: Sequence[Change]) -> list[tuple[PartProfile, Counters, Counters]]:
    """Return the parts whose time moved most at the largest shape with counters, each of another group.

    Each is the later side's, and comes with both sides' counters.
    """
    for change in reversed(changes):
        pairs = sorted(matched_parts(change), key=lambda pair: -abs(pair[0].ms - pair[1].ms))
        counted = [
            (b, a.counters, b.counters) for a, b in pairs if a.counters and b.counters and b.name != OTHER
        ]
        if by_group := grouped(counted, lambda entry: group_of(entry[0].name)):
            return [alike[0] for alike in by_group.values()][:SHOWN_PARTS]
    return []
