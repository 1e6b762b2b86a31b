"""`cp.async` pipelines: the next tile goes straight to shared memory while this one is multiplied."""

from gpt2_prof.analysis.counters import SCATTERED, Counters, WarpState
from gpt2_prof.core.metrics import ASYNC_COPIES, REGISTERS
from gpt2_prof.core.units import percent, times
from gpt2_prof.core.words import sentences
from gpt2_prof.ops import noun
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import fell, other_gain, outcome, rose, shared_memory_cost, shifted
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import (
    CountedPair,
    Evidence,
    HeadingRemark,
    Judgement,
    Technique,
    in_changed_kernels,
)
from gpt2_prof.toolchain.ptx import Kernel


def _copies(_: Inspection, kernel: Kernel) -> Judgement:
    if not any(opcode.startswith(("cp.async.ca", "cp.async.cg")) for opcode in kernel.opcodes):
        bulk = any(opcode.startswith("cp.async.bulk") for opcode in kernel.opcodes)
        return (
            ("unsure", "has only TMA copies, which the course's GPU lacks")
            if bulk
            else ("no", "has no cp.async")
        )
    waits = [step for code in kernel.functions for step in code if step.opcode == "cp.async.wait_group"]
    if depth := max((int(step.operands[0]) for step in waits if step.operands[0].isdigit()), default=0):
        return "yes", f"has cp.async, and goes on with {depth} of its groups of copies in flight"
    return "yes", "has cp.async; a run's stalls show whether the copies overlap the arithmetic"


def _overlap(pair: CountedPair) -> str | None:
    was, now = (counters.stalls.get(WarpState.GLOBAL_MEMORY) for counters in (pair.before, pair.after))
    if not (wait := shifted("a warp's wait for global memory", was, now, percent)):
        return None
    verdict = "as overlapping intends" if fell(was, now, 1.25) else "which shows no overlap"
    return f"In {noun(pair.new.name)}, {wait} of its time, {verdict}."


def _conflicts(before: Counters, after: Counters) -> str | None:
    was, now = before.conflict_excess, after.conflict_excess
    if not (was and now and rose(was, now, 1.25)):
        return None
    return f"Shared memory now takes {times(now)} the ideal wavefronts against {times(was)}."


def _scattering(after: Counters) -> str | None:
    if not (after.async_copies and (after.sector_excess or 0) > SCATTERED and after.sectors_per_load):
        return None
    return (
        f"Each copy is scattered over {after.sectors_per_load:.0f} sectors, and takes a wavefront for each."
    )


def _pair(evidence: Evidence) -> CountedPair | None:
    return max(evidence.counted_pairs, key=lambda pair: bool(pair.after.async_copies), default=None)


def paragraph(evidence: Evidence) -> str | None:
    if not (pair := _pair(evidence)):
        return None
    _, before, new, after = pair
    if after.async_copies == 0:
        return sentences(f"ncu counts no `cp.async` in {noun(new.name)}.", outcome(pair))
    return sentences(
        _overlap(pair),
        outcome(pair),
        _conflicts(before, after),
        _scattering(after),
        other_gain(pair, "`cp.async`") if after.async_copies else None,
        shared_memory_cost(before, after) if fell(before.occupancy, after.occupancy, 1.1) else None,
    )


def remark(pair: CountedPair) -> HeadingRemark | None:
    was, now = (counters.stalls.get(WarpState.GLOBAL_MEMORY) for counters in (pair.before, pair.after))
    return (
        HeadingRemark("warps wait less for global memory", is_as_promised=True)
        if fell(was, now, 1.25)
        else None
    )


TECHNIQUE = Technique(
    "cp-async",
    (ASYNC_COPIES, REGISTERS),
    paragraph,
    build_rule=lambda seen: in_changed_kernels(seen, _copies),
    pair=_pair,
    rows=(readings.LONG_SCOREBOARD, readings.ASYNC_COPIES, readings.REGISTERS),
    remark=remark,
)
