"""The statements that a report could contradict itself on. Each is computed here once, and then only worded.

Flaws, findings and the proposals' bounds are claims too. A report keeps a list of all that it has stated, so
that they can be checked against the run's tables and each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.causes import Diagnosis
from gpt2_prof.analysis.diagnosis import limiter_of
from gpt2_prof.analysis.findings.finding import Finding
from gpt2_prof.analysis.flaws import Flaw
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.proposals import Bound
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, Shape, Speedup
from gpt2_prof.ops import GROUPS
from gpt2_prof.ops.op import Group


@dataclass(frozen=True)
class PassTime:
    variant: str
    shape: Shape | None
    ms: float


@dataclass(frozen=True)
class Fastest:
    variant: str
    shape: Shape | None
    ties: Sequence[str]  # too close to call against it


@dataclass(frozen=True)
class SpeedChange:
    variant: str
    over: str
    shape: Shape | None
    speedup: Speedup


@dataclass(frozen=True)
class MostAboveFloor:
    """Where tuning has the most to gain, which need not be where the most time goes."""

    profile: Profile
    group: Group
    ms: float


@dataclass(frozen=True)
class Limiter:
    part: PartProfile
    cause: Diagnosis


@dataclass(frozen=True)
class IdleTime:
    profile: Profile
    ms: float


Claim = PassTime | Fastest | SpeedChange | MostAboveFloor | Limiter | IdleTime | Flaw | Finding | Bound


def pass_time(results: Results, variant: str, shape: Shape | None) -> PassTime | None:
    return PassTime(variant, shape, timing.ms) if (timing := results.timings.get((variant, shape))) else None


def fastest(results: Results, shape: Shape | None) -> Fastest | None:
    if not (ranking := results.ranking(shape)):
        return None
    best, *others = ranking
    ties = [other for other in others if (s := results.lead(best, shape, other)) and s.verdict != "faster"]
    return Fastest(best, shape, ties)


def speed_change(
    results: Results, variant: str, shape: Shape | None, over: str = BASELINE
) -> SpeedChange | None:
    speedup = results.speedup(variant, shape, over)
    return SpeedChange(variant, over, shape, speedup) if speedup else None


def most_above_floor(profile: Profile) -> MostAboveFloor | None:
    above = {
        group: sum(part.above_floor_ms for part in profile.among(GROUPS[group])) for group in profile.groups
    }
    group = max(above, key=above.__getitem__)
    ms = profile.within_pass(above[group])
    return MostAboveFloor(profile, group, ms) if profile.has_floors and ms else None


def limiter(part: PartProfile, results: Results) -> Limiter | None:
    return Limiter(part, cause) if (cause := limiter_of(part, results)) else None
