"""The counters that explain why one kernel is faster than another of a different design."""

from collections.abc import Iterator
from typing import NamedTuple

from gpt2_prof.analysis.counters import WASTEFUL, WarpState
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import Metric, ratio
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.units import large_count, percent, size, times
from gpt2_prof.core.words import counted
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import WAITS, fell, rose
from gpt2_prof.techniques.technique import CountedPair

MOST_REASONS = 3
MUCH = 1.25  # by which a counter must move to explain anything


class Reason(NamedTuple):
    clause: str
    rows: tuple[Metric, ...] = ()  # that show it in a table


def _barriers_per_warp(part: PartProfile) -> float | None:
    main, counters = part.main, part.counters
    if not (
        counters and counters.lines and main.blocks and main.threads and part.main_launches == part.calls
    ):
        return None
    return ratio(counters.of_lines("barriers"), main.blocks * -(-main.threads // WARP))


def more_blocks_fit(pair: CountedPair) -> str | None:
    """Return a clause on the room that less shared memory makes on an SM, if the occupancy shows it used."""
    _, before, _, after = pair
    was, now, old_cap, cap = (
        before.shared_bytes,
        after.shared_bytes,
        before.occupancy_cap,
        after.occupancy_cap,
    )
    if not (was and now and now < was and old_cap and cap and old_cap.resource == "shared_mem"):
        return None
    if cap.blocks <= old_cap.blocks or not rose(before.occupancy, after.occupancy):
        return None
    return (
        f"a block needs {size(now)} of shared memory instead of {size(was)}, "
        f"so an SM holds {cap.blocks} blocks instead of {old_cap.blocks}"
    )


def reasons(pair: CountedPair, sm_count: int | None) -> Iterator[Reason]:
    """Yield the counters that moved in the new kernel's favour, causes before symptoms."""
    old, before, new, after = pair
    was, now = old.blocks, new.blocks
    fills_more = was and now and sm_count and MUCH * was < min(now, sm_count)
    if was and now and fills_more:
        clause = f"a launch has {counted(now, 'block')} for the {sm_count} SMs instead of {was:,.0f}"
        yield Reason(clause, (readings.GRID_SIZE,))
    was, now = _barriers_per_warp(old), _barriers_per_warp(new)
    if was and now is not None and fell(was, now, WASTEFUL):
        yield Reason(f"a warp meets {counted(now, 'barrier')} instead of {was:,.0f}")
    was, now = before.instructions, after.instructions
    if was and now and fell(was, now, MUCH):
        clause = f"a call issues {large_count(now)} instructions instead of {large_count(was)}"
        yield Reason(clause, (readings.INSTRUCTIONS,))
    was, now = before.requests(), after.requests()
    if was and now and fell(was, now, WASTEFUL):
        yield Reason(f"a call makes {times(was / now)} fewer global loads", (readings.LOAD_REQUESTS,))
    was, now = before.occupancy, after.occupancy
    if was and now and rose(was, now, MUCH) and not fills_more:
        yield Reason(f"occupancy is {percent(now)} instead of {percent(was)}", (readings.OCCUPANCY,))
    was, now = (counters.stalls.get(WarpState.GLOBAL_MEMORY) for counters in (before, after))
    if was and now and was > 0.5 and fell(was, now, MUCH):
        wait = WAITS[WarpState.GLOBAL_MEMORY]
        clause = f"warps spend {percent(now)} of their time {wait} instead of {percent(was)}"
        yield Reason(clause, (readings.LONG_SCOREBOARD,))
