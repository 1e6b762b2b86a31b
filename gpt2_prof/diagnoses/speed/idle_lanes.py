"""A kernel that spends its time on lines which few lanes of a warp take part in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor, active_lanes, working_samples
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.units import number
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.exports.ncu_source import LineCounters


def _idle_time(line: LineCounters) -> float:
    return working_samples(line) * (1 - line.lanes / line.instructions / WARP) if line.lanes else 0


@dataclass(frozen=True)
class IdleLanes(KernelProblem):
    lanes: float

    name = "idle lanes"
    mechanism = "An instruction takes as long for one lane as for all 32."
    suggestion = "Spread that work over all lanes of the warp, and give each block a multiple of 32 threads."
    explains = (Factor.LANES,)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        if case.part.counters and (lanes := active_lanes(case.part.counters)) <= WARP / 2:
            yield cls(case, case.share_of(Factor.LANES), lanes)

    @property
    def evidence(self) -> str:
        return f"on average only {number(self.lanes, 2)} of a warp's {WARP} lanes are at work"

    def locate(self) -> list[Spot]:
        return self.case.hottest_lines("idle lanes", _idle_time)
