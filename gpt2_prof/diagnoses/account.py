"""A kernel's factors in words: the whole of its time over the floor, and what no fault explains."""

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.factors import Factor, factors_of
from gpt2_prof.analysis.limits import NEAR_FLOOR, STALL_MEANINGS, UNIT_NAMES
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import number
from gpt2_prof.core.words import listed, sentences
from gpt2_prof.diagnoses.speed.printing import Printing
from gpt2_prof.diagnoses.time_lost import diagnose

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
    """Return None for a kernel that is near its floor, is wrong or prints, or lacks the counters."""
    factors, problems = factors_of(part), diagnose(part, results)
    if not (factors and part.counters) or part.wrong or (part.of_floor or 0) >= NEAR_FLOOR:
        return None
    named = [factor for factor, size in factors.sizes.items() if size >= LEAST_NAMED][:MOST_NAMED]
    if not named or any(isinstance(problem, Printing) for problem in problems):
        return None
    shares = [f"{_times(factors.sizes[factor])} from {_name(factor, part.counters)}" for factor in named]
    rest = factors.gap / factors.of(named)
    shares += [f"{_times(rest)} from smaller factors"] if rest >= 1.05 else []
    is_explained = any(problem.is_fault and problem.accounts_for(named[0]) for problem in problems)
    unknown = Factor.INSTRUCTIONS in named and listed((NAMES[factor] for factor in factors.uncounted), "or")
    return sentences(
        f"Under ncu, {subject} takes {_times(factors.gap)} its floor: {listed(shares)}.",
        not is_explained and f"No known fault explains {'the first' if len(shares) > 1 else 'that'}.",
        unknown and f"The instructions include any {unknown}, which went uncounted.",
    )
