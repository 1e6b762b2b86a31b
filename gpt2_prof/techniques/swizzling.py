"""Swizzling: each row of a shared tile keeps its values in another order."""

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core.metrics import INSTRUCTIONS, ratio
from gpt2_prof.core.units import times
from gpt2_prof.core.words import sentences
from gpt2_prof.source.lexer import masked
from gpt2_prof.techniques import padding, readings
from gpt2_prof.techniques.bank_conflicts import COUNTERS, conflict_pair, conflict_paragraph, conflict_remark
from gpt2_prof.techniques.effects import rose, shared_memory_cost
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique, in_changed_kernels
from gpt2_prof.toolchain.indexing import Indexing, uses_shared_memory
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits


def _swizzles(inspection: Inspection, kernel: Kernel) -> Judgement:
    if not uses_shared_memory(kernel):
        return "no", "uses no shared memory"
    if not Indexing(kernel).xors_shared_addresses:
        return "unsure", "no XOR goes into a shared address, and no other permutation is recognised"
    # The compiler makes XORs of its own, and a butterfly reduction finds its partner with one.
    written = any(
        "^" in code or "Swizzle" in code for code in map(masked, inspection.build.sources.texts.values())
    )
    if written and traits(kernel).reduction != "shared memory":
        return "yes", "permutes its shared addresses with an XOR"
    return "unsure", "an XOR goes into a shared address, but perhaps not as a swizzle"


def rule(inspection: Inspection) -> Judgement:
    """Judge whether the overlay swizzles.

    A tile can also be swizzled by rotating its rows, but then nobody would pad it.
    """
    xors = any(Indexing(kernel).xors_shared_addresses for kernel in inspection.kernels)
    if not xors and padding.rule(inspection)[0] == "yes":
        return "no", "no XOR goes into a shared address"
    return in_changed_kernels(inspection, _swizzles)


def _cost(before: Counters, after: Counters) -> str | None:
    more = ratio(after.instructions, before.instructions)
    return sentences(
        bool(more and rose(1, more)) and f"The price is {times(more or 1)} as many instructions.",
        shared_memory_cost(before, after),
    )


def paragraph(evidence: Evidence) -> str | None:
    return conflict_paragraph(evidence, "swizzling", _cost)


TECHNIQUE = Technique(
    "swizzling",
    (*COUNTERS, INSTRUCTIONS),
    paragraph,
    build_rule=rule,
    pair=conflict_pair,
    rows=(readings.EXCESS_WAVEFRONTS, readings.INSTRUCTIONS, readings.OCCUPANCY),
    remark=conflict_remark,
)
