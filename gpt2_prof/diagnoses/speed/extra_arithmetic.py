"""A kernel that does far more arithmetic than its op needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor, arithmetic_excess
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.units import times
from gpt2_prof.core.words import named, sentences
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.ops import MATMULS, PRODUCTS
from gpt2_prof.workloads.generate import DECODE

LARGEST_TILE = 128  # rows
SKIPPING_THE_MASK = {
    "qk": "If it computes the masked scores, skip the tiles above the diagonal, and see that the softmax "
    "reads none of them.",
    "pv": "If its inner loop runs over all keys, end it after the last query of the thread's tile.",
    "attention": "If it visits the masked keys, end the loop over keys after the block's last query. A tile "
    "on the diagonal is still computed whole, which weighs most in short sequences.",
}


def _flops(part: PartProfile) -> float:
    return part.counters.in_call("flops") if part.counters else 0


@dataclass(frozen=True)
class ExtraArithmetic(KernelProblem):
    excess: float  # the FLOPs done over those needed

    name = "needless arithmetic"
    explains = (Factor.WORK,)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        if (excess := arithmetic_excess(case.part)) and excess >= 1.5 and not case.part.ignores_mask:
            yield cls(case, case.share_of(Factor.WORK), excess)

    @property
    def evidence(self) -> str:
        """Outside the products the need is a generous bound, so a leaner kernel of the run says more."""
        if self.part.name in PRODUCTS:
            return f"it does {times(self.excess)} the FLOPs that the result needs"
        counted = (peer for peer in self.case.peers if _flops(peer))
        leanest = min(counted, key=_flops, default=None)
        if leanest and (more := _flops(self.part) / _flops(leanest)) > self.excess:
            return f"it does {times(more)} the FLOPs of {named(leanest.variant)}'s kernel"
        return f"it does at least {times(self.excess)} the FLOPs that the result needs"

    def locate(self) -> list[Spot]:
        return self.case.hottest_lines("FLOPs", lambda line: line.flops)

    @property
    def suggestion(self) -> str:
        """The counters show the excess, and only its size hints at the reason."""
        shape, decodes = self.part.shape, self.profile.phase == DECODE
        rows = shape and (shape.B if decodes else shape.tokens)
        if self.part.name in MATMULS and rows and rows * self.excess <= 1.1 * LARGEST_TILE:
            return f"If its tiles are mostly padding at {rows} rows, give so few rows a kernel of their own."
        from_the_mask = max(2.5, 2 * (1 + LARGEST_TILE / shape.T) if shape else 0)  # with a spare tile a row
        if self.part.name in SKIPPING_THE_MASK and not decodes and self.excess < from_the_mask:
            serves_matmuls = any(own.main.kernel == self.case.kernel for own in self.profile.among(MATMULS))
            return sentences(
                SKIPPING_THE_MASK[self.part.name],
                serves_matmuls and "The model's matmuls use this kernel too, so that needs a copy or a flag.",
            )
        return (
            "If several threads compute the same value, let one of them do so, once, and pass it on through "
            "shared memory or a shuffle."
        )
