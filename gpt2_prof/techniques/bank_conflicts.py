"""What padding and swizzling share: both are judged by the bank conflicts that they remove."""

from collections.abc import Callable

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core.metrics import SHARED_WAVEFRONTS
from gpt2_prof.core.units import times
from gpt2_prof.core.words import capital, named, sentences
from gpt2_prof.ops import noun
from gpt2_prof.techniques.effects import fell, other_gain, outcome, rose
from gpt2_prof.techniques.technique import CountedPair, Evidence, HeadingRemark

COUNTERS = (SHARED_WAVEFRONTS, SHARED_WAVEFRONTS + "_ideal")
GONE = 1.1  # times the ideal wavefronts


def _verdict(was: float, now: float) -> str:
    if rose(was, now, GONE):
        return "gains bank conflicts"
    if was < GONE:
        return "had no bank conflicts to remove"
    if now < GONE:
        return "loses its bank conflicts"
    return "has fewer bank conflicts, but some remain" if fell(was, now, GONE) else "keeps its bank conflicts"


def conflict_remark(pair: CountedPair) -> HeadingRemark | None:
    was, now = pair.before.conflict_excess, pair.after.conflict_excess
    if not (was and now):
        return None
    if now >= GONE:
        return HeadingRemark("bank conflicts remain", is_as_promised=False)
    if was < GONE:
        return HeadingRemark("there were no bank conflicts to remove", is_as_promised=False)
    return HeadingRemark("the bank conflicts are gone", is_as_promised=True)


def conflict_pair(evidence: Evidence) -> CountedPair | None:
    def relevance(pair: CountedPair) -> tuple[bool, bool]:
        was, now = pair.before.conflict_excess, pair.after.conflict_excess
        return fell(was, now, GONE) or rose(was, now, GONE), now is not None

    pairs = (pair for pair in evidence.counted_pairs if pair.after.shared_wavefronts is not None)
    return max(pairs, key=relevance, default=None)


def conflict_paragraph(
    evidence: Evidence, technique: str, cost: Callable[[Counters, Counters], str | None]
) -> str | None:
    if not (pair := conflict_pair(evidence)):
        return None
    old, before, new, after = pair
    was, now = before.conflict_excess, after.conflict_excess
    if not after.shared_wavefronts:
        unused = (
            f"ncu counts no use of shared memory in {noun(new.name)}, so {technique} has nothing to act on."
        )
        return sentences(unused, outcome(pair))
    if now and before.shared_wavefronts == 0:
        return (
            f"In {noun(new.name)}, shared accesses take {times(now)} the ideal wavefronts. But "
            f"{named(old.variant)}'s kernel uses no shared memory, so the difference does not measure "
            f"{technique}."
        )
    if not (was and now):
        return None
    return sentences(
        f"{capital(noun(new.name))} {_verdict(was, now)}: {times(now)} the ideal wavefronts, against "
        f"{times(was)}.",
        outcome(pair),
        other_gain(pair, technique),
        cost(before, after),
    )
