"""A grid with fewer blocks than the GPU has SMs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor
from gpt2_prof.core.words import counted
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.repairs import fill_the_gpu
from gpt2_prof.diagnoses.slowdown import KernelProblem


@dataclass(frozen=True)
class SmallGrid(KernelProblem):
    blocks: float
    sms: int
    has_larger_grids: bool  # the part also launches some that fill the GPU

    name = "too few blocks"
    mechanism = "A block runs on one SM, so no tuning inside it can put the others to work."
    in_grid = in_any_kernel = True
    explains = (Factor.SMS, Factor.WARPS)
    multiplies_factors = True

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        part, sms = case.part, case.results.sm_count
        if sms and part.blocks and part.blocks <= 0.75 * sms:
            own = part.signature - {helper.config for helper in part.helpers}
            larger = any((config.blocks or 0) > sms for config in own)
            yield cls(case, (1 - part.blocks / sms) * part.main_ms / part.kernel_ms, part.blocks, sms, larger)

    @property
    def evidence(self) -> str:
        blocks = counted(self.blocks, "block")
        grid = f"one of its grids, with {blocks}," if self.has_larger_grids else f"a grid of {blocks}"
        return f"{grid} leaves {self.sms - self.blocks:.0f} of the {self.sms} SMs empty"

    @property
    def suggestion(self) -> str | None:
        if not self.is_main_fault:
            return None  # twice the blocks would no longer fit in one wave
        return fill_the_gpu(self.case)
