"""`cp.async` pipelines: the next tile goes straight to shared memory while this one is multiplied."""

from gpt2_prof.analysis.counters import SCATTERED, Counters, WarpState
from gpt2_prof.core.metrics import ASYNC_COPIES, REGISTERS
from gpt2_prof.core.units import large_count, percent, times
from gpt2_prof.core.words import capital, sentences
from gpt2_prof.techniques.effects import fell, other_gain, outcome, rose, shared_memory_cost, shifted, where
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique, clauses, in_changed_kernels, moved
from gpt2_prof.toolchain.ptx import Kernel

IDEA = (
    "`cp.async` copies from global to shared memory without passing through registers, so the next tile can "
    "load while this one is multiplied."
)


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


def _overlap(before: Counters, after: Counters) -> str | None:
    was, now = (counters.stalls.get(WarpState.GLOBAL_MEMORY) for counters in (before, after))
    wait = shifted("The share of a warp's time that it waits for global memory", was, now, percent)
    return (
        wait and f"{wait}, {'as overlapping intends' if fell(was, now, 1.25) else 'which shows no overlap'}."
    )


def _conflicts(before: Counters, after: Counters) -> str | None:
    was, now = before.conflict_excess, after.conflict_excess
    if not (was and now and rose(was, now, 1.25)):
        return None
    return f"Shared memory now takes {times(now)} the ideal wavefronts against {times(was)}."


def _scattering(after: Counters) -> str | None:
    if not (after.async_copies and (after.sector_excess or 0) > SCATTERED and after.sectors_per_load):
        return None
    return (
        f"The copies are scattered, with {after.sectors_per_load:.3g} sectors in each, and each sector "
        "takes a wavefront of shared memory."
    )


def paragraph(evidence: Evidence) -> str | None:
    if not (pairs := evidence.counted_pairs):
        return None
    _, before, new, after = pair = max(pairs, key=lambda pair: bool(pair.after.async_copies))
    if after.async_copies == 0:
        return sentences(IDEA, f"But ncu counts no such instruction in {where(new)}.", outcome(pair))
    copies = f"{large_count(after.async_copies)} such copies a call" if after.async_copies else None
    return sentences(
        IDEA,
        f"{capital(where(new))} {f'makes {copies}' if copies else 'is the costliest part that changed'}.",
        _overlap(before, after),
        clauses(moved("the count of registers a thread", before.registers, after.registers, "{:.0f}".format)),
        outcome(pair),
        _conflicts(before, after),
        _scattering(after),
        other_gain(pair, "`cp.async`") if copies else None,
        shared_memory_cost(before, after),
    )


TECHNIQUE = Technique(
    "cp-async",
    (ASYNC_COPIES, REGISTERS),
    paragraph,
    build_rule=lambda seen: in_changed_kernels(seen, _copies),
)
