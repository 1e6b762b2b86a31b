"""Aligned activations: gpt2.cuh starts each tensor at a round address, and the kernels stay as they are."""

from gpt2_prof.analysis.counters import SCATTERED
from gpt2_prof.core import MODEL
from gpt2_prof.core.metrics import GLOBAL_SECTORS
from gpt2_prof.core.units import times
from gpt2_prof.core.words import at, capital, first_few, named, sentences
from gpt2_prof.ops import noun
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import fell, sped_up
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import CountedPair, Evidence, HeadingRemark, Judgement, Technique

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


def _measured(evidence: Evidence) -> list[CountedPair]:
    return [pair for pair in evidence.counted_pairs if pair.before.sector_excess and pair.after.sector_excess]


def _repaired(evidence: Evidence) -> list[CountedPair]:
    """Return the parts whose excess sectors fell, first the one where they fell most."""
    pairs = (p for p in _measured(evidence) if fell(p.before.sector_excess, p.after.sector_excess))
    return sorted(pairs, key=lambda pair: (pair.after.sector_excess or 0) / (pair.before.sector_excess or 1))


def _fewer_sectors(pair: CountedPair) -> str:
    old, before, new, after = pair
    was, now = before.sector_excess or 0, after.sector_excess or 0
    same_traffic = before.dram_bytes and after.dram_bytes and not fell(before.dram_bytes, after.dram_bytes)
    return sentences(
        f"In {noun(new.name)} the sectors fall from {times(was)} to {times(now)} the ideal.",
        bool(same_traffic)
        and not sped_up(old, new)
        and "DRAM traffic does not fall: a warp's extra sector is the next warp's first, so the caches had "
        "absorbed it.",
    )


def paragraph(evidence: Evidence) -> str | None:
    if not (pairs := _measured(evidence)):
        return None
    old, _, new, after = pairs[0]
    if repaired := _repaired(evidence):
        found = _fewer_sectors(repaired[0])
    elif all((pair.before.sector_excess or 0) < ALIGNED for pair in pairs):
        found = f"There were no excess sectors to remove in {named(old.variant)}{at(old.shape)}."
    else:
        found = f"No part{at(new.shape)} touches clearly fewer sectors than in {named(old.variant)}."
    left = after.sector_excess or 0
    return sentences(
        found,
        left > SCATTERED
        and f"{capital(noun(new.name))} keeps {times(left)} the ideal, as alignment does not cure scattered "
        "addresses.",
    )


def remark(pair: CountedPair) -> HeadingRemark | None:
    if not (pair.after.sector_excess or ALIGNED) < ALIGNED <= (pair.before.sector_excess or 0):
        return None
    return HeadingRemark(f"{noun(pair.new.name)} loses its excess sectors", is_as_promised=True)


TECHNIQUE = Technique(
    "host-alignment",
    (GLOBAL_SECTORS, GLOBAL_SECTORS + "_ideal"),
    paragraph,
    build_rule=rule,
    may_keep_kernels=True,
    parts=lambda evidence: [pair.new.name for pair in _repaired(evidence)],
    pair=lambda evidence: next(iter(_repaired(evidence) or _measured(evidence)), None),
    rows=(readings.EXCESS_SECTORS, readings.DRAM_READS),
    remark=remark,
)
