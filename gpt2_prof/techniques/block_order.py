"""Block order for L2: blocks that run together are given tiles that share their operands."""

from gpt2_prof.analysis.limits import SATURATED
from gpt2_prof.core.metrics import DRAM_READS, L2_HITS
from gpt2_prof.core.units import percent, size, times
from gpt2_prof.core.words import capital, listed, sentences
from gpt2_prof.ops import noun
from gpt2_prof.techniques.effects import (
    fell,
    occupancy_shift,
    other_gain,
    outcome,
    rose,
    shifted,
    sped_up,
    where,
)
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import CountedPair, Evidence, Judgement, Technique, in_changed_kernels
from gpt2_prof.toolchain.indexing import Indexing
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

IDEA = (
    "Blocks that run at the same time share L2, so their order decides how often an operand comes from DRAM."
)
MOVES = 1.25  # ncu's DRAM bytes vary with what is still in L2 when a kernel ends


def _reorders(inspection: Inspection, kernel: Kernel) -> Judgement:
    if not traits(kernel).multiplies:
        return "no", "is no matrix product"
    indexing = Indexing(kernel)
    # A block's number is also taken apart to find its batch or its slice of K.
    if indexing.renumbers_blocks and inspection.hints_at(r"group|swizzl|raster|order|panel|\bL2"):
        return "yes", "renumbers its blocks before it picks a tile"
    old = [Indexing(earlier).pointers_by_axis for earlier in inspection.replaced(kernel)]
    if not indexing.block_cuts and not traits(kernel).has_calls and indexing.pointers_by_axis in old:
        return "no", "takes its tile straight from blockIdx, as before"
    return "unsure", "no regrouping of its blocks was recognised"


def _moves(pair: CountedPair) -> float:
    was, now = pair.before.dram_bytes, pair.after.dram_bytes
    return abs((was or 0) - (now or 0)) if fell(was, now, MOVES) or rose(was, now, MOVES) else 0


def _fits(evidence: Evidence, pairs: list[CountedPair], subject: str) -> str | None:
    gpu = evidence.results.manifest.gpu
    needed = [new.work.bytes for _, _, new, _ in pairs if new.work]
    if not (gpu and gpu.l2_bytes and needed and len(needed) == len(pairs) and max(needed) < gpu.l2_bytes):
        return None
    most = "at most " if len(needed) > 1 else ""
    return (
        f"{subject} operands, {most}{size(max(needed))}, fit in the {size(gpu.l2_bytes)} of L2 in any order."
    )


def _other_gains(unmoved: list[CountedPair]) -> str | None:
    gains = [
        f"{noun(new.name)} is {times(old.ms / new.ms)} faster"
        for old, before, new, after in unmoved
        if sped_up(old, new) and not rose(before.l2_hits, after.l2_hits)
    ]
    text = "without more hits or less traffic, so L2 does not explain that."
    return f"{capital(listed(gains))} {text}" if gains else None


def paragraph(evidence: Evidence) -> str | None:
    if not (
        pairs := [pair for pair in evidence.counted_pairs if pair.before.dram_bytes and pair.after.dram_bytes]
    ):
        return None
    old, before, new, after = pair = max(pairs, key=_moves)
    counts = [
        shifted("L2's hit rate", before.l2_hits, after.l2_hits, percent),
        shifted("a call's DRAM traffic", before.dram_bytes, after.dram_bytes, size),
    ]
    unmoved = [other for other in pairs if not _moves(other)]
    return sentences(
        IDEA,
        f"In {where(new)}, {listed(filter(None, counts))}.",
        None if _moves(pair) else _fits(evidence, [pair], "Its"),
        outcome(pair),
        before.dram_busy is not None
        and before.dram_busy < SATURATED / 2
        and not sped_up(old, new)
        and f"DRAM was only {percent(before.dram_busy)} busy, so less traffic has little time to save.",
        other_gain(pair, "the order"),
        occupancy_shift(before, after),
        _fits(evidence, unmoved, "Elsewhere the traffic hardly moves, since a call's")
        if _moves(pair)
        else None,
        _other_gains(unmoved),
    )


TECHNIQUE = Technique(
    "block-order",
    (L2_HITS, DRAM_READS),
    paragraph,
    build_rule=lambda seen: in_changed_kernels(seen, _reorders),
)
