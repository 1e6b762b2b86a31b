"""What defines an idea, and which ideas a run's report proposes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import NamedTuple

from gpt2_prof.core.containers import modules_in
from gpt2_prof.proposals import ideas
from gpt2_prof.proposals.bounds import Basis, Bound

MOST_GENERATED = 3  # in a report


class Plan(NamedTuple):
    """A proposal's text for one run. It describes, and gives no orders."""

    why: str
    steps: str  # with the team's own functions and files
    bound: str  # a clause on how the saving was worked out
    check: str
    risk: str
    prototype: str | None = None  # its op in `gpt2prof bench`


@dataclass(frozen=True)
class Idea:
    key: str  # as the notes file and the assignment name it
    label: str  # for a chart
    title: str
    bound: Callable[[Basis], Bound | None]
    plan: Callable[[Bound], Plan]
    changes_model: bool = False  # so it ranks after those that don't
    last_resort: bool = False


@dataclass(frozen=True)
class Proposal:
    idea: Idea
    bounds: Sequence[Bound]  # at each shape

    @property
    def best(self) -> Bound:
        return max(self.bounds, key=lambda bound: bound.share)

    @property
    def plan(self) -> Plan:
        return self.idea.plan(self.best)


@cache
def catalogue() -> dict[str, Idea]:
    """Return every idea by its key."""
    return {module.IDEA.key: module.IDEA for module in modules_in(ideas)}


def candidates(bases: Sequence[Basis], barred: Collection[str]) -> list[Proposal]:
    """Return every idea that could save time in this run, by its mean share of a pass."""
    allowed = (idea for key, idea in catalogue().items() if key not in barred)
    found = (Proposal(idea, [b for b in map(idea.bound, bases) if b and b.ms > 0]) for idea in allowed)
    return sorted(
        (proposal for proposal in found if proposal.bounds),
        key=lambda p: (p.idea.last_resort, p.idea.changes_model, -fmean(b.share for b in p.bounds)),
    )


def choose(ranked: Sequence[Proposal], fewest: int, most: int) -> list[Proposal]:
    """Return the best few. A last resort only makes up the number that the assignment asks for."""
    usual = min(MOST_GENERATED, sum(not proposal.idea.last_resort for proposal in ranked))
    return list(ranked[: max(0, min(most, max(fewest, usual)))])
