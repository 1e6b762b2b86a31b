"""Sets each kernel that has a marking, such as `__restrict__`, against the same kernel without it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpt2_prof.analysis.design_calls import code_for
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.source.queries import Code

HasMarking = Callable[[Code, str], bool]  # of the kernel with this name


class KernelInPass(NamedTuple):
    """One kernel's time in a pass, and its share of the part in which it costs most."""

    ms: float
    part: PartProfile


class LikeKernels(NamedTuple):
    """A kernel with the same name and launches in two variants, at each shape, the smallest first."""

    without: Sequence[KernelInPass]
    marked: Sequence[KernelInPass]

    @property
    def name(self) -> str:
        return self.marked[-1].part.main.kernel

    @property
    def rival(self) -> str:
        return self.without[-1].part.variant

    @property
    def by_shape(self) -> list[tuple[KernelInPass, KernelInPass]]:
        return list(zip(self.without, self.marked, strict=True))


def _kernels(profile: Profile) -> dict[str, KernelInPass]:
    own = (kernel for part in profile.by_cost if not part.wrong for kernel in part.kernels)
    return {
        name: KernelInPass(sum(part.kernel_ms for part in parts), max(parts, key=lambda part: part.kernel_ms))
        for name, parts in grouped(own, lambda kernel: kernel.main.kernel).items()
    }


def _is_launched_alike(a: PartProfile, b: PartProfile) -> bool:
    return (a.main.blocks, a.main.threads, a.main_launches) == (
        b.main.blocks,
        b.main.threads,
        b.main_launches,
    )


def _distance(like: LikeKernels) -> float:
    old, new = (side[-1].part.counters for side in like)
    counts = old and old.instructions, new and new.instructions
    return abs(counts[0] / counts[1] - 1) if counts[0] and counts[1] else 1


def like_kernels(results: Results, variant: str, has_marking: HasMarking) -> list[LikeKernels]:
    """Return the kernels in the variant's own files, the costliest first.

    Each is set against its basis's, or else against that of the folder that has most of these kernels.
    """
    profiles, basis = results.main_profiles(variant), results.variant(variant).against
    if not profiles or variant not in results.sources:
        return []
    source, run, own = results.sources[variant], results.own_run(variant), list(map(_kernels, profiles))
    code, others = code_for(source.code), {}
    for other in dict.fromkeys((basis, *results.single_overlays)):
        sides = [run.profiles.get((other, profile.shape)) for profile in profiles]
        if other in results.sources and all(
            side and results.comparable(side, profile) for side, profile in zip(sides, profiles, strict=True)
        ):
            others[other] = [_kernels(side) for side in sides if side]

    def candidates(name: str) -> Iterator[LikeKernels]:
        for other, sides in others.items():
            if not all(name in kernels for kernels in (*sides, *own)):
                continue
            like = LikeKernels([kernels[name] for kernels in sides], [kernels[name] for kernels in own])
            facts = results.manifest.record(other).kernels.get(name)
            if (
                all(_is_launched_alike(old.part, new.part) for old, new in like.by_shape)
                and not (facts and facts.prints)
                and not has_marking(code_for(results.sources[other].code), name)
            ):
                yield like

    marked = (
        name
        for name in sorted(own[-1], key=lambda name: -own[-1][name].ms)
        if (place := code.definition(name)) and not source.is_inherited(place) and has_marking(code, name)
    )
    found = [list(candidates(name)) for name in marked]
    in_common = Counter(like.rival for likes in found for like in likes)

    def rank(like: LikeKernels) -> tuple[bool, int, float]:
        return like.rival != basis, -in_common[like.rival], _distance(like)

    return [min(likes, key=rank) for likes in found if likes]
