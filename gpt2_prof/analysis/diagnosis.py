"""What holds a kernel back. Each rule reads one part's counters, and fires only with evidence."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import Part, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.words import (
    bandwidth,
    counted,
    duration,
    flop_rate,
    listed,
    percent,
    size,
    times,
)
from gpt2_prof.analysis.work import MATMULS, PRODUCTS, group_noun, group_of

NEAR_FLOOR = 0.7  # of the floor's speed: little is left to find
SATURATED = 0.65  # of a unit's peak
WASTEFUL = 1.5  # times the ideal count of sectors, wavefronts or bytes
SHORT_MS = 0.006  # a launch that is mostly its own start and end
IDLE_GPU = 0.1  # of a pass
MAIN = 0.3  # the weight from which a fault can be called the cause
SECTOR = 32
FEWEST_UNITS = 4  # that must have been measured before none is called busy
NO_LIMITER = "none found"

STALL_MEANINGS = {
    "long_scoreboard": "waiting for global memory",
    "short_scoreboard": "waiting for shared memory or a special function",
    "lg_throttle": "queueing for the load/store unit",
    "mio_throttle": "queueing for shared memory",
    "barrier": "waiting at a barrier",
    "math_pipe_throttle": "queueing for an arithmetic pipe",
    "wait": "waiting out the latency of arithmetic",
    "gmma": "waiting for the tensor cores",
    "no_instruction": "waiting for instructions",
    "imc_miss": "waiting for the constant cache",
}


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    name: str  # the cause as a sentence names it
    evidence: str  # a clause with the counters that show it
    weight: float  # roughly the share of the time that it accounts for; it ranks, and is never quoted
    mechanism: str = ""  # why that costs time
    fault: bool = True  # False for a limit that a sound kernel may meet

    @property
    def is_main_fault(self) -> bool:
        return self.fault and self.weight >= MAIN


def main_fault(found: Iterable[Diagnosis]) -> Diagnosis | None:
    return next((diagnosis for diagnosis in found if diagnosis.is_main_fault), None)


def stall_clause(counters: Counters) -> str | None:
    if not (leading := counters.leading_stall):
        return None
    reason, share = leading
    if share < 0.2:
        return None
    return f"warps spend {percent(share)} of their time {STALL_MEANINGS.get(reason, 'stalled')} (`{reason}`)"


def near_floor(part: Part, results: Results) -> Diagnosis | None:
    ceilings, share = results.ceilings, part.of_floor
    if not (ceilings and part.work and share and share >= NEAR_FLOOR):
        return None
    l2 = results.manifest.gpu.l2_bytes if results.manifest.gpu else None
    fits = bool(l2 and part.work.bytes < l2)
    memory_bound = ceilings.memory_bound(part.work, part.tensor)
    if share > 1.2 and not (memory_bound and fits):
        evidence = (
            f"it is {times(share)} faster than its floor, so it does less, or cheaper, work than that assumes"
        )
        return Diagnosis("floor", "nothing that the floor counts", evidence, MAIN, fault=False)
    if memory_bound:
        reach = f"{percent(share)} of DRAM's ceiling"
        if share > 0.97:
            why = f"its {size(part.work.bytes)} fit in L2" if fits else "L2 may still hold part of its input"
            reach += f" ({why})"
        evidence = f"it moves its bytes at {bandwidth(part.bytes_per_s or 0)}, {reach}"
        return Diagnosis("floor", "memory bandwidth", evidence, MAIN, fault=False)
    pipe = "TF32" if part.tensor else "FP32"
    evidence = f"it sustains {flop_rate(part.flops_per_s or 0)}, {percent(share)} of the ceiling"
    return Diagnosis("floor", f"{pipe} arithmetic", evidence, MAIN, fault=False)


def small_grid(part: Part, results: Results) -> Diagnosis | None:
    sms, blocks = results.sm_count, part.blocks
    if not (sms and blocks and blocks <= 0.75 * sms):
        return None
    evidence = f"a grid of {counted(blocks, 'block')} leaves {sms - blocks:.0f} of the {sms} SMs empty"
    mechanism = "A block runs on one SM, so no tuning inside it can put the others to work."
    return Diagnosis("small-grid", "too few blocks", evidence, 1 - blocks / sms, mechanism)


def ragged_wave(part: Part, results: Results) -> Diagnosis | None:
    c, sms = part.counters, results.sm_count
    if not (c and sms and c.blocks and c.blocks > sms and c.sms_active and c.sms_active < 0.85):
        return None
    most = math.ceil(c.blocks / sms)
    lost = 1 - c.blocks / sms / most
    if lost < 0.15:
        return None
    evidence = (
        f"{counted(c.blocks, 'block')} over {sms} SMs give some {most} and others {most - 1}, and the "
        f"average SM is idle for {percent(1 - c.sms_active)} of the launch"
    )
    return Diagnosis("ragged-wave", "a ragged last wave", evidence, lost, "The busiest SM sets the time.")


def uncoalesced(part: Part, results: Results) -> Diagnosis | None:
    c = part.counters
    if c is None:
        return None
    # The more scattered kind, among those with sectors enough to account for the waste.
    most = max(c.sectors("ld") or 0, c.sectors("st") or 0)
    kinds = (kind for kind in ("ld", "st") if (c.sectors(kind) or 0) >= (WASTEFUL - 1) * most)
    access = max(kinds, key=lambda kind: c.sectors_per_request(kind) or 0)
    per_request = c.sectors_per_request(access)
    # Without ncu's ideal, only more sectors than 16-byte accesses need is sure to be waste.
    excess = c.sector_excess or (per_request or 0) / 16
    if excess < WASTEFUL or not per_request:
        return None
    kind = "load" if access == "ld" else "store"
    evidence = f"a warp's average {kind} touches {per_request:.3g} sectors"
    if c.sector_excess and (c.sectors("st") or 0) < 0.02 * (c.sectors() or 0):
        evidence += f" against an ideal {per_request / excess:.2g}"
    elif c.sector_excess:
        evidence += f", and the kernel's total is {times(excess)} the ideal"
    mechanism = (
        f"Memory is served in {SECTOR}-byte sectors, and L1 takes a separate step for each cache line that a "
        "warp touches, so scattered addresses cost time even when they hit."
    )
    pressure = max(c.l1_busy or 0, c.l2_busy or 0, c.dram_busy or 0, c.stalls.get("global memory", 0)) or 1
    return Diagnosis("uncoalesced", f"uncoalesced {kind}s", evidence, (1 - 1 / excess) * pressure, mechanism)


def bank_conflicts(part: Part, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and c.conflict_excess and c.conflict_excess >= WASTEFUL and c.shared_wavefronts):
        return None
    # An SM serves one wavefront a cycle.
    cycles = c.values.get("sm__cycles_active.avg", 0) * (results.sm_count or 0)
    pressure = min(1, c.shared_wavefronts / cycles) if cycles else c.l1_busy or 0
    evidence = f"shared memory takes {times(c.conflict_excess)} the wavefronts of conflict-free access"
    mechanism = "Threads of a warp that address different words of one bank are served one after another."
    weight = (1 - 1 / c.conflict_excess) * pressure
    return Diagnosis("bank-conflicts", "bank conflicts", evidence, weight, mechanism)


def _streaming_excess(part: Part, results: Results) -> float:
    """L2 traffic over the bytes needed, in a kernel that rereads nothing: a split L2 counts many twice."""
    add = results.profiles[part.variant, part.shape].parts.get("residual")
    return (
        add.counters.l2_bytes / add.work.bytes
        if add and add.work and add.counters and add.counters.l2_bytes
        else 2
    )


def rereads(part: Part, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and part.work):
        return None
    levels = (
        ("DRAM", c.dram_bytes, c.dram_busy, 1),
        ("L2", c.l2_bytes, c.l2_busy, _streaming_excess(part, results)),
    )
    for level, moved, busy, usual in levels:
        if moved and busy and busy >= 0.6 and (excess := moved / part.work.bytes / usual) >= WASTEFUL:
            evidence = (
                f"one call moves {size(moved)} through {level}, {times(excess)} what one pass over its data "
                f"would, and keeps it {percent(busy)} busy"
            )
            masked = "Only the causal half of the scores is needed; moving the masked half too is waste."
            mechanism = masked if level == "DRAM" and part.name in ("qk", "softmax", "pv") else ""
            weight = busy * (1 - 1 / excess)
            return Diagnosis("rereads", f"excess traffic to {level}", evidence, weight, mechanism)
    return None


def spills(part: Part, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and c.local_sectors):
        return None
    share = c.local_sectors / (c.local_sectors + (c.sectors("ld") or 0) + (c.sectors("st") or 0))
    if share < 0.2:
        return None
    evidence = (
        f"local memory accounts for {percent(share)} of its L1 sectors ({size(c.local_sectors * SECTOR)} a "
        "call)"
    )
    mechanism = "Values that don't fit in registers, or arrays indexed at run time, are kept in local memory."
    return Diagnosis("spills", "register spills", evidence, share * (c.l1_busy or 0.5), mechanism)


def low_occupancy(part: Part, results: Results) -> Diagnosis | None:
    """Few warps matter only when no unit is busy: then there is latency that more warps would hide."""
    c = part.counters
    if not (c and c.occupancy and c.occupancy < 0.3):
        return None
    if len(c.units) < FEWEST_UNITS or max(c.units.values()) >= 0.5:
        return None
    if small_grid(part, results):
        return None  # which says it better
    if c.occupancy_limit and c.occupancy < 0.7 * c.occupancy_limit and c.blocks and c.waves and c.waves < 1:
        why = f" because the grid has only {counted(c.blocks, 'block')}"
    elif c.occupancy_cap and c.occupancy_limit and c.occupancy_limit <= 0.5:
        why = f", capped at {counted(c.occupancy_cap[1], 'block')} an SM by {c.occupancy_cap[0]}"
    else:
        why = ""
    stall = stall_clause(c)
    evidence = f"occupancy is {percent(c.occupancy)}{why}" + (f", and {stall}" if stall else "")
    mechanism = "An SM hides a wait by switching to another warp, and here it often has none ready."
    return Diagnosis("occupancy", "too few warps", evidence, 0.4 * (1 - max(c.units.values())), mechanism)


def short_launch(part: Part, results: Results) -> Diagnosis | None:
    each = part.ms / part.launches
    if each >= SHORT_MS:
        return None
    evidence = f"each lasts only {duration(each)}"
    return Diagnosis("short", "the fixed cost of a launch", evidence, 0.45, fault=False)


def busiest_unit(part: Part, results: Results) -> Diagnosis | None:
    c = part.counters
    if not (c and c.units):
        return None
    unit = max(c.units, key=c.units.__getitem__)
    busy, stall = c.units[unit], stall_clause(c)
    if busy >= SATURATED:
        evidence = f"{unit} {percent(busy)} busy"
        if unit == "instruction issue" and part.name in PRODUCTS and not part.tensor and c.fma_busy:
            evidence += f" and the FP32 pipe only {percent(c.fma_busy)}"
        return Diagnosis("saturated", unit, evidence, MAIN, fault=False)
    if len(c.units) < FEWEST_UNITS:
        return None
    evidence = f"the busiest unit, {unit}, is at {percent(busy)} of its peak" + (
        f", and {stall}" if stall else ""
    )
    return Diagnosis("latency", "latency" if busy < 0.5 else NO_LIMITER, evidence, 0.15, fault=False)


RULES: tuple[Callable[[Part, Results], Diagnosis | None], ...] = (
    near_floor,
    small_grid,
    ragged_wave,
    uncoalesced,
    bank_conflicts,
    rereads,
    spills,
    low_occupancy,
    short_launch,
    busiest_unit,
)


def diagnose(part: Part, results: Results) -> list[Diagnosis]:
    """The weightiest first. A fault that accounts for little of the time is left out."""
    if floor := near_floor(part, results):
        return [floor]
    found = (diagnosis for rule in RULES if (diagnosis := rule(part, results)))
    return sorted((d for d in found if d.weight >= 0.15), key=lambda diagnosis: -diagnosis.weight)


def idle_tensor_cores(parts: Iterable[Part]) -> list[Part]:
    """The matrix products that ncu saw make no use of them."""
    measured = (p for p in parts if p.name in PRODUCTS and p.counters and p.counters.tensor_busy is not None)
    return [part for part in measured if not part.tensor]


def diagnose_host(profile: Profile) -> Diagnosis | None:
    """Why the GPU sits idle between launches, if it does. The weight is the measured share of the pass."""
    timeline = profile.timeline
    if timeline is None or not timeline.api_calls:
        return None
    span = f"of a {duration(timeline.span_ms)} pass"
    if (work := timeline.host_work) and work.idle_ms >= 0.02 * timeline.span_ms:
        calls = listed(f"{count:,} `{name}`" for name, count in list(work.calls.items())[:3])
        places = listed(dict.fromkeys(group_noun(group_of(part)) for part in work.parts))
        evidence = (
            f"each pass makes {calls} calls from inside {places}, and the GPU stands idle around them for "
            f"{duration(work.idle_ms)} {span}"
        )
        mechanism = (
            "Such calls wait for the GPU or go to the driver, so the host can't queue launches ahead. "
            "Buffers and handles can be made once, outside the pass, and a stream keeps its launches in "
            "order without a synchronize."
        )
        return Diagnosis(
            "host-work", "host work on every call", evidence, work.idle_ms / timeline.span_ms, mechanism
        )
    if timeline.idle_share < IDLE_GPU:
        return None
    evidence = (
        f"the GPU is idle for {duration(timeline.idle_ms)} {span} ({percent(timeline.idle_share)}), "
        f"in the gaps between {len(timeline.launches):,} launches"
    )
    return Diagnosis("launch-gaps", "the gaps between launches", evidence, timeline.idle_share, fault=False)


def underfilled_matmuls(profile: Profile, results: Results) -> list[Part]:
    return [part for part in profile.among(MATMULS) if small_grid(part, results)]
