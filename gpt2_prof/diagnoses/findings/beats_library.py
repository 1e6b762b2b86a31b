"""Hand-written kernels that are faster than the variant that calls cuBLAS."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.changes import change_of
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import at, named, sentences
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding, Surprise
from gpt2_prof.ops import GROUPS, PRODUCTS
from gpt2_prof.ops.op import Group
from gpt2_prof.workspace.assignment import CUBLAS, Assignment

CLEAR_LEAD = 1.1
WIDE_LEAD = 1.5
FAR_FROM_FLOOR = 10  # at so many times its floor, a product is not limited by its kind of arithmetic


@dataclass(frozen=True)
class BeatsLibrary(PassFinding):
    """Its pass is that of the cuBLAS variant."""

    group: Group
    own: Profile  # with the hand-written kernels
    lost: list[tuple[Profile, Profile]]  # cuBLAS's and those, at each shape where cuBLAS wins

    interest = Surprise.REVERSAL

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        with_cublas = results.using(CUBLAS, assignment)
        for shape in results.main_shapes:
            first = next((p.variant for p in results.profiles_at(shape) if p.variant in with_cublas), None)
            profiles = results.profiles_beside(first, shape) if first else []
            for group in (Group.MATMULS, Group.ATTENTION_PRODUCTS):
                having = sorted((p for p in profiles if group in p.groups), key=lambda p: p.groups[group])
                library = next((p for p in having if p.variant in with_cublas), None)
                if library is None or library.groups[group] < CLEAR_LEAD * having[0].groups[group]:
                    continue
                if any(part.in_library for part in having[0].among(GROUPS[group])):
                    continue
                change = change_of(results, library.variant, shape)
                if not change or group in change.groups:  # otherwise it left these kernels to the baseline
                    gap = library.groups[group] - having[0].groups[group]
                    compared = (
                        results.compare(having[0].variant, s, library.variant) for s in results.main_shapes
                    )
                    lost = [
                        pair
                        for both in compared
                        if (pair := both.profiles) and all(p.right and group in p.groups for p in pair)
                        if pair[1].groups[group] > CLEAR_LEAD * pair[0].groups[group]
                    ]
                    yield cls(PassCase(results, library), gap, group, having[0], lost)

    @property
    def rank(self) -> tuple[Surprise, float]:
        """A narrow lead that another shape reverses says little."""
        narrow = self.profile.groups[self.group] < WIDE_LEAD * self.own.groups[self.group]
        return (Surprise.PLAIN_FACT, 0) if narrow and self.lost else super().rank

    @property
    def headline(self) -> str:
        gain = times(self.profile.groups[self.group] / self.own.groups[self.group])
        only = f", but only{at(self.own.shape)}" if self.lost else ""
        return f"Hand-written {self.group} beat the cuBLAS route by {gain}{only}"

    @property
    def detail(self) -> str:
        names, library, own = GROUPS[self.group], self.variant, named(self.own.variant)
        theirs, ours = self.profile.among(names), self.own.among(names)
        permutes = self.profile.ms_of(["layout"]) if "layout" in names else 0
        their_launches, our_launches = (sum(part.launches for part in parts) for parts in (theirs, ours))
        moves_data = any(part.helpers or part.name == "layout" for part in (*theirs, *ours))
        counting = ", with their copies" if moves_data else ""
        uneven = all(part.counters and not part.tensor for part in theirs) and any(
            part.tensor for part in ours
        )
        floors = [
            (part.kernel_ms, part.floor_ms)
            for part in (*theirs, *ours)
            if part.floor_ms and part.name in PRODUCTS
        ]
        both_slow = bool(floors) and all(ms > FAR_FROM_FLOOR * floor for ms, floor in floors)
        return sentences(
            f"They take {duration(self.own.groups[self.group])} in {own}{at(self.own.shape)}, and "
            f"{duration(self.profile.groups[self.group])} in {library}{counting}.",
            f"Both take over {FAR_FROM_FLOOR}× their floors, so arithmetic does not decide this."
            if both_slow
            else uneven and f"The contest is uneven, since only {own} uses tensor cores here.",
            permutes > 0.15 * self.stake_ms
            and "layout" not in self.own.parts
            and f"Only {library} needs kernels to permute the heads ({duration(permutes)}).",
            their_launches > 1.2 * our_launches
            and f"{library} cuts the work into {their_launches:,.0f} launches against {our_launches:,.0f}.",
            *(
                f"But {library} wins{at(won.shape)}, with {duration(won.groups[self.group])} against "
                f"{duration(lost.groups[self.group])}."
                for won, lost in self.lost
            ),
        )
