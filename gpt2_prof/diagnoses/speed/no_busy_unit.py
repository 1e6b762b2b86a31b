"""A kernel in which no unit of the GPU is saturated. It waits, or has no single limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import Stall, Unit
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import SATURATED, UNIT_NAMES, and_stall
from gpt2_prof.core.units import percent
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.repairs import relieve
from gpt2_prof.diagnoses.slowdown import KernelProblem

NO_LIMITER = "none found"
REPAIRS_BY_STALL = {
    "barrier": "Do more work between barriers, or reduce within a warp by shuffles.",
    "long_scoreboard": "Start more loads before the first is needed: several values for each thread, or the "
    "next tile.",
}


@dataclass(frozen=True)
class NoBusyUnit(KernelProblem):
    unit: Unit  # the busiest
    busy: float
    stall: Stall | None

    is_fault = False
    explains = (Factor.LATENCY, Factor.BARRIERS, Factor.WARPS, Factor.UNIT)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        c = case.part.counters
        if c and (unit := c.busiest) and c.units[unit] < SATURATED:
            yield cls(case, 0.15, unit, c.units[unit], c.main_stall)

    @property
    def is_latency(self) -> bool:
        return self.busy < 0.5

    @property
    def name(self) -> str:
        return "latency" if self.is_latency else NO_LIMITER

    @property
    def evidence(self) -> str:
        busiest = f"the busiest unit, {UNIT_NAMES[self.unit]}, is at {percent(self.busy)} of its peak"
        return busiest + and_stall(self.stall)

    def predicate(self, verb: str) -> str:
        return super().predicate(verb) if self.is_latency else f"shows no single limit: {self.evidence}"

    @property
    def reason(self) -> str:
        return f"; {self.evidence}."

    def locate(self) -> list[Spot]:
        return self.case.stalled_lines()

    @property
    def suggestion(self) -> str:
        return REPAIRS_BY_STALL.get(self.stall.reason if self.stall else "") or relieve(self.unit, self.part)
