"""Two sides at one shape, and the one rule for when a speedup is given.

The sides are two variants of a run, or a variant in two runs. Either run may be imported.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.core import Shape, Speedup, Timing
from gpt2_prof.runs.manifest import VariantRecord

if TYPE_CHECKING:
    from gpt2_prof.analysis.results import Results


class Obstacle(Enum):
    """Why no speedup is given."""

    UNMEASURED = auto()  # a side has no time at this shape, or is wrong at it
    SEPARATE_RUNS = auto()  # none of a merge's runs measured both
    NOT_IN_PASS = auto()  # a forward pass does not use one side's optimization
    OTHER_FILES = auto()  # a variant differs from its basis in files that it did not change
    # The rest are between two profiles.
    GPUS = auto()
    SHAPES = auto()
    CLOCKS = auto()
    PASSES = auto()  # only one is of a whole pass, or neither is and their launches differ


def mismatches(a: Profile, b: Profile, mixed_gpus: bool = False) -> list[Obstacle]:
    """Return what keeps two profiles' times from being set against each other."""
    found = {
        Obstacle.GPUS: mixed_gpus,
        Obstacle.SHAPES: a.shape != b.shape,
        Obstacle.CLOCKS: a.clock != b.clock,
        Obstacle.PASSES: a.whole_pass != b.whole_pass or (not a.whole_pass and a.launches != b.launches),
    }
    return [obstacle for obstacle, applies in found.items() if applies]


@dataclass(frozen=True)
class Side:
    results: "Results"  # of one phase
    variant: str
    shape: Shape | None

    @property
    def key(self) -> tuple[str, Shape | None]:
        return self.variant, self.shape

    @property
    def record(self) -> VariantRecord:
        return self.results.manifest.record(self.variant)

    @property
    def timing(self) -> Timing | None:
        return self.results.timings.get(self.key)

    @property
    def profile(self) -> Profile | None:
        return self.results.profiles.get(self.key)

    @property
    def has_right_profile(self) -> bool:
        return bool(self.profile and self.profile.right)

    @property
    def estimated(self) -> bool:
        return self.key in self.results.estimated

    def builds_on(self, other: "Side") -> bool:
        return other.variant in (self.record.variant.against, *self.record.variant.overlays)

    def differs_beyond_its_change(self, other: "Side") -> bool:
        """Return whether it builds on the other, and also differs from it in files that it did not change."""
        # A stack's files are all its own, though other variants have them too.
        single = len(self.record.variant.overlays) == 1
        return (
            single
            and self.builds_on(other)
            and bool(self.results.files_against_basis(self.variant).set_aside)
        )


@dataclass(frozen=True)
class Comparison:
    """A faulty side has times only where it is right. Its speedup is given there, and must be marked."""

    before: Side
    after: Side

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.before, self.after

    @property
    def shape(self) -> Shape | None:
        return self.after.shape

    @property
    def in_one_run(self) -> bool:
        return self.before.results is self.after.results

    @property
    def by_timer(self) -> bool:
        """Whether the runs have timings. Otherwise the profiler's GPU times stand in for them."""
        return all(side.results.timings for side in self.sides)

    @cached_property
    def _measured(self) -> tuple[Side, Side]:
        """The sides whose figures are compared. In a merge, they are those of one run that measured both."""
        if not self.in_one_run:
            return self.sides
        run = self.after.results.run_with(self.after.variant, self.before.variant)
        return Side(run, *self.before.key), Side(run, *self.after.key)

    @property
    def timings(self) -> tuple[Timing, Timing] | None:
        before, after = (side.timing for side in self._measured)
        return (before, after) if before and after and self.before.timing and self.after.timing else None

    @property
    def mismatches(self) -> list[Obstacle]:
        """What keeps the two profiles apart, if both sides have one."""
        old, new = self.before.results, self.after.results
        before, after = (
            own.profile or side.profile for own, side in zip(self._measured, self.sides, strict=True)
        )
        mixed_gpus = old.mixed_gpus or new.mixed_gpus or old.gpu_name != new.gpu_name
        return mismatches(before, after, mixed_gpus) if before and after and before is not after else []

    @property
    def profiles(self) -> tuple[Profile, Profile] | None:
        """Both, if they can be set against each other. One that is not right still has parts that are."""
        before, after = (side.profile for side in self._measured)
        shown = self.before.profile and self.after.profile
        return (before, after) if before and after and shown and not self.mismatches else None

    @property
    def unmeasured(self) -> list[Side]:
        return [side for side in self.sides if not (side.timing if self.by_timer else side.has_right_profile)]

    @property
    def _each_way(self) -> list[tuple[Side, Side]]:
        """Each side with the other, if they are two variants."""
        two = self.before.variant != self.after.variant
        return [(self.before, self.after), (self.after, self.before)] if two and self.in_one_run else []

    @property
    def not_in_pass(self) -> list[Side]:
        """The sides whose optimization a forward pass does not use, unless the other side has it too."""
        generates = self.shape and self.shape.new
        unshared = (side for side, other in self._each_way if not (generates or other.builds_on(side)))
        return [side for side in unshared if side.results.leaves_pass_alone(side.variant)]

    @property
    def with_other_files(self) -> list[Side]:
        return [side for side, other in self._each_way if side.differs_beyond_its_change(other)]

    @property
    def faulty(self) -> list[Side]:
        return [side for side in self.sides if not side.record.sound]

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        """The rule: a speedup is given if and only if this is empty."""
        if self.unmeasured:
            return [Obstacle.UNMEASURED]
        if not (self.timings if self.by_timer else self.profiles):
            return [Obstacle.SEPARATE_RUNS] if self.by_timer or not self.mismatches else self.mismatches
        if self.not_in_pass:
            return [Obstacle.NOT_IN_PASS]
        return [Obstacle.OTHER_FILES] if self.with_other_files else []

    @property
    def difference(self) -> Speedup | None:
        """How the two timings differ, whatever the cause. It is for decisions, and never to be quoted."""
        return Speedup.of(*timings) if (timings := self.timings) else None

    @property
    def speedup(self) -> Speedup | None:
        """By the timer, with its noise."""
        return None if self.obstacles else self.difference

    @property
    def gpu_speedup(self) -> float | None:
        """By the profiler's GPU time, whose noise is unknown. Only for want of timings."""
        profiles = None if self.by_timer or self.obstacles else self.profiles
        return profiles[0].ms / profiles[1].ms if profiles else None
