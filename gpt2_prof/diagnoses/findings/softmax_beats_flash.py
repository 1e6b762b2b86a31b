"""Fused attention that would lose to separate kernels, if those had another folder's softmax."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.generation import ATTENTION_PARTS
from gpt2_prof.analysis.loans import KernelLoan, folder_profiles, loans_to
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import at, sentences
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding, Surprise
from gpt2_prof.ops.op import Group
from gpt2_prof.workspace.assignment import Assignment

CLEAR_LEAD = 1.1


@dataclass(frozen=True)
class SoftmaxBeatsFlash(PassFinding):
    loan: KernelLoan  # to the variant with separate kernels

    interest = Surprise.REVERSAL

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        flash = results.using("flash-attention", assignment)
        right = results.profiles_at(results.shapes[-1])
        own = (p for p in right if p.variant in flash and p.variant in results.single_overlays)
        fused = (p for p in own if "attention" in p.parts and p.variant in results.sound)
        if not (best := min(fused, key=lambda profile: profile.ms_of(ATTENTION_PARTS), default=None)):
            return
        ms = best.ms_of(ATTENTION_PARTS)
        for split in folder_profiles(results, best):
            if split.right and split.variant in results.sound and split.ms_of(ATTENTION_PARTS) > ms:
                for loan in loans_to(results, split):
                    left = split.ms_of(ATTENTION_PARTS) - loan.saved_ms
                    if loan.group is Group.SOFTMAX and ms > CLEAR_LEAD * left:
                        yield cls(PassCase(results, best), ms - left, loan)

    @property
    def headline(self) -> str:
        only = "" if self._pass_ms < self.profile.pass_ms else " in kernel time"
        return f"A better softmax alone could beat the flash attention of {self.variant}{only}"

    @property
    def _pass_ms(self) -> float:
        """The estimate for the pass with separate kernels and the better softmax."""
        return self.loan.host.pass_ms - self.loan.host.within_pass(self.loan.saved_ms)

    @property
    def detail(self) -> str:
        loan, split = self.loan, self.loan.host
        ms = split.ms_of(ATTENTION_PARTS)
        return sentences(
            f"Flash attention takes {duration(self.profile.ms_of(ATTENTION_PARTS))}{at(split.shape)}, and "
            f"the separate kernels of {split.variant} {duration(ms)}, but "
            f"{percent(split.groups[loan.group] / ms)} of that is a slow softmax. With that of "
            f"{loan.donor.variant} they would take an estimated {duration(ms - loan.saved_ms)}.",
            self._pass_ms >= self.profile.pass_ms
            and f"The whole pass would still lose, with about {duration(self._pass_ms)} against "
            f"{duration(self.profile.pass_ms)}.",
            loan.caveat,
        )
