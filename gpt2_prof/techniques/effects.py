"""The sentences that many paragraphs share: what became of a part's time, and why."""

from collections.abc import Callable

from gpt2_prof.analysis.counters import WASTEFUL, Counters, WarpState
from gpt2_prof.analysis.limits import CAP_NAMES, SATURATED, UNIT_NAMES
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import GLOBAL_SECTORS, ratio
from gpt2_prof.core.units import NBSP, duration, number, percent, size, times
from gpt2_prof.core.words import at, counted
from gpt2_prof.ops import noun
from gpt2_prof.techniques.technique import CountedPair, HeadingRemark, moved

CLEAR = 1.05  # a kernel's time, or a counter, differs by less than this between two profiles of the same code
MOSTLY_IDLE = 0.25  # of a unit's peak
WAITS = {
    WarpState.GLOBAL_MEMORY: "waiting for global memory",
    WarpState.QUEUE: "queueing for the load/store unit",
    WarpState.SHARED_MEMORY: "waiting for shared memory",
    WarpState.BARRIER: "waiting at barriers",
    WarpState.ARITHMETIC: "waiting for arithmetic",
}


def fell(before: float | None, after: float | None, by: float = CLEAR) -> bool:
    """Whether a value clearly fell. It did not if either side was not measured."""
    return before is not None and after is not None and before > by * after


def rose(before: float | None, after: float | None, by: float = CLEAR) -> bool:
    return fell(after, before, by)


def sped_up(old: PartProfile, new: PartProfile) -> bool:
    return fell(old.ms, new.ms)


def shifted(
    what: str, before: float | None, after: float | None, write: Callable[[float], str]
) -> str | None:
    """Like `moved`, but a difference within the noise is not called one."""
    if before is None or after is None or fell(before, after) or rose(before, after):
        return moved(what, before, after, write)
    return f"{what} stays at {'' if write(before) == write(after) else 'about '}{write(after)}"


def where(part: PartProfile) -> str:
    return f"{noun(part.name)}{at(part.shape)}"


def time_ratio(before_ms: float, after_ms: float) -> str:
    if fell(before_ms, after_ms):
        return f"{times(before_ms / after_ms)} faster"
    return f"{times(after_ms / before_ms)} slower" if rose(before_ms, after_ms) else "no clear change"


def from_to(before_ms: float, after_ms: float) -> str:
    """Return text such as "from 130 to 26 ms"."""
    (before, unit), (after, other) = (duration(ms).split(NBSP) for ms in (before_ms, after_ms))
    if unit != other:
        before, after, unit = number(before_ms), number(after_ms), "ms"
    return f"from {before} to {after}{NBSP}{unit}"


def bottleneck(counters: Counters) -> str | None:
    """The saturated unit, or else the commonest wait."""
    units, stalls = counters.units, counters.stalls
    if (unit := counters.busiest) and units[unit] >= SATURATED:
        return f"{UNIT_NAMES[unit]} is {percent(units[unit])} busy"
    if stalls and stalls[state := max(WAITS, key=stalls.__getitem__)] >= 0.3:
        return f"warps spend {percent(stalls[state])} of their time {WAITS[state]}"
    return None


def outcome(pair: CountedPair) -> str | None:
    """Say what holds a kernel back, if it did not get faster."""
    if sped_up(pair.old, pair.new) or not (limit := bottleneck(pair.after)):
        return None
    return f"It gets {'slower' if sped_up(pair.new, pair.old) else 'no faster'}: {limit}."


def starved_by(counters: Counters, busy: float | None) -> str:
    """Return a clause on what is busy instead, if a pipe that is this busy is mostly idle."""
    limit = bottleneck(counters) if busy and busy < MOSTLY_IDLE else None
    return f", while {limit}" if limit else ""


def pipe_remark(unit: str, busy: float | None) -> HeadingRemark | None:
    """HeadingRemark on a unit that the technique is meant to keep busy, if it is mostly idle or saturated."""
    if busy and busy < MOSTLY_IDLE:
        return HeadingRemark(f"{unit} idle {percent(1 - busy)} of the time", is_as_promised=False)
    return (
        HeadingRemark(f"{unit} {percent(busy)} busy", is_as_promised=True)
        if busy and busy >= SATURATED
        else None
    )


def other_gain(pair: CountedPair, technique: str, by: float = WASTEFUL) -> str | None:
    """Point out a gain that came with much less data, for a technique that does not reduce the data."""
    old, before, new, after = pair
    was, now = (counters.values.get(GLOBAL_SECTORS + "_ideal") for counters in (before, after))
    if not (sped_up(old, new) and fell(was, now, by) and (less := ratio(was, now))):
        return None
    return f"It also asks for {times(less)} less global data, so the gain is not due to {technique} alone."


def occupancy_shift(before: Counters, after: Counters) -> str | None:
    """Say how the occupancy moved, if it did, and how the registers did."""
    if not (fell(before.occupancy, after.occupancy, 1.1) or rose(before.occupancy, after.occupancy, 1.1)):
        return None
    shift = moved("Occupancy", before.occupancy, after.occupancy, percent)
    if before.registers and after.registers and before.registers != after.registers:
        return f"{shift}, with {after.registers:.0f} registers a thread against {before.registers:.0f}."
    return f"{shift}."


def shared_memory_cost(before: Counters, after: Counters) -> str | None:
    """What a block's larger share of it costs in blocks on an SM."""
    was, now = before.shared_bytes, after.shared_bytes
    old_cap, cap = before.occupancy_cap, after.occupancy_cap
    if not (was and now and now > was):
        return None
    extra = f"A block's extra {size(now - was)} of shared memory"
    if cap and cap.resource != "shared_mem":
        return f"{extra} cost no occupancy, which is limited by {CAP_NAMES[cap.resource]}."
    if cap and old_cap and cap.blocks < old_cap.blocks:
        return f"{extra} leave room for {counted(cap.blocks, 'block')} on an SM, not {old_cap.blocks}."
    return (
        f"{extra} still leave room for {counted(cap.blocks, 'block')} on an SM." if cap and old_cap else None
    )
