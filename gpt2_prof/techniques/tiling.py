"""Joint register and shared-memory tiling."""

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import FP32_PIPE, GLOBAL_LOADS, INSTRUCTIONS, SHARED_WAVEFRONTS
from gpt2_prof.core.units import number, percent, times
from gpt2_prof.core.words import at, sentences
from gpt2_prof.ops import PRODUCTS, noun
from gpt2_prof.techniques.technique import Answer, Evidence, Technique, clauses, moved
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits


def rule(kernel: Kernel) -> tuple[Answer, str]:
    found = traits(kernel)
    if found.shared_operands and found.reuses_operands:
        return "yes", "reuses in registers what it stages in shared memory"
    if found.tensor_formats:
        return "unsure", "multiplies on tensor cores"
    if found.exchanges and (found.local_arrays or found.has_calls):
        return "unsure", "keeps its tile in local memory or behind a call, where reuse can't be seen"
    if found.shared_operands:
        return "no", "tiles in shared memory only: each loaded value goes into one product"
    return "no", "takes no operand from shared memory"


def _per_multiply_add(part: PartProfile, count: float | None) -> float | None:
    """A count of warp-wide events, for each multiply-add of one thread."""
    return 32 * count / (part.work.flops / 2) if count is not None and part.work else None


def paragraph(evidence: Evidence) -> str | None:
    if not (pair := evidence.main_pair(PRODUCTS)):
        return None
    old, before, new, after = pair
    loads = None
    if (was := before.requests()) and (now := after.requests()):
        direction = f"fall by {times(was / now)}" if now < was else f"rise by {times(now / was)}"
        change = f"global load instructions {direction}"
        if 0.9 < now / was < 1.1:
            change = "the count of global load instructions hardly changes"
        loads = f"In {noun(new.name)}{at(new.shape)} {change}."
    excess = after.sector_excess or 0
    was, now = _per_multiply_add(old, before.instructions), _per_multiply_add(new, after.instructions)
    return sentences(
        "Tiling aims to make each loaded value feed many multiply-adds, by sharing it through shared memory "
        "and keeping a patch of outputs in registers.",
        loads,
        f"ncu counts no use of shared memory in {noun(new.name)}." if after.shared_wavefronts == 0 else None,
        0 < excess < 1.2
        and (before.sector_excess or 0) > 1.5
        and f"The loads that remain are coalesced ({times(excess)} the ideal sectors).",
        clauses(
            moved("the count of instructions for each multiply-add", was, now, number),
            moved("use of the FP32 pipe", before.fma_busy, after.fma_busy, percent),
        ),
    )


TECHNIQUE = Technique("tiling", (GLOBAL_LOADS, SHARED_WAVEFRONTS, INSTRUCTIONS, FP32_PIPE), paragraph, rule)
