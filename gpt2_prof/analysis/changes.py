"""What a variant changed, and the pass that the best kernels of all variants would make."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import TRACE_NOISE, lost_files
from gpt2_prof.core import MODEL, Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.ops import FUSED, GROUPS, OP_OF_PART, OPS, OTHER, PARTS, group_of, replaced_by
from gpt2_prof.ops.op import Group

# Unchanged kernels differ between traces too, since their neighbours leave other caches and clocks behind.
DRIFT = 1.25
LEAST_STEADY_MS = 0.1  # in a pass. Short unchanged kernels also shift steadily, by less than this.
FEWEST_STEADY_CALLS = 3


def _headers(part: str) -> set[str]:
    """Return the files that decide which kernels run for it."""
    own = {PARTS[part].header} - {""}
    return own | {OP_OF_PART[part].header} if part in OP_OF_PART else own


def with_summed_counters(part: PartProfile) -> PartProfile:
    """Give a sum of parts one call's counters, if each piece was profiled and is in every call."""
    counted = [piece.counters for piece, calls in part.pieces if piece.counters and calls == part.calls]
    return (
        replace(part, counters=Counters.merged(counted))
        if counted and len(counted) == len(part.pieces)
        else part
    )


def _call_times(profile: Profile, part: str) -> list[int]:
    """Return the GPU time in ns of each of a part's calls in the median pass."""
    launches = [e for e in profile.timeline.launches if e.part == part] if profile.timeline else []
    return [sum(e.duration_ns for e in call) for call in grouped(launches, lambda e: e.call_index).values()]


def _host_activity(profile: Profile) -> tuple[Counter[str], int]:
    calls = profile.timeline.api_calls if profile.timeline else []
    return Counter(call.name for call in calls), profile.printed_lines or 0


@dataclass(frozen=True)
class Change:
    before: Profile
    after: Profile
    edited: Sequence[str]  # the files that the variant itself changed from those of `before`
    # The files that differ for another reason: it did not take them over, or it copied them from a third
    # variant. Their parts are not compared.
    set_aside: Sequence[str] = ()

    @property
    def shape(self) -> Shape | None:
        return self.after.shape

    def _is_edited(self, name: str) -> bool:
        return name != OTHER and (PARTS[name].header or OP_OF_PART[name].header) in self.edited

    def _is_set_aside(self, name: str) -> bool:
        return not self._is_edited(name) and not _headers(name).isdisjoint(self.set_aside)

    def moves_steadily(self, name: str) -> bool:
        """Return whether a part's time moved beyond the traces' noise, and the same way in every call."""
        old, new = (_call_times(profile, name) for profile in (self.before, self.after))
        if len(old) != len(new) or len(new) < FEWEST_STEADY_CALLS:
            return False
        less, more = sorted((old, new), key=sum)
        clear = sum(more) > TRACE_NOISE * sum(less) and (sum(more) - sum(less)) / 1e6 >= LEAST_STEADY_MS
        return clear and all(a < b for a, b in zip(less, more, strict=True))

    def _differs(self, name: str) -> bool:
        if name == OTHER and self.edited and set(self.edited) <= {op.header for op in OPS.values()}:
            return False  # no op launches this work
        old, new = self.before.parts.get(name), self.after.parts.get(name)
        if old is None or new is None:
            return old is not new
        if old.signature != new.signature or (old.calls and new.calls and old.calls != new.calls):
            return True
        # The same launches may run other code. Believe the times only if the part's own header changed.
        counts = [part.counters and part.counters.instructions for part in (old, new)]
        if self._is_edited(name) and counts[0] and counts[1] and abs(counts[1] / counts[0] - 1) > 0.02:
            return True
        suspect = not self.edited or self._is_edited(name)
        return suspect and max(old.ms / new.ms, new.ms / old.ms) > DRIFT

    @cached_property
    def touched(self) -> list[str]:
        """The parts that clearly differ, or failing that, the edited ones whose time moves steadily."""
        names = [name for name in PARTS if not self._is_set_aside(name)]
        edited = (name for name in names if self._is_edited(name) or MODEL in self.edited)
        return list(filter(self._differs, names)) or list(filter(self.moves_steadily, edited))

    def _is_left_over(self, name: str) -> bool:
        """Return whether a part has only the calls that a fusion left, with the same kernels as before."""
        old, new = self.before.parts.get(name), self.after.parts.get(name)
        recounted = old and new and old.signature == new.signature and old.calls != new.calls
        return bool(recounted) and not self._is_edited(name)

    def _paired(self, names: Iterable[str]) -> list[tuple[PartProfile, PartProfile]]:
        found = ((self.before.counterpart(new), new) for new in self.after.among(names))
        return [
            (with_summed_counters(old), new) for old, new in found if old and not (old.wrong or new.wrong)
        ]

    @cached_property
    def pairs(self) -> list[tuple[PartProfile, PartProfile]]:
        """Each touched part that is right, before and after. A fused one is set against what it replaces."""
        return self._paired(name for name in self.touched if not self._is_left_over(name))

    @cached_property
    def edited_pairs(self) -> list[tuple[PartProfile, PartProfile]]:
        """`pairs`, and the parts that were edited to no clear effect. A new gpt2.cuh may affect any part."""
        names = [name for name in self.after.parts if name != OTHER and not self._is_set_aside(name)]
        own = [name for name in names if self._is_edited(name) or name in self.touched]
        return self._paired(own if own and list(self.edited) != [MODEL] else names)

    @property
    def right(self) -> bool:
        """Whether both passes give the right logits. Otherwise only `pairs` may be compared."""
        return self.before.right and self.after.right

    @property
    def whole(self) -> bool:
        """Whether the two passes differ by this variant's own change alone, and both are right."""
        return self.right and not self.set_aside

    @property
    def groups(self) -> list[Group]:
        return list(dict.fromkeys(map(group_of, self.touched)))

    @property
    def share(self) -> float:
        """The share of the earlier pass's GPU time that is in the touched parts."""
        return self.before.ms_of(self.touched) / self.before.ms

    @property
    def local_speedup(self) -> float | None:
        before, after = self.before.ms_of(self.touched), self.after.ms_of(self.touched)
        return before / after if before and after else None

    @property
    def is_host_drift(self) -> bool:
        """Whether most of the timed difference is outside the kernels, with the same calls on the host."""
        old, new = self.before, self.after
        if not (old.timeline and new.timeline and old.timed_ms and new.timed_ms):
            return False
        timed = old.timed_ms - new.timed_ms
        traced = old.busy_ms - new.busy_ms, old.ms_of(self.touched) - new.ms_of(self.touched)
        return (
            bool(timed)
            and max(ms / timed for ms in traced) < 0.5
            and _host_activity(old) == _host_activity(new)
        )

    @property
    def untouched(self) -> list[PartProfile]:
        """The variant's parts that were not touched, costliest first."""
        return [part for part in self.after.by_cost if part.name not in self.touched]

    @property
    def worst_regression(self) -> tuple[PartProfile, PartProfile] | None:
        slower = [(old, new) for old, new in self.pairs if new.ms > DRIFT * old.ms]
        return max(slower, key=lambda pair: pair[1].ms - pair[0].ms, default=None)


def speedup_gap(small: Change, large: Change) -> tuple[float, float]:
    """Split the ratio of two shapes' speedups in GPU time into two factors, by Amdahl's law.

    The first is due to the changed kernels' share of the pass, and the second to their own speedup.
    """

    def speedup(share: Change, kernels: Change) -> float:
        return 1 / (1 - share.share + share.share / (kernels.local_speedup or 1))

    whole = speedup(large, large) / speedup(small, small)
    # Either can be changed first, so take the geometric mean of both orders.
    by_share = math.sqrt(whole * speedup(large, small) / speedup(small, large))
    return by_share, whole / by_share


def change_of(results: Results, variant: str, shape: Shape | None) -> Change | None:
    pair = results.compare(variant, shape, results.variant(variant).against).profiles
    return Change(*pair, *results.files_against_basis(variant)) if pair else None


def changes_of(results: Results, variant: str) -> list[Change]:
    """Return the variant's change at each main shape, the smallest first."""
    return [change for shape in results.main_shapes if (change := change_of(results, variant, shape))]


def distinct_parts(results: Results, name: str, shape: Shape | None) -> list[PartProfile]:
    """Return one part of the pass from each variant that has its own kernels for it."""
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
        """The combined pass, which keeps the host's time between launches."""
        parts = {name: part for name, part in self.host.parts.items() if group_of(name) not in self.borrowed}
        for group, donor in self.borrowed.items():
            parts |= {part.name: part for part in donor.among(GROUPS[group])}
        saved = self.host.within_pass(self.host.ms - sum(part.ms for part in parts.values()))
        return replace(self.host, parts=parts, timed_ms=self.host.timed_ms and self.host.timed_ms - saved)


def _fused(profile: Profile) -> set[str]:
    return {name for name in profile.parts if name == "attention" or name in FUSED or replaced_by(name)}


def best_combination(results: Results, shape: Shape | None) -> Combination | None:
    host = results.fastest_profile(shape)
    if host is None:
        return None
    if len(results.variant(host.variant).overlays) > 1 and not lost_files(results, host.variant):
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
