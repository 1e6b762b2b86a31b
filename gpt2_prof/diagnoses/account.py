"""A kernel's factors in words: the whole of its time over the floor, and what no fault explains."""

import math

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.factors import Factor, factors_of
from gpt2_prof.analysis.limits import NEAR_FLOOR, STALL_MEANINGS, UNIT_NAMES
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import number
from gpt2_prof.core.words import listed
from gpt2_prof.diagnoses.speed.printing import Printing
from gpt2_prof.diagnoses.time_lost import diagnose

LEAST_GAP = 2  # below it, ncu's cold caches are much of the difference
LEAST_NAMED, MOST_NAMED = 1.25, 3
NAMES = {
    Factor.WORK: "needless arithmetic",
    Factor.LANES: "idle lanes",
    Factor.SMS: "idle SMs",
    Factor.INSTRUCTIONS: "its count of instructions",
    Factor.BARRIERS: "waiting at barriers",
    Factor.WARPS: "too few warps",
}


def _times(factor: float) -> str:
    return f"{number(factor, 2)}×"


def _name(factor: Factor, c: Counters) -> str:
    if factor is Factor.UNIT and c.busiest:
        return f"queueing for {UNIT_NAMES[c.busiest]}"
    stall = c.main_stall.reason if c.main_stall and c.main_stall.reason != "barrier" else ""
    return NAMES.get(factor) or STALL_MEANINGS.get(stall, "other waits")


def account_of(part: PartProfile, results: Results, subject: str = "a call") -> str | None:
    """Return None for a kernel that is close to its floor, is wrong or prints, or lacks the counters."""
    part = part.alone
    factors, c = factors_of(part), part.counters
    if not (factors and c) or factors.gap < LEAST_GAP or part.wrong or (part.of_floor or 0) >= NEAR_FLOOR:
        return None
    problems = diagnose(part, results)
    large = [factor for factor, size in factors.sizes.items() if size >= LEAST_NAMED]
    if not large or any(isinstance(problem, Printing) for problem in problems):
        return None
    # Factors with one cause, such as a small grid, are given as one.
    joint = next((p for p in problems[:1] if p.multiplies_factors), None)
    groups = grouped(large, lambda factor: None if joint and joint.accounts_for(factor) else factor)
    named = sorted(groups.values(), key=factors.of, reverse=True)[:MOST_NAMED]
    shares = [
        ("at least " if own[0] in factors.at_least else "")
        + f"{_times(factors.of(own))} from {' with '.join(_name(f, c) for f in own)}"
        for own in named
    ]
    rest = factors.gap / math.prod(map(factors.of, named))
    shares += [f"{_times(rest)} from smaller factors"] if rest >= 1.05 else []
    first, which = named[0][0], "the first" if len(shares) > 1 else "that"
    whole = f"Under ncu, {subject} takes {_times(factors.gap)} its floor: {listed(shares)}."
    if any(problem.is_fault and problem.accounts_for(first) for problem in problems):
        return whole
    if partly := listed(dict.fromkeys(p.name for p in problems if p.is_fault and first in p.explains)):
        return f"{whole} Only a part of {which} is put down to {partly}."
    if first is Factor.WORK and part.ignores_mask:
        return f"{whole} The library computes the masked scores too."
    if first is Factor.INSTRUCTIONS and factors.uncounted:
        return f"{whole} The counters that could explain {which} are lacking."
    return f"{whole} No known fault explains {which}."
