"""Aligned activations: gpt2.cuh starts each tensor at a round address, and the kernels stay as they are."""

from gpt2_prof.analysis.counters import SCATTERED
from gpt2_prof.core import MODEL
from gpt2_prof.core.metrics import GLOBAL_SECTORS
from gpt2_prof.core.units import percent, size, times
from gpt2_prof.core.words import at, capital, first_few, listed, named, sentences
from gpt2_prof.ops import noun
from gpt2_prof.techniques.effects import fell, shifted, time_against, where
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import CountedPair, Evidence, Judgement, Technique, clauses

IDEA = (
    "A warp's 32 neighbouring floats lie in four 32-byte sectors if their buffer is aligned, and in five if "
    "it is not."
)
ALIGNED = 1.02  # times the ideal sectors


def rule(inspection: Inspection) -> Judgement:
    edited, before = inspection.edited, inspection.before
    if MODEL not in edited:
        return "no", f"the folder has no {MODEL} of its own, which is where the activations are laid out"
    if others := [name for name in edited if name != MODEL]:
        return "unsure", f"the folder should hold only {MODEL}, but it also changes {first_few(others)}"
    if inspection.code.roundings_to_multiples(MODEL) > (
        before.code.roundings_to_multiples(MODEL) if before else 0
    ):
        return "yes", f"{MODEL} rounds sizes up; a run's sector counts show whether that aligns every tensor"
    return "unsure", f"{MODEL} is changed, but no rounding up was recognised; a run's sector counts will tell"


def _repaired(evidence: Evidence, pairs: list[CountedPair]) -> str:
    _, before, new, after = max(
        pairs, key=lambda pair: (pair.before.sector_excess or 0) / (pair.after.sector_excess or 1)
    )
    was, now = before.sector_excess or 0, after.sector_excess or 0
    old_ms, new_ms = sum(pair.old.ms for pair in pairs), sum(pair.new.ms for pair in pairs)
    others = [noun(pair.new.name) for pair in pairs if pair.new is not new]
    others = others if len(others) < 5 else [*others[:3], f"{len(others) - 3} other parts"]
    traffic = shifted("its DRAM traffic", before.dram_bytes, after.dram_bytes, size)
    takes = time_against(old_ms, new_ms)
    return sentences(
        f"In {where(new)} the sectors fall from {times(was)} to {times(now)} the ideal"
        f"{', so the excess is gone' if now < ALIGNED else ''}.",
        clauses(traffic),
        bool(others) and f"The excess also falls in {listed(others)}.",
        f"{'Together these take' if others else 'It takes'} {takes}, and "
        f"{'were' if others else 'was'} {percent(old_ms / evidence.changes[-1].before.ms)} of the GPU time.",
        not fell(old_ms, new_ms)
        and not fell(before.dram_bytes, after.dram_bytes)
        and bool(traffic)
        and "A warp's extra sector is the next warp's first, so the caches had absorbed it.",
    )


def paragraph(evidence: Evidence) -> str | None:
    pairs = [
        pair for pair in evidence.counted_pairs if pair.before.sector_excess and pair.after.sector_excess
    ]
    if not pairs:
        return None
    old, _, new, after = pairs[0]
    if repaired := [pair for pair in pairs if fell(pair.before.sector_excess, pair.after.sector_excess)]:
        found = _repaired(evidence, repaired)
    elif all((pair.before.sector_excess or 0) < ALIGNED for pair in pairs):
        found = (
            f"But {named(old.variant)} has no excess sectors{at(old.shape)}, so there was nothing to gain."
        )
    else:
        found = f"But no part{at(new.shape)} touches clearly fewer sectors than in {named(old.variant)}."
    left = after.sector_excess or 0
    return sentences(
        IDEA,
        found,
        left > SCATTERED
        and f"{capital(noun(new.name))}, the costliest part, still touches {times(left)} the ideal: its "
        "addresses are scattered, which alignment does not change.",
    )


TECHNIQUE = Technique(
    "host-alignment",
    (GLOBAL_SECTORS, GLOBAL_SECTORS + "_ideal"),
    paragraph,
    build_rule=rule,
    may_keep_kernels=True,
)
