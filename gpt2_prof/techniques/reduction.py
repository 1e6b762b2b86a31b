"""Parallel reductions in layernorm and softmax."""

import math

from gpt2_prof.analysis.counters import WASTEFUL
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import GLOBAL_SECTORS, OCCUPANCY
from gpt2_prof.core.units import percent, times
from gpt2_prof.core.words import named, sentences
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import shifted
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
    old, before, new, after = pair
    was, now = _threads_per_row(evidence, old), _threads_per_row(evidence, new)
    rival = f"{named(old.variant)}'s"
    how = f"Against {rival} kernel"
    if was and now:
        how = f"With {now:,.4g} {'thread' if now == 1 else 'threads'} a row against {rival} {was:,.4g}"
    excess, left = before.sector_excess or 0, after.sector_excess or math.inf
    if left < WASTEFUL and excess > 2 * WASTEFUL and evidence.first_time("row-coalescing"):
        return (
            f"{how}, a warp of {new.name} reads neighbouring addresses, so its sectors fall from "
            f"{times(excess)} to {times(left)} the ideal."
        )
    occupancy = shifted(f"{new.name}'s occupancy", before.occupancy, after.occupancy, percent)
    return occupancy and f"{how}, {occupancy}."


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
