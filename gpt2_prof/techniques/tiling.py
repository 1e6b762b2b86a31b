"""Joint register and shared-memory tiling."""

import re

from gpt2_prof.analysis.counters import Unit
from gpt2_prof.core.metrics import FP32_PIPE, GLOBAL_LOADS, INSTRUCTIONS, SHARED_WAVEFRONTS
from gpt2_prof.core.units import percent, times
from gpt2_prof.core.words import capital, listed, named, sentences
from gpt2_prof.ops import PRODUCTS, noun
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import bottleneck, fell, outcome, pipe_remark, rose, sped_up
from gpt2_prof.techniques.technique import Answer, CountedPair, Evidence, Technique, moved
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

LIBRARY_TILE = re.compile(r"(?:tilesize|sgemm_)(\d+)x(\d+)")  # in the name of one of cuBLAS's kernels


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


def _reuse(pair: CountedPair) -> str | None:
    old, before, new, after = pair
    if not ((was := before.requests()) and (now := after.requests())):
        return None
    rival = "cuBLAS's" if old.in_library else f"{named(old.variant)}'s"
    if rose(was, now, 1.1):
        tile = LIBRARY_TILE.search(old.main.kernel_full) if old.in_library else None
        is_larger = tile and rose(old.blocks, new.blocks, 1.5)
        why = f", whose larger {tile[1]}×{tile[2]} tile reuses each value more" if tile and is_larger else ""
        return (
            f"{capital(noun(new.name))} makes {times(now / was)} as many global loads as {rival} kernel{why}"
        )
    if not fell(was, now, 1.1):
        return f"{capital(noun(new.name))} makes about as many global loads as {rival} kernel"
    why = "Reusing each loaded value" if sped_up(old, new) and after.shared_wavefronts else "The new kernel"
    return f"{why} cuts the global loads of {noun(new.name)} by {times(was / now)}"


def paragraph(evidence: Evidence) -> str | None:
    if not (pair := evidence.main_pair(PRODUCTS)):
        return None
    change, before, after = evidence.changes[-1], pair.before, pair.after
    reuse, pipe = _reuse(pair), moved("the FP32 pipe's activity", before.fma_busy, after.fma_busy, percent)
    products = change.after.among(name for name in PRODUCTS if name in change.touched)
    untiled = listed(noun(p.name) for p in products if p.counters and p.counters.shared_wavefronts == 0)
    limit = bottleneck(after) if sped_up(pair.new, pair.old) else None
    cost = (
        f"{capital(limit)}, and {pipe}."
        if limit and pipe and after.busiest is Unit.L1 and fell(before.fma_busy, after.fma_busy)
        else None
    )
    return sentences(
        reuse and f"{reuse}{f', and {pipe}' if pipe and not cost else ''}.",
        cost or outcome(pair),
        untiled and f"There is no tiling in {untiled}: ncu counts no use of shared memory.",
    )


TECHNIQUE = Technique(
    "tiling",
    (GLOBAL_LOADS, SHARED_WAVEFRONTS, INSTRUCTIONS, FP32_PIPE),
    paragraph,
    rule,
    parts=lambda _: PRODUCTS,
    pair=lambda evidence: evidence.nearest_pair(PRODUCTS),
    rows=(readings.LOAD_REQUESTS, readings.L1_THROUGHPUT, readings.FP32_PIPE),
    remark=lambda pair: pipe_remark("the FP32 pipe is", pair.after.fma_busy),
)
