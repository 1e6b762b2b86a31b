"""A launch so short that starting and ending it is much of its time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import SHORT_LAUNCH_MS
from gpt2_prof.core.units import duration
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.slowdown import KernelProblem


@dataclass(frozen=True)
class ShortLaunch(KernelProblem):
    each_ms: float

    name = "the fixed cost of a launch"
    suggestion = "Fusing it with a neighbour would save that."
    is_fault = is_whole_cause = False
    explains = (Factor.SMS, Factor.WARPS, Factor.LATENCY)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        part = case.part
        launches = part.main_launches if part.helpers else max(part.main_launches, part.launches)
        if (each := part.kernel_ms / launches) < SHORT_LAUNCH_MS:
            yield cls(case, 0.45, each)

    @property
    def evidence(self) -> str:
        return f"each launch lasts only {duration(self.each_ms)}"

    def locate(self) -> list[Spot]:
        return self.case.launch_lines()
