"""An optimization that looks useless against the baseline, and matters once the rest is fast."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.changes import Combination, best_combination
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import lost_files
from gpt2_prof.core import BASELINE, Shape
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import at, listed, sentences
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding
from gpt2_prof.ops import group_noun
from gpt2_prof.ops.op import Group
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class Loan:
    """The donor's kernels for some groups, put into a faster variant, the host."""

    base: Profile
    host: Profile
    donor: Profile
    combined: Profile
    groups: list[Group]
    measured: bool  # the run holds that stack

    def ms_in(self, profile: Profile) -> float:
        return sum(profile.groups.get(group, 0) for group in self.groups)

    @property
    def saved_ms(self) -> float:
        return self.host.pass_ms - self.combined.pass_ms

    @property
    def alone(self) -> float:
        return self.base.pass_ms / self.donor.pass_ms

    @property
    def on_top(self) -> float:
        return self.host.pass_ms / self.combined.pass_ms


def _loan(
    results: Results, host: Profile, donor: Profile, combined: Profile, groups: list[Group]
) -> Loan | None:
    """Each of its two speedups comes from one run."""
    measured = combined.variant != host.variant
    alone = results.compare(donor.variant, donor.shape, BASELINE).profiles
    on_top = (
        results.compare(combined.variant, host.shape, host.variant).profiles if measured else (host, combined)
    )
    return alone and on_top and Loan(alone[0], on_top[0], alone[1], on_top[1], groups, measured)


def _loans(results: Results, shape: Shape | None) -> Iterator[Loan]:
    profiles = {profile.variant: profile for profile in results.profiles_at(shape)}
    if BASELINE not in profiles:
        return
    measured = set()
    for stack in profiles.values():
        layers = results.variant(stack.variant).overlays
        if len(layers) == 2 and set(layers) <= profiles.keys() and not lost_files(results, stack.variant):
            host, donor = sorted((profiles[layer] for layer in layers), key=lambda profile: profile.ms)
            groups = [group for group, ms in host.groups.items() if ms > 1.5 * stack.groups.get(group, ms)]
            measured.add(donor.variant)
            if groups and (loan := _loan(results, host, donor, stack, groups)):
                yield loan
    if (best := best_combination(results, shape)) and best.borrowed:
        donor = best.borrowed[max(best.borrowed, key=best.host.groups.__getitem__)]
        if donor.variant not in (BASELINE, *measured):  # undoing a slowdown is no gain
            groups = [group for group, source in best.borrowed.items() if source is donor]
            combined = Combination(best.host, dict.fromkeys(groups, donor)).profile
            if loan := _loan(results, best.host, donor, combined, groups):
                yield loan


@dataclass(frozen=True)
class HiddenGain(PassFinding):
    loan: Loan
    shared_files: list[str]  # both replace these, so a stack would keep only the later copy

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        loans = [loan for shape in results.main_shapes for loan in _loans(results, shape)]
        for loan in (
            loan for loan in loans if loan.alone >= 0.99 and loan.on_top >= 1.1 * max(1, loan.alone)
        ):
            host, donor = loan.host.variant, loan.donor.variant
            timed = (
                results.speedup(loan.combined.variant, loan.host.shape, over=host) if loan.measured else None
            )
            if timed and timed.verdict != "faster":
                continue
            own, other = (results.manifest.record(variant).changed for variant in (host, donor))
            shared = [name for name in own if name in other]
            yield cls(PassCase(results, loan.host), loan.saved_ms, loan, shared)

    @property
    def headline(self) -> str:
        loan, verb = self.loan, "" if self.loan.measured else "could gain up to "
        alone = f"{loan.donor.variant} gains {times(loan.alone)} alone{at(self.profile.shape)}"
        return f"{alone}, but {verb}{times(loan.on_top)} on top of {self.variant}"

    @property
    def detail(self) -> str:
        loan, host = self.loan, self.variant
        outcome = "takes" if loan.measured else "could take"
        return sentences(
            f"The share of {listed(map(group_noun, loan.groups))} is "
            f"{percent(loan.ms_in(loan.base) / loan.base.ms)} in the baseline, but "
            f"{percent(loan.ms_in(loan.host) / loan.host.ms)} in {host}. {loan.donor.variant} does that "
            f"work in {duration(loan.ms_in(loan.combined))} instead of {duration(loan.ms_in(loan.host))}, "
            f"which {outcome} the pass from {duration(loan.host.pass_ms)} to "
            f"{duration(loan.combined.pass_ms)}.",
            self._caveat(),
        )

    def _caveat(self) -> str | None:
        if self.loan.measured:
            longer = self.loan.combined.idle_ms - self.loan.host.idle_ms
            waits = f"the GPU now waits {duration(longer)} longer for the host"
            matters = longer > 0.1 * self.loan.saved_ms
            return f"The pass gains less than the kernels, as {waits}." if matters else None
        both = listed(f"`{name}`" for name in self.shared_files)
        return sentences(
            "This is an estimate from two profiles.",
            both and f"Their two versions of {both} would have to be merged.",
        )
