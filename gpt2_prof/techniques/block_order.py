"""Block order for L2: blocks that run together are given tiles that share their operands."""

from gpt2_prof.analysis.limits import SATURATED
from gpt2_prof.core.metrics import DRAM_READS, L2_HITS
from gpt2_prof.core.units import percent, size, times
from gpt2_prof.core.words import capital, sentences
from gpt2_prof.ops import noun
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import (
    bottleneck,
    fell,
    other_gain,
    outcome,
    rose,
    shifted,
    sped_up,
)
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import (
    CountedPair,
    Evidence,
    HeadingRemark,
    Judgement,
    Technique,
    in_changed_kernels,
)
from gpt2_prof.toolchain.indexing import Indexing
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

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


def _fits(evidence: Evidence, pair: CountedPair) -> str | None:
    gpu, work = evidence.results.manifest.gpu, pair.new.work
    if not (gpu and gpu.l2_bytes and work and work.bytes < gpu.l2_bytes):
        return None
    return f"Its {size(work.bytes)} of operands fit in the {size(gpu.l2_bytes)} of L2 in any order."


def _other_gain(pairs: list[CountedPair]) -> str | None:
    gains = [
        (pair.old.ms / pair.new.ms, pair.new.name)
        for pair in pairs
        if sped_up(pair.old, pair.new) and not (_moves(pair) or rose(pair.before.l2_hits, pair.after.l2_hits))
    ]
    if not gains:
        return None
    gain, name = max(gains)
    return f"{capital(noun(name))} gains {times(gain)} without more hits or less traffic, so not from L2."


def _pair(evidence: Evidence) -> CountedPair | None:
    pairs = (pair for pair in evidence.counted_pairs if pair.before.dram_bytes and pair.after.dram_bytes)
    return max(pairs, key=_moves, default=None)


def paragraph(evidence: Evidence) -> str | None:
    if not (pair := _pair(evidence)):
        return None
    old, before, new, after = pair
    traffic = shifted("DRAM traffic", before.dram_bytes, after.dram_bytes, size)
    limit, is_level = outcome(pair), not (sped_up(old, new) or sped_up(new, old))
    if before.dram_busy is not None and before.dram_busy < SATURATED / 2 and is_level:
        instead = f", while {busy}" if (busy := bottleneck(after)) else ""
        limit = f"DRAM was only {percent(before.dram_busy)} busy{instead}, so there was little to gain."
    return sentences(
        f"In {noun(new.name)}, {traffic}.",
        None if _moves(pair) else _fits(evidence, pair),
        limit,
        other_gain(pair, "the order"),
        _other_gain(evidence.counted_pairs),
    )


def remark(pair: CountedPair) -> HeadingRemark | None:
    was, now = pair.before.dram_bytes, pair.after.dram_bytes
    if not (was and now and fell(was, now, MOVES)):
        return None
    return HeadingRemark(
        f"{noun(pair.new.name)} needs {times(was / now)} less DRAM traffic", is_as_promised=True
    )


TECHNIQUE = Technique(
    "block-order",
    (L2_HITS, DRAM_READS),
    paragraph,
    build_rule=lambda seen: in_changed_kernels(seen, _reorders),
    pair=_pair,
    rows=(readings.L2_HIT_RATE, readings.DRAM_READS, readings.DRAM_THROUGHPUT),
    remark=remark,
)
