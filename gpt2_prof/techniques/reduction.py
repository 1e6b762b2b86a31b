"""Parallel reductions in layernorm and softmax."""

import math

from gpt2_prof.analysis.counters import WASTEFUL
from gpt2_prof.analysis.limits import kernel_of
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import GLOBAL_SECTORS, OCCUPANCY
from gpt2_prof.core.units import percent, times
from gpt2_prof.core.words import capital, named, sentences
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


def _sharing(evidence: Evidence, pair: CountedPair) -> str:
    old, before, new, after = pair
    was, now = _threads_per_row(evidence, old), _threads_per_row(evidence, new)
    facts = [f"runs in {kernel_of(new)}"]
    if was and now:
        threads = f"{now:.4g} {'thread' if now == 1 else 'threads'}"
        facts = [f"launches {threads} a row, against {was:.4g} in {named(old.variant)}"]
    excess, left = before.sector_excess or 0, after.sector_excess or math.inf
    if left < WASTEFUL and excess > 2 * WASTEFUL and evidence.first_time("row-coalescing"):
        return (
            f"{capital(new.name)} {facts[0]}. Neighbouring threads now read neighbouring addresses, so its "
            f"sectors fall from {times(excess)} to {times(left)} the ideal."
        )
    if occupancy := shifted("occupancy", before.occupancy, after.occupancy, percent):
        facts.append(occupancy)
    return f"{capital(new.name)} {', and '.join(facts)}."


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
