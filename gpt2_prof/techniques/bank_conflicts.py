"""What padding and swizzling share: both are judged by the bank conflicts that they remove."""

from collections.abc import Callable

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core.metrics import SHARED_WAVEFRONTS
from gpt2_prof.core.units import times
from gpt2_prof.core.words import capital, named, sentences
from gpt2_prof.techniques.effects import fell, occupancy_shift, other_gain, outcome, rose, where
from gpt2_prof.techniques.technique import CountedPair, Evidence

COUNTERS = (SHARED_WAVEFRONTS, SHARED_WAVEFRONTS + "_ideal")
GONE = 1.1  # times the ideal wavefronts


def _conflicts(pair: CountedPair, was: float, now: float) -> str:
    both = f"{times(now)} the ideal number of wavefronts, against {times(was)} in {named(pair.old.variant)}"
    if rose(was, now, GONE):
        verdict = "gains bank conflicts"
    elif was < GONE:
        verdict = "had no bank conflicts to remove"
    elif now < GONE:
        verdict = "loses its bank conflicts"
    else:
        verdict = (
            "has fewer bank conflicts, but some remain"
            if fell(was, now, GONE)
            else "keeps its bank conflicts"
        )
    return f"{capital(where(pair.new))} {verdict}: its shared accesses take {both}."


def conflict_paragraph(
    evidence: Evidence, idea: str, technique: str, cost: Callable[[Counters, Counters], str | None]
) -> str | None:
    pairs = [pair for pair in evidence.counted_pairs if pair.after.shared_wavefronts is not None]
    if not pairs:
        return None

    def relevance(pair: CountedPair) -> tuple[bool, bool]:
        was, now = pair.before.conflict_excess, pair.after.conflict_excess
        return fell(was, now, GONE) or rose(was, now, GONE), now is not None

    old, before, new, after = pair = max(pairs, key=relevance)
    was, now = before.conflict_excess, after.conflict_excess
    if not after.shared_wavefronts:
        unused = f"ncu counts no use of shared memory in {where(new)}, so {technique} has nothing to act on."
        return sentences(idea, unused, outcome(pair))
    if now and before.shared_wavefronts == 0:
        return sentences(
            idea,
            f"In {where(new)}, shared accesses take {times(now)} the ideal number of wavefronts.",
            outcome(pair),
            f"But {named(old.variant)}'s kernel uses no shared memory, so this compares two different "
            f"kernels and does not measure {technique}.",
        )
    if not (was and now):
        return None
    return sentences(
        idea,
        _conflicts(pair, was, now),
        outcome(pair),
        other_gain(pair, technique),
        cost(before, after),
        occupancy_shift(before, after),
    )
