"""What holds a kernel back. Each rule reads one part's counters, and fires only with evidence."""

import math
from collections.abc import Iterable
from typing import Literal

from gpt2_prof.analysis import causes
from gpt2_prof.analysis.causes import MAIN, Diagnosis
from gpt2_prof.analysis.counters import Unit, WarpState
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.ops import PRODUCTS

NEAR_FLOOR = 0.7  # of the floor's speed: little is left to find
SATURATED = 0.65  # of a unit's peak
WASTEFUL = 1.5  # times the ideal count of sectors, wavefronts or bytes
SHORT_MS = 0.006  # a launch that is mostly its own start and end
IDLE_GPU = 0.1  # of a pass
SECTOR = 32
FEWEST_UNITS = 4  # that must have been measured before none is called busy


def near_floor(part: PartProfile, results: Results) -> Diagnosis | None:
    ceilings, share = results.ceilings, part.of_floor
    if not (ceilings and part.work and share and share >= NEAR_FLOOR):
        return None
    l2 = results.manifest.gpu.l2_bytes if results.manifest.gpu else None
    fits = bool(l2 and part.work.bytes < l2)
    memory_bound = ceilings.memory_bound(part.work, part.tensor)
    beats_floor = share > 1.2 and not (memory_bound and fits)
    return causes.AtFloor(MAIN, part, share, memory_bound, part.work.bytes if fits else None, beats_floor)


def small_grid(part: PartProfile, results: Results) -> causes.SmallGrid | None:
    sms, blocks = results.sm_count, part.blocks
    if not (sms and blocks and blocks <= 0.75 * sms):
        return None
    return causes.SmallGrid(1 - blocks / sms, blocks, sms)


def ragged_wave(part: PartProfile, results: Results) -> Diagnosis | None:
    c, sms = part.counters, results.sm_count
    if not (c and sms and c.blocks and c.blocks > sms and c.sms_active and c.sms_active < 0.85):
        return None
    most = math.ceil(c.blocks / sms)
    lost = 1 - c.blocks / sms / most
    return causes.RaggedWave(lost, c.blocks, sms, most, 1 - c.sms_active) if lost >= 0.15 else None


def uncoalesced(part: PartProfile, results: Results) -> Diagnosis | None:
    c = part.counters
    if c is None:
        return None
    # Blame loads or stores: the more scattered kind, if it has enough sectors to account for the waste.
    most = max(c.sectors("ld") or 0, c.sectors("st") or 0)
    kinds = (kind for kind in ("ld", "st") if (c.sectors(kind) or 0) >= (WASTEFUL - 1) * most)
    access = max(kinds, key=lambda kind: c.sectors_per_request(kind) or 0)
    per_request = c.sectors_per_request(access)
    # Without ncu's ideal, only more sectors than 16-byte accesses need is sure to be waste.
    excess = c.sector_excess or (per_request or 0) / 16
    if excess < WASTEFUL or not per_request:
        return None
    waiting = c.stalls.get(WarpState.GLOBAL_MEMORY, 0)
    pressure = max(c.l1_busy or 0, c.l2_busy or 0, c.dram_busy or 0, waiting) or 1
    only_loads = (c.sectors("st") or 0) < 0.02 * (c.sectors() or 0)
    weight = (1 - 1 / excess) * pressure
    kind: Literal["load", "store"] = "load" if access == "ld" else "store"
    return causes.Uncoalesced(weight, kind, per_request, c.sector_excess, only_loads)


def bank_conflicts(part: PartProfile, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and c.conflict_excess and c.conflict_excess >= WASTEFUL and c.shared_wavefronts):
        return None
    # An SM serves one wavefront a cycle.
    cycles = c.values.get("sm__cycles_active.avg", 0) * (results.sm_count or 0)
    pressure = min(1, c.shared_wavefronts / cycles) if cycles else c.l1_busy or 0
    return causes.BankConflicts((1 - 1 / c.conflict_excess) * pressure, c.conflict_excess)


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
            masked = level is Unit.DRAM and part.name in ("qk", "softmax", "pv")
            return causes.ExcessTraffic(busy * (1 - 1 / excess), level, moved, excess, busy, masked)
    return None


def spills(part: PartProfile, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and c.local_sectors):
        return None
    share = c.local_sectors / (c.local_sectors + (c.sectors("ld") or 0) + (c.sectors("st") or 0))
    return (
        causes.Spills(share * (c.l1_busy or 0.5), share, c.local_sectors * SECTOR) if share >= 0.2 else None
    )


def low_occupancy(part: PartProfile, results: Results) -> Diagnosis | None:
    """Few warps matter only when no unit is busy: then there is latency that more warps would hide."""
    c = part.counters
    if not (c and c.occupancy and c.occupancy < 0.3):
        return None
    if len(c.units) < FEWEST_UNITS or max(c.units.values()) >= 0.5:
        return None
    if small_grid(part, results):
        return None  # that diagnosis is the more exact one
    limit = c.occupancy_limit or math.inf
    by_grid = bool(c.occupancy < 0.7 * limit < math.inf and c.blocks and c.waves and c.waves < 1)
    cap = c.occupancy_cap if limit <= 0.5 and not by_grid else None
    weight = 0.4 * (1 - max(c.units.values()))
    return causes.LowOccupancy(weight, c.occupancy, c.blocks if by_grid else None, cap, c.main_stall)


def short_launch(part: PartProfile, results: Results) -> Diagnosis | None:
    each = part.ms / part.launches
    return causes.ShortLaunch(0.45, each) if each < SHORT_MS else None


def busiest_unit(part: PartProfile, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and c.units):
        return None
    unit = max(c.units, key=c.units.__getitem__)
    if (busy := c.units[unit]) >= SATURATED:
        overhead = unit is Unit.ISSUE and part.name in PRODUCTS and not part.tensor
        return causes.Saturated(MAIN, unit, busy, c.fma_busy if overhead else None)
    return causes.NoBusyUnit(0.15, unit, busy, c.main_stall) if len(c.units) >= FEWEST_UNITS else None


FAULT_RULES = (small_grid, ragged_wave, uncoalesced, bank_conflicts, rereads, spills, low_occupancy)
DIAGNOSIS_RULES = (*FAULT_RULES, short_launch, busiest_unit)


def diagnose(part: PartProfile, results: Results) -> list[Diagnosis]:
    """The weightiest first. A fault that accounts for little of the time is left out."""
    if floor := near_floor(part, results):
        return [floor]
    found = (diagnosis for rule in DIAGNOSIS_RULES if (diagnosis := rule(part, results)))
    return sorted((d for d in found if d.weight >= 0.15), key=lambda diagnosis: -diagnosis.weight)


def idle_tensor_cores(parts: Iterable[PartProfile]) -> list[PartProfile]:
    """The matrix products in which ncu saw no use of the tensor cores."""
    measured = (p for p in parts if p.name in PRODUCTS and p.counters and p.counters.tensor_busy is not None)
    return [part for part in measured if not part.tensor]


def diagnose_host(profile: Profile) -> causes.HostCalls | causes.LaunchGaps | None:
    """Why the GPU sits idle between launches, if it does. The weight is the measured share of the pass."""
    timeline = profile.timeline
    if timeline is None or not timeline.api_calls:
        return None
    if (work := timeline.host_work) and work.idle_ms >= 0.02 * timeline.span_ms:
        return causes.HostCalls(work.idle_ms / timeline.span_ms, work, timeline.span_ms)
    return causes.LaunchGaps(timeline.idle_share, timeline) if timeline.idle_share >= IDLE_GPU else None
