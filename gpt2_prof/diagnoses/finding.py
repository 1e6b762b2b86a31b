"""The base class of the results that a reader would not expect, and which of them a report tells."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import ClassVar, Self

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import final_variant
from gpt2_prof.core import Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.diagnoses import findings
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.problem import Problem, TopicKey, kinds_in
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.time_lost import notable_faults
from gpt2_prof.workspace.assignment import Assignment

MOST = 3  # in a report
LEAST_STAKE = 0.002  # of the time in which it shows
SLIGHT_STAKE = 0.02  # below it, a finding ranks with the plain facts


class Surprise(IntEnum):
    PLAIN_FACT = auto()
    CONTRAST = auto()  # two measurements that a reader would expect to agree
    REVERSAL = auto()  # a ranking that turns over, or a result against a technique's promise


@dataclass(frozen=True)
class Finding(Problem):
    """Its headline is also an item on page 1, so it has no full stop."""

    cause: KernelProblem | None = field(default=None, kw_only=True)  # the one fault that it comes down to

    interest: ClassVar[Surprise] = Surprise.CONTRAST

    @classmethod
    @abstractmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        """Yield each case of it that the run shows."""

    @property
    @abstractmethod
    def share(self) -> float:
        """The time at stake, as a share of the pass, step or call in which it shows."""

    @property
    def rank(self) -> tuple[Surprise, float]:
        return Surprise.PLAIN_FACT if self.share < SLIGHT_STAKE else self.interest, self.share

    @property
    def topic(self) -> TopicKey:
        return self.cause.topic if self.cause else (type(self),)

    def locate(self) -> list[Spot]:
        return [spot for spot in self.cause.spots if not spot.whole_kernel] if self.cause else []


@dataclass(frozen=True)
class PassFinding(Finding):
    """A finding in the profile of a forward pass."""

    case: PassCase  # the pass in which the time at stake is spent
    stake_ms: float  # by the profiler's clock

    @property
    def profile(self) -> Profile:
        return self.case.profile

    @property
    def ms(self) -> float:
        return self.profile.within_pass(self.stake_ms)

    @property
    def share(self) -> float:
        return self.ms / self.profile.pass_ms


def with_right_parts(results: Results, shape: Shape | None, names: Sequence[str]) -> list[Profile]:
    """Return the comparable profiles in which these parts are right, even if another op is wrong."""
    right = results.profiles_at(shape)
    faulty = (p for p in results.all_profiles_at(shape) if any(part.wrong for part in p.parts.values()))
    partly = [p for p in faulty if not p.right and right and results.comparable(right[0], p)]
    return right + [p for p in partly if not any(part.wrong for part in p.among(names))]


def _of_the_pass(results: Results) -> Results:
    """Leave out the variants whose own optimization does not run in a forward pass."""
    aside = {name for name in results.variants if results.adds_cache(name) or results.same_pass(name)}
    return results.measuring_only(set(results.variants) - (aside - {final_variant(results)}))


def all_findings(results: Results, assignment: Assignment) -> list[Finding]:
    """Return the weightiest case of each kind, the most interesting first. No two have the same cause."""
    in_pass = _of_the_pass(results)
    faults = (fault for variant in in_pass.single_overlays for fault in notable_faults(in_pass, variant))
    told = {fault.topic for fault in faults if fault.is_simple}

    def cases_of(kind: type[Finding]) -> list[Finding]:
        if issubclass(kind, PassFinding) and not in_pass.profiles:
            return []
        found = kind.detect(in_pass if issubclass(kind, PassFinding) else results, assignment)
        return [f for f in found if f.topic not in told and f.share >= LEAST_STAKE]

    cases = (max(found, key=lambda f: f.share) for found in map(cases_of, kinds_in(findings)) if found)
    ranked = sorted(cases, key=lambda finding: finding.rank, reverse=True)
    return [alike[0] for alike in grouped(ranked, lambda finding: finding.topic).values()]


def top_findings(found: list[Finding]) -> list[Finding]:
    """Return the few that a report has room for."""
    return found[:MOST]
