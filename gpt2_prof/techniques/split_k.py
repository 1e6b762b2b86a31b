"""Split-K: several blocks share the inner dimension of one output tile."""

import math

from gpt2_prof.core.metrics import GRID_SIZE
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, capital, counted, named
from gpt2_prof.ops import MATMULS, noun
from gpt2_prof.techniques.technique import Evidence, Technique
from gpt2_prof.workspace.assignment import CUBLAS, SPLIT_K


def paragraph(evidence: Evidence) -> str | None:
    """Judged at the smallest shape, against the best variant that doesn't split."""
    results, after = evidence.results, evidence.changes[0].after
    excluded = {*evidence.using(SPLIT_K), *evidence.using(CUBLAS)}
    others = [p for p in results.profiles_at(after.shape) if p.variant not in excluded and p.ms_of(MATMULS)]
    rival = min(others, key=lambda profile: profile.ms_of(MATMULS), default=None)
    pairs = [(old, new) for new in after.among(MATMULS) if rival for old in rival.among([new.name])]
    if not (rival and pairs):
        return None
    idea = (
        "Split-K divides the inner dimension among several blocks, which buys more blocks at the cost of "
        "adding up their sums."
    )
    split = [(old, new) for old, new in pairs if (new.blocks or 0) > (old.blocks or math.inf)]
    if not split:
        return f"{idea} No matmul{at(after.shape)} has more blocks than in {named(rival.variant)}."
    old, new = max(split, key=lambda pair: abs(pair[0].ms - pair[1].ms))
    sms = f" for {results.sm_count} SMs" if results.sm_count else ""
    return (
        f"{idea} {capital(noun(new.name))}{at(new.shape)} launches "
        f"{counted(new.blocks or 0, 'block')}{sms} where {named(rival.variant)} launches "
        f"{old.blocks:,.0f}, and takes {duration(new.ms)} against {duration(old.ms)}, the additions "
        f"included. All matmuls together take {duration(after.ms_of(MATMULS))} against "
        f"{duration(rival.ms_of(MATMULS))}."
    )


TECHNIQUE = Technique(SPLIT_K, (GRID_SIZE,), paragraph)
