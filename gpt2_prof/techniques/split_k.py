"""Split-K: several blocks share the inner dimension of one output tile."""

import math
import re

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core import BASELINE
from gpt2_prof.core.metrics import GRID_SIZE
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, capital, counted, named
from gpt2_prof.ops import MATMULS, noun
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import (
    CountedPair,
    Evidence,
    Judgement,
    Technique,
    in_changed_kernels,
    with_counters,
)
from gpt2_prof.toolchain.indexing import Indexing, adds_atomically
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits
from gpt2_prof.workspace.assignment import CUBLAS, SPLIT_K

NAMED = re.compile(r"(?i:(?:split|stream)_?k)(?![a-z])")


def _splits(inspection: Inspection, kernel: Kernel) -> Judgement:
    if not traits(kernel).multiplies:
        return "no", "is no matrix product"
    program = inspection.build.program
    beside = {other for reach in program.ops.values() if kernel in reach.kernels for other in reach.kernels}
    second = any(not traits(other).multiplies for other in beside.intersection(inspection.kernels))
    signals = any(opcode.startswith(("atom", "red.", "membar", "fence", "mapa")) for opcode in kernel.opcodes)
    if not (second or signals):
        within = traits(kernel).reduction or NAMED.search(kernel.symbol)
        return "unsure" if within else "no", "nothing adds its sums to another block's"
    how = "with atomics" if adds_atomically(kernel) else "afterwards"
    indexing = Indexing(kernel)
    # In attention, the axis that counts the heads moves both operands too.
    axis = indexing.axis_in_both_operands
    if axis and (adds_atomically(kernel) or kernel in program.ops["matmul"].kernels):
        return "yes", f"blockIdx.{axis} picks a slice of both operands, and the sums are added {how}"
    if NAMED.search(kernel.symbol) and (indexing.block_cuts or indexing.pointers_by_axis["z"]):
        return "yes", f"is named for it, takes a slice by its block's index, and the sums are added {how}"
    return "unsure", "no index that picks a slice of K was recognised"


def _most_changed(evidence: Evidence) -> tuple[PartProfile, PartProfile] | None:
    """Return a matmul at the smallest shape, where split-K is of most use. One with more blocks comes first.

    It is set against the variant that this builds on, or else against the best that doesn't split.
    """
    results, before, after = evidence.results, evidence.changes[0].before, evidence.changes[0].after
    excluded = {*evidence.using(SPLIT_K), *evidence.using(CUBLAS)}
    profiles = results.profiles_beside(after.variant, after.shape)
    others = [p for p in profiles if p.variant not in excluded and p.ms_of(MATMULS)]
    fastest = min(others, key=lambda profile: profile.ms_of(MATMULS), default=None)
    rival = fastest if before.variant == BASELINE else before
    pairs = [(old, new) for new in after.among(MATMULS) if rival for old in rival.among([new.name])]
    right = [(old, new) for old, new in pairs if not (old.wrong or new.wrong)]
    return max(right, key=lambda pair: (_has_more_blocks(*pair), abs(pair[0].ms - pair[1].ms)), default=None)


def _has_more_blocks(old: PartProfile, new: PartProfile) -> bool:
    return (new.blocks or 0) > (old.blocks or math.inf)


def _pair(evidence: Evidence) -> CountedPair | None:
    return next(iter(with_counters(filter(None, [_most_changed(evidence)]))), None)


def paragraph(evidence: Evidence) -> str | None:
    if not (found := _most_changed(evidence)):
        return None
    (old, new), sms = found, evidence.results.sm_count
    if not _has_more_blocks(old, new):
        return f"No matmul{at(new.shape)} has more blocks than in {named(old.variant)}."
    return (
        f"{capital(noun(new.name))}{at(new.shape)} launches {counted(new.blocks or 0, 'block')}"
        f"{f' for {sms} SMs' if sms else ''} where {named(old.variant)} launches {old.blocks:,.0f}, and "
        f"takes {duration(new.ms)} against {duration(old.ms)}, the additions included."
    )


TECHNIQUE = Technique(
    SPLIT_K,
    (GRID_SIZE,),
    paragraph,
    build_rule=lambda seen: in_changed_kernels(seen, _splits),
    parts=lambda _: MATMULS,
    pair=_pair,
    rows=(readings.GRID_SIZE, readings.OCCUPANCY, readings.INSTRUCTIONS),
)
