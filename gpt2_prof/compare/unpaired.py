"""Two profiles whose totals can't be set against each other: why not, and their kernels side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from gpt2_prof.analysis.profile import KernelTotal, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape, Topic
from gpt2_prof.ops import PARTS

SHOWN_KERNELS = 8  # of each profile


class Obstacle(Enum):
    GPUS = auto()
    SHAPES = auto()
    CLOCKS = auto()
    PASSES = auto()  # one of them holds no whole pass, and their launches differ


class KernelRow(NamedTuple):
    kernel: str
    totals: tuple[KernelTotal | None, KernelTotal | None]


def kernel_totals(profile: Profile) -> dict[str, KernelTotal]:
    """Over all the parts that launch each kernel, costliest first."""
    totals: dict[str, KernelTotal] = {}
    for part in profile.parts.values():
        for kernel, own in part.by_kernel.items():
            launches, ms = totals.get(kernel, (0, 0))
            totals[kernel] = KernelTotal(launches + own.launches, ms + own.ms)
    return dict(sorted(totals.items(), key=lambda item: -item[1].ms))


def has_mixed_gpus(results: Results) -> bool:
    return any(caveat.topic is Topic.MIXED_GPUS for caveat in results.manifest.caveats)


@dataclass(frozen=True)
class Unpaired:
    before: Profile
    after: Profile
    mixed_gpus: bool = False

    @property
    def obstacles(self) -> list[Obstacle]:
        a, b = self.before, self.after
        found = {
            Obstacle.GPUS: self.mixed_gpus,
            Obstacle.SHAPES: a.shape != b.shape,
            Obstacle.CLOCKS: a.clock != b.clock,
            Obstacle.PASSES: not (a.whole_pass and b.whole_pass) and _launches(a) != _launches(b),
        }
        found[Obstacle.PASSES] |= a.whole_pass != b.whole_pass
        return [obstacle for obstacle in Obstacle if found[obstacle]]

    @property
    def kernels(self) -> set[str]:
        return {*kernel_totals(self.before), *kernel_totals(self.after)}

    @property
    def rows(self) -> list[KernelRow]:
        """The costliest kernels of each. Those of one op are neighbours, whatever their names."""
        old, new = kernel_totals(self.before), kernel_totals(self.after)
        parts = [*self.before.parts.values(), *self.after.parts.values()]

        def place(kernel: str) -> int:
            costliest = max(parts, key=lambda part: part.by_kernel.get(kernel, KernelTotal(0, 0)).ms)
            return list(PARTS).index(costliest.name)

        shown = dict.fromkeys([*list(old)[:SHOWN_KERNELS], *list(new)[:SHOWN_KERNELS]])
        return [KernelRow(kernel, (old.get(kernel), new.get(kernel))) for kernel in sorted(shown, key=place)]


def _launches(profile: Profile) -> dict[str, float]:
    return {name: part.launches for name, part in profile.parts.items()}


def _profiles_of(results: Results, variant: str) -> dict[Shape | None, Profile]:
    return {s: results.profiles[variant, s] for s in results.shapes if (variant, s) in results.profiles}


def unpaired_profiles(old: Results, first: str, new: Results, second: str) -> Iterator[Unpaired]:
    """At each shape that both have, or else for the largest shape of each."""
    before, after = _profiles_of(old, first), _profiles_of(new, second)
    pairs = [(before[shape], after[shape]) for shape in before if shape in after]
    if before and after and not pairs:
        pairs = [([*before.values()][-1], [*after.values()][-1])]
    mixed = has_mixed_gpus(old) or has_mixed_gpus(new) or old.gpu_name != new.gpu_name
    for a, b in pairs:
        if a.right and b.right and (mixed or not a.comparable(b)):
            yield Unpaired(a, b, mixed)


def unpaired_import(results: Results, variant: str) -> Unpaired | None:
    """Against the first variant that has a profile. Files from different GPUs are not set side by side."""
    first = next((name for name in results.variants if _profiles_of(results, name)), variant)
    if results.manifest.origin != "imported" or first == variant or has_mixed_gpus(results):
        return None
    before, after = _profiles_of(results, first), _profiles_of(results, variant)
    if any(before[shape].comparable(after[shape]) for shape in before if shape in after):
        return None
    return next(reversed([*unpaired_profiles(results, first, results, variant)]), None)
