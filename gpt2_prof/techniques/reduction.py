"""Parallel reductions in layernorm and softmax."""

import math
from itertools import islice

from gpt2_prof.analysis.counters import WASTEFUL
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import GLOBAL_SECTORS, OCCUPANCY
from gpt2_prof.core.units import number
from gpt2_prof.core.words import sentences
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import bottleneck, fell, rose, sped_up
from gpt2_prof.techniques.reasons import reasons
from gpt2_prof.techniques.technique import Answer, CountedPair, Evidence, Technique
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

REDUCING = ("softmax", "layernorm")


def rule(kernel: Kernel) -> tuple[Answer, str]:
    found = traits(kernel)
    if found.reduction:
        return "yes", f"reduces through {found.reduction}"
    if found.exchanges:
        return "unsure", "shares values between threads, but no reduction tree was recognised"
    return "no", "shares nothing between threads"


def _threads_per_row(evidence: Evidence, part: PartProfile) -> float | None:
    if not (part.shape and part.blocks and part.main.threads):
        return None
    heads = evidence.results.manifest.settings.model.heads if part.name == "softmax" else 1
    return round(part.blocks * part.main.threads / (part.shape.tokens * heads), 1)


def _sharing(evidence: Evidence, pair: CountedPair) -> str | None:
    """Give the counters that go with the change in its time, and none that goes against it."""
    old, before, new, after = pair
    was, now = _threads_per_row(evidence, old), _threads_per_row(evidence, new)
    how = f"In {new.name}"
    if was and now and (fell(was, now, 2) or rose(was, now, 2)):
        how = (
            f"With {now:,.4g} {'thread' if now == 1 else 'threads'} a row in {new.name} instead of {was:,.4g}"
        )
    excess, left = before.sector_excess or 0, after.sector_excess or math.inf
    loads = before.sectors_per_load, after.sectors_per_load
    if left < WASTEFUL and excess > 2 * WASTEFUL and loads[0] and loads[1]:
        if not evidence.first_time("row-coalescing"):
            return f"{how}, sectors a load likewise fall from {number(loads[0])} to {number(loads[1])}."
        return (
            f"{how}, a warp reads neighbouring addresses{evidence.drawing}, and a load touches "
            f"{number(loads[1])} sectors instead of {number(loads[0])}{evidence.table}."
        )
    if not sped_up(old, new):
        limit = bottleneck(after)
        return limit and f"{how}, nothing is gained, as {limit}."
    found = [reason.clause for reason in islice(reasons(pair, evidence.results.sm_count), 2)]
    return f"{how}, {', and '.join(found)}." if found else None


def paragraph(evidence: Evidence) -> str | None:
    pairs = (evidence.nearest_pair([name]) for name in REDUCING)
    return sentences(*(_sharing(evidence, pair) for pair in pairs if pair)) or None


TECHNIQUE = Technique(
    "reduction",
    (OCCUPANCY, GLOBAL_SECTORS),
    paragraph,
    rule,
    parts=lambda _: REDUCING,
    pair=lambda evidence: evidence.nearest_pair(REDUCING),
    rows=(readings.SECTORS_PER_LOAD, readings.OCCUPANCY, readings.DRAM_THROUGHPUT),
)
