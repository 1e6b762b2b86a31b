"""Each diagnosis in words."""

from collections.abc import Sequence

from gpt2_prof.analysis import causes
from gpt2_prof.analysis.causes import Diagnosis
from gpt2_prof.analysis.counters import Stall
from gpt2_prof.core.units import bandwidth, duration, flop_rate, percent, size, times
from gpt2_prof.core.words import brief, counted, listed
from gpt2_prof.ops import OP_OF_PART
from gpt2_prof.techniques.effects import CAP_NAMES, UNIT_NAMES

NO_LIMITER = "none found"
STALL_MEANINGS = {
    "long_scoreboard": "waiting for global memory",
    "short_scoreboard": "waiting for shared memory or a special function",
    "lg_throttle": "queueing for the load/store unit",
    "tex_throttle": "queueing for the texture or FP64 unit",
    "drain": "waiting for its stores at the end",
    "mio_throttle": "queueing for shared memory",
    "barrier": "waiting at a barrier",
    "math_pipe_throttle": "queueing for an arithmetic pipe",
    "wait": "waiting out the latency of arithmetic",
    "gmma": "waiting for the tensor cores",
    "no_instruction": "waiting for instructions",
    "imc_miss": "waiting for the constant cache",
}
# Why each cause costs time.
MECHANISMS: dict[type[Diagnosis], str] = {
    causes.SmallGrid: "A block runs on one SM, so no tuning inside it can put the others to work.",
    causes.RaggedWave: "The busiest SM sets the time.",
    causes.Uncoalesced: "L1 takes a separate step for each cache line that a warp touches, so scattered "
    "addresses cost time even when they hit.",
    causes.DoublePrecision: "One double, even a constant without `f`, turns each operation that it reaches "
    "into FP64.",
    causes.Printing: "A kernel's `printf` writes to one buffer for the whole GPU, and holds up its warp.",
    causes.BankConflicts: "Threads of a warp that address different words of one bank are served one after "
    "another.",
    causes.ExcessTraffic: "Only the causal half of the scores is needed, so reading or writing the masked "
    "half is waste, even if it is zeros.",
    causes.Spills: "Values that don't fit in registers, or arrays indexed at run time, are kept in local "
    "memory.",
    causes.LowOccupancy: "An SM hides a wait by switching to another warp, and here it often has none ready.",
    causes.HostCalls: "Such a call waits for the GPU or the driver, so the host can't queue launches ahead.",
}


def mechanism_of(diagnosis: Diagnosis) -> str | None:
    if isinstance(diagnosis, causes.ExcessTraffic) and not diagnosis.has_masked_scores:
        return None
    return MECHANISMS.get(type(diagnosis))


def and_stall(stall: Stall | None) -> str:
    if stall is None:
        return ""
    meaning = STALL_MEANINGS.get(stall.reason, "stalled")
    return f", and warps spend {percent(stall.share)} of their time {meaning} (`{stall.reason}`)"


def _names(kernels: Sequence[str]) -> str:
    names = listed(f"`{brief(kernel, 70)}`" for kernel in kernels[:3])
    return f"{names} {'run' if len(kernels) > 1 else 'runs'}"


def _floor(d: causes.AtFloor) -> tuple[str, str]:
    if d.beats_floor:
        why = f"it is {times(d.reach)} faster than its floor"
        return "nothing that the floor counts", f"{why}, so it does less, or cheaper, work than that assumes"
    if not d.memory_bound:
        rate, pipe = flop_rate(d.part.flops_per_s or 0), d.part.arithmetic
        return f"{pipe} arithmetic", f"it sustains {rate}, {percent(d.reach)} of the ceiling"
    why = f"its {size(d.bytes_in_l2)} fit in L2" if d.bytes_in_l2 else "L2 may still hold part of its input"
    reach = f"{percent(d.reach)} of DRAM's ceiling" + (f" ({why})" if d.reach > 0.97 else "")
    return "memory bandwidth", f"it moves its bytes at {bandwidth(d.part.bytes_per_s or 0)}, {reach}"


def _name_and_evidence(d: Diagnosis) -> tuple[str, str]:
    match d:
        case causes.AtFloor():
            return _floor(d)
        case causes.SmallGrid():
            empty = f"{d.sms - d.blocks:.0f} of the {d.sms} SMs"
            grid = "one of its grids, with {}," if d.has_others else "a grid of {}"
            return "too few blocks", f"{grid.format(counted(d.blocks, 'block'))} leaves {empty} empty"
        case causes.RaggedWave():
            return "a ragged last wave", (
                f"{counted(d.blocks, 'block')} over {d.sms} SMs give some {d.most} and others {d.most - 1}, "
                f"and the average SM is idle for {percent(d.idle)} of the launch"
            )
        case causes.Uncoalesced(access=None):
            return "uncoalesced access", (
                f"the kernel touches {times(d.excess or 1)} the ideal count of sectors, and whether in loads "
                "or stores is unknown"
            )
        case causes.Uncoalesced():
            text = f"a warp's average {d.access} touches {d.sectors:.3g} sectors"
            if d.ideal:
                text += f" against an ideal {d.ideal:.2g}"
            elif d.excess:
                text += f", and the kernel's total is {times(d.excess)} the ideal"
            return f"uncoalesced {d.access}s", text
        case causes.BankConflicts():
            text = f"shared memory takes {times(d.excess)} the wavefronts of conflict-free access"
            return "bank conflicts", text
        case causes.ExcessTraffic():
            level, data = UNIT_NAMES[d.level], f"for {size(d.needed)} of data"
            if d.streamed > 1.1 * d.needed:
                data = (
                    f"where streaming its {size(d.needed)} of data once would move about {size(d.streamed)}"
                )
            text = (
                f"one call moves {size(d.moved)} through {level} {data}, and keeps it {percent(d.busy)} busy"
            )
            return f"excess traffic to {level}", text
        case causes.MaskedHalf():
            return (
                "work on masked scores",
                "the library computes all T×T scores, of which the mask hides half",
            )
        case causes.Spills():
            text = f"local memory accounts for {percent(d.share)} of its L1 sectors ({size(d.moved)} a call)"
            return "register spills", text
        case causes.LowOccupancy():
            why = f" because the grid has only {counted(d.grid_blocks, 'block')}" if d.grid_blocks else ""
            if d.cap:
                why = f", capped at {counted(d.cap.blocks, 'block')} an SM by {CAP_NAMES[d.cap.resource]}"
            return "too few warps", f"occupancy is {percent(d.occupancy)}{why}{and_stall(d.stall)}"
        case causes.ShortLaunch():
            return "the fixed cost of a launch", f"each launch lasts only {duration(d.ms)}"
        case causes.Saturated():
            fp32 = f" and the FP32 pipe only {percent(d.fp32_busy)}" if d.fp32_busy else ""
            return UNIT_NAMES[d.unit], f"{UNIT_NAMES[d.unit]} {percent(d.busy)} busy{fp32}"
        case causes.NoBusyUnit():
            text = f"the busiest unit, {UNIT_NAMES[d.unit]}, is at {percent(d.busy)} of its peak"
            return "latency" if d.is_latency else NO_LIMITER, text + and_stall(d.stall)
        case causes.DoublePrecision():
            seen = [f"{percent(d.share)} of its instructions are FP64"] if d.share else []
            seen += [f"the FP64 pipe is {percent(d.busy)} busy"] if d.busy else []
            unseen = "the source computes in double, and the SM is busy with something other than FP32"
            return "double precision", listed(seen) or unseen
        case causes.Printing():
            text = f"a pass prints {counted(d.lines, 'line')}" if d.lines else "the kernel calls `printf`"
            return "printing", text
        case causes.ManyLaunches():
            grid = f", each of {counted(d.grid.blocks, 'block')} for {d.grid.sms} SMs" if d.grid else ""
            text = f"one call makes {d.launches:,.0f} launches of {duration(d.each_ms)}{grid}"
            return "many small launches", text
        case causes.RepeatedWeightWork():
            text = f"{_names(d.kernels)} over the weights in every call, though they never change"
            return "repeated work on the weights", text
        case causes.HelperPasses():
            return "helper kernels", f"{_names(d.kernels)} beside the product itself"
        case causes.PlainFp32Library():
            text = f"the tensor cores stay idle, though their TF32 ceiling is {times(d.faster)} FP32's"
            return "plain FP32 in cuBLAS", text
        case causes.HostCalls(work=work):
            ops = (f"`{OP_OF_PART[part].function}`" if part in OP_OF_PART else "an op" for part in work.parts)
            places = listed(dict.fromkeys(ops))
            calls = f"{work.count:,} `{work.call}` {'call' if work.count == 1 else 'calls'}"
            return f"`{work.call}` in every call", f"each pass makes {calls}, inside {places}"
        case causes.LaunchGaps():
            return "the gaps between launches", (
                f"the GPU is idle for {duration(d.idle_ms)} of a {duration(d.pass_ms)} pass "
                f"({percent(d.weight)}), in the gaps between {d.launches:,} launches"
            )
    raise NotImplementedError(type(d).__name__)


def cause_of(diagnosis: Diagnosis) -> str:
    """As a sentence names it."""
    return _name_and_evidence(diagnosis)[0]


def evidence_of(diagnosis: Diagnosis) -> str:
    """A clause with the measurements that show it."""
    return _name_and_evidence(diagnosis)[1]


def cause_and_evidence(diagnosis: Diagnosis) -> str:
    return ": ".join(_name_and_evidence(diagnosis))
