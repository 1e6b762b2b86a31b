"""What defines an idea, and which ideas a run's report proposes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import NamedTuple

from gpt2_prof.core.containers import modules_in
from gpt2_prof.ops import MATMULS
from gpt2_prof.proposals import ideas
from gpt2_prof.proposals.bounds import Basis, Bound

WORTHWHILE = 0.02  # of a pass


class Plan(NamedTuple):
    how: str
    risk: str
    check: str
    prototype: str | None = None  # its op in `gpt2prof bench`


class Argument(NamedTuple):
    why: str
    bound: str  # how the saving was worked out
    risk: str | None = None  # what this run adds to the plan's


@dataclass(frozen=True)
class Idea:
    key: str  # as the notes file and the assignment name it
    label: str  # for a chart
    title: str
    bound: Callable[[Basis], Bound | None]
    argue: Callable[[Bound], Argument]
    plan: Plan
    with_cublas: Plan | None = None  # if it differs where cuBLAS multiplies, whose kernels a team can't edit
    products: Sequence[str] = MATMULS  # those that decide between the two plans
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
        in_library = any(part.in_library for part in self.best.basis.parts(*self.idea.products))
        return self.idea.with_cublas if in_library and self.idea.with_cublas else self.idea.plan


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
    worthwhile = [p for p in ranked if p.best.share >= WORTHWHILE and not p.idea.last_resort]
    return (worthwhile if len(worthwhile) >= fewest else list(ranked[: max(0, fewest)]))[: max(0, most)]
