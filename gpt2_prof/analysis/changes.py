"""What a variant changed, and the pass that the best kernels of all variants would make."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape
from gpt2_prof.ops import GROUPS, OP_OF_PART, OTHER, PARTS, group_of, replaced_by
from gpt2_prof.ops.op import Group

# Unchanged kernels differ between traces too, since their neighbours leave other caches and clocks behind.
DRIFT = 1.25


@dataclass(frozen=True)
class Change:
    before: Profile
    after: Profile
    edited: Sequence[str]  # the files that differ from the baseline's

    @property
    def shape(self) -> Shape | None:
        return self.after.shape

    def _differs(self, name: str) -> bool:
        old, new = self.before.parts.get(name), self.after.parts.get(name)
        if old is None or new is None:
            return old is not new
        if old.signature != new.signature:
            return True
        # The same launches may run other code. Believe the times only if the part's own header changed.
        header = name != OTHER and (PARTS[name].header or OP_OF_PART[name].header)
        suspect = not self.edited or header in self.edited
        return suspect and max(old.ms / new.ms, new.ms / old.ms) > DRIFT

    @cached_property
    def touched(self) -> list[str]:
        return [name for name in PARTS if self._differs(name)]

    @property
    def pairs(self) -> list[tuple[PartProfile, PartProfile]]:
        """Each touched part that is right, before and after. A fused one is set against what it replaces."""
        before, after = self.before, self.after
        fused = {name: replaced_by(name) for name in after.parts if name not in before.parts}
        pairs = []
        for new in after.among(self.touched):
            if replaced := fused.get(new.name):
                if (ms := before.ms_of(replaced) - after.ms_of(replaced)) > 0:
                    pairs.append((replace(new, variant=before.variant, ms=ms, counters=None), new))
            elif new.name in before.parts and not any(new.name in names for names in fused.values()):
                pairs.append((before.parts[new.name], new))
        return [(old, new) for old, new in pairs if not (old.wrong or new.wrong)]

    @property
    def right(self) -> bool:
        """Otherwise only `pairs` may be compared."""
        return self.before.right and self.after.right

    @property
    def groups(self) -> list[Group]:
        return list(dict.fromkeys(map(group_of, self.touched)))

    @property
    def share(self) -> float:
        """Of the baseline's GPU time, in the parts that were touched."""
        return self.before.ms_of(self.touched) / self.before.ms

    @property
    def local_speedup(self) -> float | None:
        before, after = self.before.ms_of(self.touched), self.after.ms_of(self.touched)
        return before / after if before and after else None

    @property
    def untouched(self) -> list[PartProfile]:
        """In the variant, costliest first."""
        parts = (part for part in self.after.parts.values() if part.name not in self.touched)
        return sorted(parts, key=lambda part: -part.ms)

    @property
    def worst_regression(self) -> tuple[PartProfile, PartProfile] | None:
        slower = [(old, new) for old, new in self.pairs if new.ms > DRIFT * old.ms]
        return max(slower, key=lambda pair: pair[1].ms - pair[0].ms, default=None)


def change_of(results: Results, variant: str, shape: Shape | None) -> Change | None:
    before = results.profiles.get((results.variant(variant).against, shape))
    after = results.profiles.get((variant, shape))
    if not (before and after and results.comparable(before, after)):
        return None
    return Change(before, after, results.manifest.record(variant).changed)


def changes_of(results: Results, variant: str) -> list[Change]:
    """At each main shape, the smallest first."""
    return [change for shape in results.main_shapes if (change := change_of(results, variant, shape))]


def distinct_parts(results: Results, name: str, shape: Shape | None) -> list[PartProfile]:
    """The part in each variant that has its own kernels for it."""
    found: list[PartProfile] = []
    for profile in results.profiles_at(shape):
        part = profile.parts.get(name)
        if part and not any(
            other.signature == part.signature and max(other.ms / part.ms, part.ms / other.ms) <= 2 * DRIFT
            for other in found
        ):
            found.append(part)
    return found


@dataclass(frozen=True)
class Combination:
    """The fastest sound variant, with any group of kernels that another variant does clearly better."""

    host: Profile
    borrowed: dict[Group, Profile]

    @cached_property
    def profile(self) -> Profile:
        """It keeps the host's time between launches."""
        parts = {name: part for name, part in self.host.parts.items() if group_of(name) not in self.borrowed}
        for group, donor in self.borrowed.items():
            parts |= {part.name: part for part in donor.among(GROUPS[group])}
        saved = self.host.within_pass(self.host.ms - sum(part.ms for part in parts.values()))
        return replace(self.host, parts=parts, timed_ms=self.host.timed_ms and self.host.timed_ms - saved)


def _fused(profile: Profile) -> set[str]:
    return {name for name in profile.parts if name == "attention" or replaced_by(name)}


def best_combination(results: Results, shape: Shape | None) -> Combination | None:
    host = results.fastest_profile(shape)
    if host is None:
        return None
    if len(results.variant(host.variant).overlays) > 1 and not results.hidden_files(host.variant):
        return Combination(host, {})  # a measured stack is better than an estimate
    # Groups can be swapped only between variants that fuse the same parts.
    sound = (profile for profile in results.profiles_at(shape) if profile.variant in results.sound)
    alike = [profile for profile in sound if _fused(profile) == _fused(host)]
    borrowed = {}
    for group, ms in host.groups.items():
        # Later variants may inherit a kernel. Among near equals take the first, which supplied it.
        least = min(p.groups[group] for p in alike if group in p.groups)
        donor = next(p for p in alike if 0 < p.groups.get(group, 0) <= 1.05 * least)
        if ms > 1.5 * donor.groups[group] and ms - donor.groups[group] > 0.005 * host.ms:
            borrowed[group] = donor
    return Combination(host, borrowed)
