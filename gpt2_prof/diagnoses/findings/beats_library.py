"""Hand-written kernels that are faster than the variant that calls cuBLAS."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.changes import change_of
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import at, capital, named, sentences
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import Finding
from gpt2_prof.ops import GROUPS, group_noun, noun
from gpt2_prof.ops.op import Group
from gpt2_prof.workspace.assignment import CUBLAS, Assignment


@dataclass(frozen=True)
class BeatsLibrary(Finding):
    """Its pass is that of the cuBLAS variant."""

    group: Group
    own: Profile  # with the hand-written kernels

    stake = "the difference"

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        with_cublas = results.using(CUBLAS, assignment)
        for shape in results.main_shapes:
            first = next((p.variant for p in results.profiles_at(shape) if p.variant in with_cublas), None)
            profiles = results.profiles_beside(first, shape) if first else []
            for group in (Group.MATMULS, Group.ATTENTION_PRODUCTS):
                having = sorted((p for p in profiles if group in p.groups), key=lambda p: p.groups[group])
                library = next((p for p in having if p.variant in with_cublas), None)
                if library is None or library.groups[group] < 1.1 * having[0].groups[group]:
                    continue
                change = change_of(results, library.variant, shape)
                if not change or group in change.groups:  # otherwise it left these kernels to the baseline
                    gap = library.groups[group] - having[0].groups[group]
                    yield cls(PassCase(results, library), gap, group, having[0])

    @property
    def headline(self) -> str:
        gain = times(self.profile.groups[self.group] / self.own.groups[self.group])
        return f"Hand-written {self.group} beat the cuBLAS route by {gain}"

    @property
    def detail(self) -> str:
        names, library, own = GROUPS[self.group], self.variant, named(self.own.variant)
        theirs, ours = self.profile.among(names), self.own.among(names)
        gaps = {name: self.profile.ms_of([name]) - self.own.ms_of([name]) for name in names}
        widest, permutes = max(gaps, key=gaps.__getitem__), gaps.get("layout", 0)
        their_launches, our_launches = (sum(part.launches for part in parts) for parts in (theirs, ours))
        moves_data = any(part.helpers or part.name == "layout" for part in (*theirs, *ours))
        counting = ", counting the kernels that only move data" if moves_data else ""
        uneven = all(part.counters and not part.tensor for part in theirs) and any(
            part.tensor for part in ours
        )
        return sentences(
            f"{capital(group_noun(self.group))} take {duration(self.own.groups[self.group])} in {own}"
            f"{at(self.own.shape)}, and {duration(self.profile.groups[self.group])} in {library}{counting}.",
            uneven and f"The contest is uneven, since only {own} uses tensor cores here.",
            f"Of that gap, {duration(permutes)} goes to permuting the heads, for which {library} runs "
            f"separate kernels and {own} none."
            if permutes > 0.15 * self.stake_ms and "layout" not in self.own.parts
            else f"The widest gap is in {noun(widest)} ({duration(gaps[widest])}).",
            their_launches > 1.2 * our_launches
            and f"In all, {library} cuts the work into {their_launches:.0f} launches a pass against "
            f"{our_launches:.0f}, and each has to fill the GPU and drain again.",
        )
