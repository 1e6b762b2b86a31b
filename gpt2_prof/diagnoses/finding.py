"""The base class of the results that a reader would not expect, and which of them a report tells."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Self

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import final_variant
from gpt2_prof.core.containers import grouped
from gpt2_prof.diagnoses import findings
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.problem import Problem, TopicKey, kinds_in
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.time_lost import notable_faults
from gpt2_prof.workspace.assignment import Assignment

FEWEST, MOST = 3, 5  # in a report
LEAST_STAKE = 0.002  # of a pass


@dataclass(frozen=True)
class Finding(Problem):
    """Its headline serves as a heading, so it has no full stop."""

    case: PassCase  # the pass in which the time at stake is spent
    stake_ms: float  # by the profiler's clock
    cause: KernelProblem | None = field(default=None, kw_only=True)  # the one fault that it comes down to

    stake: ClassVar[str] = "that whole time"  # what that time is, after the detail
    surprising: ClassVar[bool] = True  # the others are shown only if there are too few of these

    @classmethod
    @abstractmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        """Yield each case of it that the run shows."""

    @property
    def profile(self) -> Profile:
        return self.case.profile

    @property
    def ms(self) -> float:
        return self.profile.within_pass(self.stake_ms)

    @property
    def share(self) -> float:
        return self.ms / self.profile.pass_ms

    @property
    def topic(self) -> TopicKey:
        return self.cause.topic if self.cause else (type(self),)

    def locate(self) -> list[Spot]:
        return [spot for spot in self.cause.spots if not spot.whole_kernel] if self.cause else []

    @property
    def repair(self) -> str | None:
        return self.cause.repair if self.cause else None


def _of_the_pass(results: Results) -> Results:
    """Leave out the variants whose own optimization does not run in a forward pass."""
    aside = {name for name in results.variants if results.adds_cache(name) or results.same_pass(name)}
    return results.measuring_only(set(results.variants) - (aside - {final_variant(results)}))


def all_findings(results: Results, assignment: Assignment) -> list[Finding]:
    """Return the weightiest case of each kind, by its share of a pass. No two have the same cause."""
    results = _of_the_pass(results)
    if not results.profiles:
        return []
    faults = (fault for variant in results.single_overlays for fault in notable_faults(results, variant))
    told = {fault.topic for fault in faults if fault.is_simple}
    found = (
        [f for f in kind.detect(results, assignment) if f.topic not in told] for kind in kinds_in(findings)
    )
    cases = (max(of_kind, key=lambda finding: finding.share) for of_kind in found if of_kind)
    ranked = sorted((f for f in cases if f.share >= LEAST_STAKE), key=lambda finding: -finding.share)
    return [alike[0] for alike in grouped(ranked, lambda finding: finding.topic).values()]


def top_findings(found: list[Finding]) -> list[Finding]:
    """Return the few that a report has room for."""
    surprising = [finding for finding in found if finding.surprising]
    return surprising[:MOST] if len(surprising) >= FEWEST else found
