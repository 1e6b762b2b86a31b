"""What a variant did to the kernels that its technique is for, and to the whole pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from gpt2_prof.analysis.changes import Change, changes_of
from gpt2_prof.analysis.like_kernels import LikeKernels, like_kernels
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape, Speedup
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import at, listed
from gpt2_prof.diagnoses.time_lost import NOTABLE
from gpt2_prof.ops import GROUPS, PRODUCTS, group_noun, group_of, noun
from gpt2_prof.report.charts.times import exhibit_name
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.verdicts import printing_behind_gain, technique_of
from gpt2_prof.techniques.effects import fell, rose
from gpt2_prof.techniques.technique import CountedPair, Evidence, Technique, with_counters

Pair = tuple[PartProfile, PartProfile]  # before and after

ALIKE = 1.25  # two speedups within this factor
MOST_TOLD_IN_FULL = 7  # folders
MOST_NAMED = 2  # kinds of kernel in one subject


class Subject(NamedTuple):
    """Some parts of a pass in a few words, such as "the matmuls" or "softmax and layernorm"."""

    words: str
    is_plural: bool

    def that(self, verb: str) -> str:
        """Return the words with a regular verb after them."""
        return f"{self.words} {verb}{'' if self.is_plural else 's'}"


def subject_of(names: Sequence[str], profile: Profile) -> Subject:
    by_group, products = grouped(names, group_of), {part.name for part in profile.among(PRODUCTS)}
    if len(by_group) > 1 and set(names) == products and "attention" not in names:
        return Subject("the matrix products", True)
    words = []
    for group, own in by_group.items():
        members = {part.name for part in profile.among(GROUPS[group])}
        if len(own) > 1 and set(own) >= (members & products or members):
            words.append(group_noun(group))
        else:
            words += map(noun, own)
    return Subject(listed(words) if len(words) <= MOST_NAMED else "the affected kernels", len(names) > 1)


@dataclass(frozen=True)
class KernelTimes:
    """Some parts of a pass at one shape, before and after a change."""

    change: Change
    pairs: Sequence[Pair]

    @property
    def shape(self) -> Shape | None:
        return self.change.shape

    @property
    def names(self) -> list[str]:
        return [new.name for _, new in self.pairs]

    @property
    def before_ms(self) -> float:
        return sum(old.ms for old, _ in self.pairs)

    @property
    def after_ms(self) -> float:
        return sum(new.ms for _, new in self.pairs)

    @property
    def ratio(self) -> float:
        return self.before_ms / self.after_ms

    @property
    def direction(self) -> int:
        """1 for a clear gain, -1 for a clear loss, and otherwise 0."""
        return fell(self.before_ms, self.after_ms) - rose(self.before_ms, self.after_ms)

    @property
    def subject(self) -> Subject:
        return subject_of(self.names, self.change.after)

    @property
    def in_place_of_library(self) -> "KernelTimes":
        """Those of the parts that were cuBLAS's, and now run the team's own kernels."""
        return replace(
            self, pairs=[(old, new) for old, new in self.pairs if old.in_library and not new.in_library]
        )

    @property
    def was_library(self) -> bool:
        return self.in_place_of_library.names == self.names


@dataclass(frozen=True)
class Effect:
    narrator: Narrator
    variant: str

    @property
    def results(self) -> Results:
        return self.narrator.results

    @property
    def against(self) -> str:
        return self.results.variant(self.variant).against

    @cached_property
    def changes(self) -> list[Change]:
        return changes_of(self.results, self.variant)

    @cached_property
    def technique(self) -> Technique | None:
        return technique_of(self.narrator, self.variant)

    @property
    def evidence(self) -> Evidence:
        narrator = self.narrator
        return Evidence(
            self.results,
            narrator.assignment,
            self.changes,
            narrator.own_kernels,
            narrator.first_time,
            self.variant,
            self.printed,
            f" @{{{exhibit_name('counters', self.variant)}}}",
            f" @{{sectors-{self.variant}}}",
        )

    @cached_property
    def meant_for(self) -> Sequence[str]:
        """The parts that its technique is for. Empty if that may be any."""
        return self.technique.parts(self.evidence) if self.technique and self.changes else ()

    def at(self, shape: Shape | None) -> str:
        """Name a shape, unless it is the largest, which a subsection's first figures have named."""
        if self.kernels:
            return "" if shape == self.kernels[-1].shape else at(shape)
        return "" if self.stand_ins and shape == self.changes[-1].shape else at(shape)

    @cached_property
    def is_brief(self) -> bool:
        """Whether the report has so many folders that each gets fewer words."""
        in_pass = [name for name in self.results.single_overlays if not self.results.leaves_pass_alone(name)]
        return len(in_pass) > MOST_TOLD_IN_FULL

    def is_about(self, part: str) -> bool:
        return not self.meant_for or part in self.meant_for

    @cached_property
    def kernels(self) -> list[KernelTimes]:
        """The times of the right parts that its technique is for, at each shape, the smallest first.

        A part's time says little where launches run side by side, so such a shape is left out. So is a
        part that printed before.
        """
        touched = {name for change in self.changes for name in change.touched} - self.printed
        groups = {group_of(name) for name in touched if self.is_about(name)}

        def counts(name: str) -> bool:
            is_changed = group_of(name) in groups if groups else bool(self.technique)
            return is_changed and self.is_about(name) and name not in self.printed

        found = (
            KernelTimes(change, [(old, new) for old, new in change.edited_pairs if counts(new.name)])
            for change in self.changes
            if not change.after.overlaps
        )
        return [times for times in found if times.pairs]

    @property
    def varies_with_shape(self) -> bool:
        """Whether the kernels fare much differently at the two shapes."""
        small, large = self.kernels[0], self.kernels[-1]
        gap = max(small.ratio / large.ratio, large.ratio / small.ratio)
        return small.direction != large.direction or gap > ALIKE

    @property
    def own_parts(self) -> list[PartProfile]:
        """The parts that its technique changed at the largest shape, right or wrong."""
        return [part for c in self.changes[-1:] for part in c.after.among(filter(self.is_about, c.touched))]

    @cached_property
    def stand_ins(self) -> list[Pair]:
        """Those of `own_parts` that have no speedup over its basis, each after the nearest like part.

        Attention's products are left out where the matmuls tell the story.
        """
        timed = {name for times in self.kernels for name in times.names}
        parts = [p for p in self.own_parts if p.name not in timed and not (timed and p.name in PRODUCTS)]
        if not (self.meant_for and parts) or self.changes[-1].after.overlaps:
            return []
        pairs = (self.evidence.nearest_pair([part.name]) for part in parts)
        return [(pair.old, pair.new) for pair in pairs if pair]

    @property
    def stand_in(self) -> KernelTimes | None:
        """`stand_ins` together, if they are all of `own_parts`, right, and set against one variant."""
        pairs = self.stand_ins
        is_whole = len(pairs) == len(self.own_parts) and not any(new.wrong for _, new in pairs)
        has_one_rival = len({old.variant for old, _ in pairs}) == 1
        return KernelTimes(self.changes[-1], pairs) if is_whole and has_one_rival else None

    @property
    def reversal(self) -> KernelTimes | None:
        """`stand_in` at the smallest shape, if the other side is the faster one there."""
        if not ((large := self.stand_in) and large.direction):
            return None
        change, rival = self.changes[0], large.pairs[0][0].variant
        before = self.results.own_run(self.variant).profiles.get((rival, change.shape))
        if not before or before.overlaps or change.after.overlaps:
            return None
        found = ((before.counterpart(new), new) for new in change.after.among(large.names))
        small = KernelTimes(
            change, [(old, new) for old, new in found if old and not (old.wrong or new.wrong)]
        )
        return small if small.names == large.names and small.direction == -large.direction else None

    @cached_property
    def like_kernels(self) -> list[LikeKernels]:
        """Its marked kernels, if its basis lacks one of them, and so can't show what the marking does."""
        if not (self.technique and self.technique.has_marking and self.changes):
            return []
        found = like_kernels(self.results, self.variant, self.technique.has_marking)
        return found if any(like.rival != self.against for like in found) else []

    @cached_property
    def beside_the_technique(self) -> KernelTimes | None:
        """The other parts that it changes, if they make a notable difference at the largest shape."""
        for change in self.changes[-1:]:
            times = KernelTimes(change, [pair for pair in change.pairs if not self.is_about(pair[1].name)])
            if times.direction and abs(times.before_ms - times.after_ms) > NOTABLE * change.after.ms:
                return times
        return None

    @cached_property
    def regression(self) -> Pair | None:
        """The part that lost most time, at a shape where the kernels as a whole did not lose."""
        found = (
            pair
            for times in self.kernels
            if times.direction >= 0 and (pair := times.change.worst_regression)
            if pair[1].name in times.names and pair[1].ms - pair[0].ms > NOTABLE * times.after_ms
        )
        return max(found, key=lambda pair: pair[1].ms - pair[0].ms, default=None)

    @cached_property
    def pair(self) -> CountedPair | None:
        """The kernel whose counters best show the technique."""
        if not self.changes:
            return None
        if marked := with_counters((k.without[-1].part, k.marked[-1].part) for k in self.like_kernels):
            return marked[0]
        if self.technique:
            return self.technique.pair(self.evidence)
        return self.evidence.main_pair(self.changes[-1].touched)

    @cached_property
    def speedups(self) -> dict[Shape | None, Speedup]:
        """Those of the pass that may be quoted, the smallest shape first."""
        found = {s: self.results.speedup(self.variant, s, self.against) for s in self.results.main_shapes}
        return {shape: speedup for shape, speedup in found.items() if speedup}

    def drifts_at(self, shape: Shape | None) -> bool:
        """Return whether neither the kernels nor the host's calls account for a timed gain or loss."""
        is_clear = shape in self.speedups and self.speedups[shape].verdict != "too close to call"
        return is_clear and any(change.is_host_drift for change in self.changes if change.shape == shape)

    @cached_property
    def printing(self) -> dict[Shape | None, list[str]]:
        """The parts that printed before, at each shape where replacing them is most of the gain."""
        found = {change.shape: printing_behind_gain(self.results, change) for change in self.changes}
        return {shape: parts for shape, parts in found.items() if parts}

    @property
    def printed(self) -> set[str]:
        return {part for parts in self.printing.values() for part in parts}

    @property
    def runs_nothing_new(self) -> bool:
        """Whether its build shows that the model runs only the baseline's code."""
        return any(r.rule == "changes" and r.level == "failure" for r in self.results.rules[self.variant])
