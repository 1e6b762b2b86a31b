"""A kernel that beats the fastest variant's by far, in a folder whose own pass is slow or wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.loans import KernelLoan, loans_to
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import at, named, sentences
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding
from gpt2_prof.ops import group_noun
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class BuriedKernel(PassFinding):
    loan: KernelLoan

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        """A donor whose pass is right and gains something is a case of `HiddenGain`."""
        shape = results.shapes[-1]
        if not (host := results.fastest_profile(shape)):
            return
        for loan in loans_to(results, host):
            gain = results.speedup(loan.donor.variant, shape)
            if not loan.donor.right or (gain and gain.verdict == "slower"):
                yield cls(PassCase(results, host), loan.saved_ms, loan)

    @property
    def headline(self) -> str:
        loan = self.loan
        return (
            f"The {loan.group} of {loan.donor.variant} could save {named(self.variant)} {duration(self.ms)}"
        )

    @property
    def detail(self) -> str:
        loan, host, donor = self.loan, self.profile, self.loan.donor
        shared = [group for group in donor.groups if group in host.groups]
        slow = max(shared, key=lambda group: donor.groups[group] - host.groups[group])
        return sentences(
            f"That is {percent(self.share)} of the fastest pass{at(host.shape)}, estimated from two "
            f"profiles: {duration(loan.ms)} in place of {duration(host.groups[loan.group])}.",
            donor.groups[slow] - host.groups[slow] > loan.saved_ms
            and f"The folder's own pass hides it, by spending {duration(donor.groups[slow])} in "
            f"{group_noun(slow)} against {duration(host.groups[slow])}.",
            loan.caveat,
        )
