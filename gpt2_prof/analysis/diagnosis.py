"""What holds a kernel back. Each rule reads one part's counters, and fires only with evidence."""

import math
from collections.abc import Callable, Iterable
from functools import partial

from gpt2_prof.analysis import causes
from gpt2_prof.analysis.accesses import SCATTERED, WASTEFUL, bank_conflicts, may_be_scattered, uncoalesced
from gpt2_prof.analysis.causes import MAIN, Diagnosis
from gpt2_prof.analysis.counters import MANY_LAUNCHES, Unit, ratio
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.ops import PRODUCTS

NEAR_FLOOR = 0.7  # of the floor's speed: little is left to find
SATURATED = 0.65  # of a unit's peak
SHORT_MS = 0.006  # a launch that is mostly its own start and end
IDLE_GPU = 0.1  # of a pass
SECTOR_BYTES = 32


def near_floor(part: PartProfile, results: Results) -> Diagnosis | None:
    ceilings, share = results.ceilings, part.of_floor
    if not (ceilings and part.work and part.arithmetic and share and share >= NEAR_FLOOR):
        return None
    l2 = results.manifest.gpu.l2_bytes if results.manifest.gpu else None
    fits = bool(l2 and part.work.bytes < l2)
    memory_bound = ceilings.memory_bound(part.work, part.arithmetic)
    beats_floor = share > 1.2 and not (memory_bound and fits)
    return causes.AtFloor(MAIN, part, share, memory_bound, part.work.bytes if fits else None, beats_floor)


def small_grid(part: PartProfile, results: Results) -> causes.SmallGrid | None:
    sms, blocks = results.sm_count, part.blocks
    if not (sms and blocks and blocks <= 0.75 * sms):
        return None
    grids = (config.blocks or 0 for config in part.signature - {helper.config for helper in part.helpers})
    return causes.SmallGrid(1 - blocks / sms, blocks, sms, any(other > sms for other in grids))


def ragged_wave(part: PartProfile, results: Results) -> Diagnosis | None:
    c, sms = part.counters, results.sm_count
    if not (c and sms and c.blocks and c.blocks > sms and c.sms_active and c.sms_active < 0.85):
        return None
    most = math.ceil(c.blocks / sms)
    lost = 1 - c.blocks / sms / most
    return causes.RaggedWave(lost, c.blocks, sms, most, 1 - c.sms_active) if lost >= 0.15 else None


def double_precision(part: PartProfile, results: Results) -> Diagnosis | None:
    """GPT-2 needs no FP64. Without its counter, a busy SM and a double in the source are the evidence."""
    if (c := part.counters) is None or part.in_library:
        return None
    share = ratio(c.of_lines("fp64_instructions"), c.of_lines("instructions"))
    weight = max(c.fp64_busy or 0, share or 0)
    unexplained = (
        c.fp64_busy is None and c.busiest is Unit.OTHER and {Unit.FP32, Unit.ISSUE} <= c.units.keys()
    )
    if unexplained and results.sources[part.variant].code.doubles(c.kernel):
        weight = c.units[Unit.OTHER]
    if weight < 0.02:
        return None
    if (memory := c.memory_bound) >= SATURATED:
        weight = max(0.02, weight * min(1, weight / memory))  # the wait for memory hides it
    return causes.DoublePrecision(min(1, weight), c.fp64_busy, share)


def printing(part: PartProfile, results: Results) -> Diagnosis | None:
    """A printf that only reports errors costs nothing, so something must show that it ran."""
    lines, c = results.profiles[part.variant, part.shape].printed_lines, part.counters
    source, kernel = results.sources[part.variant], part.main.kernel
    if lines == 0 or (c and c.local_sectors == 0) or (lines is None and not (c and c.local_sectors)):
        return None  # printf takes its arguments through local memory
    if facts := source.record.kernels.get(kernel):
        prints = facts.prints
    else:
        prints = any(call.name == "printf" for call in source.code.device_calls(kernel))
    if not prints or (lines is None and (part.of_floor or 1) > 0.2):
        return None
    # With a unit at work, the kernel is slow for reasons of its own too.
    working = max(part.of_floor or 0, *(c.units.values() if c and c.units else [0]))
    return causes.Printing(max(0, 1 - working), lines)


def many_launches(part: PartProfile, results: Results) -> causes.ManyLaunches | None:
    """A loop on the host, as over the heads, where one grid would do."""
    launches = ratio(part.main_launches, part.calls) or 0
    if launches < max(MANY_LAUNCHES, results.manifest.settings.model.heads):
        return None
    each, grid = part.kernel_ms / part.main_launches, small_grid(part, results)
    weight = max(grid.weight if grid else 0, min(0.9, 0.5 * SHORT_MS / each))
    return causes.ManyLaunches(weight, launches, each, grid)


def _streaming_excess(part: PartProfile, results: Results) -> float:
    """The residual add's L2 traffic over its bytes. It rereads nothing, but a split L2 counts many twice."""
    add = results.profiles[part.variant, part.shape].parts.get("residual")
    if add and add.work and add.counters and add.counters.l2_bytes:
        return add.counters.l2_bytes / add.work.bytes
    return 2


def rereads(part: PartProfile, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and part.work):
        return None
    levels = (
        (Unit.DRAM, c.dram_bytes, c.dram_busy, 1),
        (Unit.L2, c.l2_bytes, c.l2_busy, _streaming_excess(part, results)),
    )
    for level, moved, busy, usual in levels:
        if moved and busy and busy >= 0.6 and (excess := moved / part.work.bytes / usual) >= WASTEFUL:
            if level is Unit.L2 and may_be_scattered(c, by=max(SCATTERED, 0.7 * excess)):
                return None  # that traffic is a symptom of uncoalesced accesses
            whole_square = excess < 2.5 and (c.dram_bytes or 0) >= 1.3 * part.work.bytes
            masked = part.name in ("qk", "softmax", "pv") and whole_square
            weight = busy * (1 - 1 / excess) * busy / c.busiest_bound  # a busier unit hides it
            needed = part.work.bytes
            return causes.ExcessTraffic(weight, level, moved, needed, usual * needed, busy, masked)
    return None


def masked_half(part: PartProfile, results: Results) -> Diagnosis | None:
    """cuBLAS knows nothing of the mask, so one launch for a whole product can't skip what that hides."""
    whole = part.in_library and part.name in ("qk", "pv") and part.main_launches == part.calls
    return causes.MaskedHalf(0.45) if whole and part.kernel_ms > 3 * SHORT_MS * part.main_launches else None


def spills(part: PartProfile, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and c.local_sectors and c.global_sectors is not None):
        return None
    share = c.local_sectors / (c.local_sectors + c.global_sectors)
    moved = c.local_sectors * SECTOR_BYTES
    return causes.Spills(share * (c.l1_busy or 0.15), share, moved) if share >= 0.2 else None


def low_occupancy(part: PartProfile, results: Results) -> Diagnosis | None:
    """Few warps matter only when no unit is busy: then there is latency that more warps would hide."""
    c = part.counters
    if not (c and c.occupancy and c.occupancy < 0.3):
        return None
    if c.busiest_bound >= 0.5:
        return None
    if small_grid(part, results):
        return None  # that diagnosis is the more exact one
    limit = c.occupancy_limit or math.inf
    by_grid = bool(c.occupancy < 0.7 * limit < math.inf and c.blocks and c.waves and c.waves < 1)
    cap = c.occupancy_cap if limit <= 0.5 and not by_grid else None
    weight = 0.4 * (1 - c.busiest_bound)
    return causes.LowOccupancy(weight, c.occupancy, c.blocks if by_grid else None, cap, c.main_stall)


def short_launch(part: PartProfile, results: Results) -> Diagnosis | None:
    each = part.kernel_ms / max(part.main_launches, part.launches * (not part.helpers))
    return causes.ShortLaunch(0.45, each) if each < SHORT_MS else None


def busiest_unit(part: PartProfile, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and (unit := c.busiest)):
        return None
    if (busy := c.units[unit]) >= SATURATED:
        overhead = unit is Unit.ISSUE and part.name in PRODUCTS and not part.tensor
        return causes.Saturated(MAIN, unit, busy, c.fma_busy if overhead else None)
    return causes.NoBusyUnit(0.15, unit, busy, c.main_stall)


DIAGNOSIS_RULES: tuple[Callable[[PartProfile, Results], Diagnosis | None], ...] = (
    lambda part, results: many_launches(part, results) or small_grid(part, results),
    *(partial(uncoalesced, access) for access in ("load", "store", None)),
    *(bank_conflicts, rereads, spills),
    *(masked_half, ragged_wave, low_occupancy, double_precision, short_launch, busiest_unit),
)


def diagnose(part: PartProfile, results: Results) -> list[Diagnosis]:
    """The limiter, then the rest by weight. Of the faults that cost little, only the plain ones are kept."""
    if floor := near_floor(part, results):
        return [floor, *filter(None, [double_precision(part, results)])]
    if (prints := printing(part, results)) and prints.weight >= 0.5:
        return [prints]  # the counters then describe printf, and not the team's code
    found = (diagnosis for rule in DIAGNOSIS_RULES if (diagnosis := rule(part, results)))
    kept = (d for d in (prints, *found) if d and d.weight >= (0.02 if d.plain else 0.15))
    return sorted((d for d in kept if not (prints and isinstance(d, causes.Spills))), key=lambda d: -d.weight)


def limiter_of(part: PartProfile, results: Results) -> Diagnosis | None:
    """The one answer to what holds this part back, wherever that is asked."""
    return next((diagnosis for diagnosis in diagnose(part, results) if diagnosis.weight >= 0.15), None)


def idle_tensor_cores(parts: Iterable[PartProfile]) -> list[PartProfile]:
    """The matrix products in which ncu saw no use of the tensor cores."""
    measured = (p for p in parts if p.counters and p.counters.uses_tensor_cores is not None)
    return [part for part in measured if part.name in PRODUCTS and not part.tensor]


def launch_gaps(profile: Profile) -> causes.LaunchGaps | None:
    """The idle time that no costly call of the team's explains. The weight is its share of the pass."""
    if not profile.timeline:
        return None
    idle = profile.idle_ms - sum(map(profile.idle_ms_in, profile.timeline.host_work))
    return causes.LaunchGaps(idle / profile.pass_ms, len(profile.timeline.launches), idle, profile.pass_ms)


def host_calls(profile: Profile) -> list[causes.HostCalls]:
    found = profile.timeline.host_work if profile.timeline else ()
    return [causes.HostCalls((ms := profile.idle_ms_in(work)) / profile.pass_ms, work, ms) for work in found]


def diagnose_host(profile: Profile) -> causes.HostCalls | causes.LaunchGaps | None:
    """Why the GPU sits idle between launches, if it does."""
    if (calls := host_calls(profile)) and calls[0].weight >= 0.02:
        return calls[0]
    gaps = launch_gaps(profile) if profile.timeline and profile.timeline.api_calls else None
    return gaps if gaps and gaps.weight >= IDLE_GPU else None
