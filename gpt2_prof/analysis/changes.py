"""What a variant changed against the baseline, and the pass that all variants' best kernels would make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gpt2_prof.analysis.profile import Part, Profile
from gpt2_prof.analysis.results import BASELINE, Results
from gpt2_prof.analysis.words import listed, named
from gpt2_prof.analysis.work import GROUPS, PARTS, group_noun, group_of

# Unchanged kernels differ between traces too, since their neighbours leave other caches and clocks behind.
DRIFT = 1.25
HEADERS = {"qk": "attention", "pv": "attention", "layout": "attention", "attention": "attention"}


@dataclass(frozen=True)
class Change:
    before: Profile
    after: Profile
    edited: Sequence[str]  # the files that differ from the baseline's

    @property
    def shape(self) -> str | None:
        return self.after.shape

    def _differs(self, name: str) -> bool:
        old, new = self.before.parts.get(name), self.after.parts.get(name)
        if old is None or new is None:
            return old is not new
        if old.signature != new.signature:
            return True
        # The same launches may run other code. Believe the times only if the part's own header changed.
        header = "matmul" if group_of(name) == "matmuls" else HEADERS.get(name, name)
        suspect = not self.edited or f"kernels/{header}.cuh" in self.edited
        return suspect and max(old.ms / new.ms, new.ms / old.ms) > DRIFT

    @cached_property
    def touched(self) -> list[str]:
        return [name for name in PARTS if self._differs(name)]

    @property
    def pairs(self) -> list[tuple[Part, Part]]:
        """The touched parts that both sides have."""
        shared = [name for name in self.touched if name in self.before.parts and name in self.after.parts]
        return [(self.before.parts[name], self.after.parts[name]) for name in shared]

    @property
    def groups(self) -> list[str]:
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
    def untouched(self) -> list[Part]:
        """In the variant, costliest first."""
        parts = (part for part in self.after.parts.values() if part.name not in self.touched)
        return sorted(parts, key=lambda part: -part.ms)

    @property
    def worst_regression(self) -> tuple[Part, Part] | None:
        slower = [(old, new) for old, new in self.pairs if new.ms > DRIFT * old.ms]
        return max(slower, key=lambda pair: pair[1].ms - pair[0].ms, default=None)


def change_of(results: Results, variant: str, shape: str | None) -> Change | None:
    before, after = results.profiles.get((BASELINE, shape)), results.profiles.get((variant, shape))
    if not (before and after and results.comparable(before, after)):
        return None
    return Change(before, after, results.manifest.variant(variant).changed)


def changes_of(results: Results, variant: str) -> list[Change]:
    """At each main shape, the smallest first."""
    return [change for shape in results.main_shapes if (change := change_of(results, variant, shape))]


def distinct_parts(results: Results, name: str, shape: str | None) -> list[Part]:
    """The part in each variant that has its own kernels for it."""
    found: list[Part] = []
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
    """The fastest variant, with any group of kernels that another variant does clearly better."""

    host: Profile
    borrowed: dict[str, Profile]  # by group

    @cached_property
    def profile(self) -> Profile:
        """The gaps stay the host's."""
        parts = {name: part for name, part in self.host.parts.items() if group_of(name) not in self.borrowed}
        for group, donor in self.borrowed.items():
            parts |= {part.name: part for part in donor.among(GROUPS[group])}
        return Profile(self.host.variant, self.host.shape, self.host.clock, parts, self.host.timeline)

    def __str__(self) -> str:
        donors = dict.fromkeys(donor.variant for donor in self.borrowed.values())
        loans = [
            f"{named(variant)}'s "
            f"{listed(g for g, donor in self.borrowed.items() if donor.variant == variant)}"
            for variant in donors
        ]
        return named(self.host.variant) + (f" with {listed(loans)}" if loans else "")


def best_combination(results: Results, shape: str | None) -> Combination | None:
    host = results.fastest_profile(shape)
    if host is None:
        return None
    # Attention's groups can be swapped only between variants that cut it up alike.
    alike = [p for p in results.profiles_at(shape) if ("attention" in p.parts) == ("attention" in host.parts)]
    borrowed = {}
    for group, ms in host.groups.items():
        # The first of near equals, so that kernels are credited to their owner and not to an heir.
        least = min(p.groups[group] for p in alike if group in p.groups)
        donor = next(p for p in alike if 0 < p.groups.get(group, 0) <= 1.05 * least)
        if ms > 1.5 * donor.groups[group] and ms - donor.groups[group] > 0.005 * host.ms:
            borrowed[group] = donor
    return Combination(host, borrowed)


def groups_named(groups: Sequence[str]) -> str:
    return listed(map(group_noun, groups))
