"""A kernel that keeps one unit of the GPU nearly as busy as it can be."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import Unit
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import SATURATED, UNIT_NAMES
from gpt2_prof.core.units import percent
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.repairs import relieve
from gpt2_prof.diagnoses.slowdown import MAIN, KernelProblem
from gpt2_prof.ops import PRODUCTS


@dataclass(frozen=True)
class Saturated(KernelProblem):
    unit: Unit
    busy: float
    fp32_busy: float | None  # for a product that issues many other instructions

    is_fault = False
    explains = (Factor.UNIT,)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        part, c = case.part, case.part.counters
        if c and (unit := c.busiest) and c.units[unit] >= SATURATED:
            has_overhead = unit is Unit.ISSUE and part.name in PRODUCTS and not part.tensor
            yield cls(case, MAIN, unit, c.units[unit], c.fma_busy if has_overhead else None)

    @property
    def name(self) -> str:
        return UNIT_NAMES[self.unit]

    @property
    def evidence(self) -> str:
        fp32 = f" and the FP32 pipe only {percent(self.fp32_busy)}" if self.fp32_busy else ""
        return f"{self.name} {percent(self.busy)} busy{fp32}"

    def predicate(self, verb: str) -> str:
        return f"runs with {self.evidence}"

    @property
    def reason(self) -> str:
        return f", with {self.evidence}."

    def locate(self) -> list[Spot]:
        if self.unit is Unit.ISSUE:
            return self.case.hottest_lines("instructions", lambda line: line.instructions)
        return self.case.stalled_lines()

    @property
    def suggestion(self) -> str:
        return relieve(self.unit, self.part)
