"""A kernel that runs close to its floor, so that little is left to find."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.limits import NEAR_FLOOR
from gpt2_prof.core.units import bandwidth, flop_rate, percent, size, times
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.double_precision import DoublePrecision


@dataclass(frozen=True)
class AtFloor(KernelProblem):
    reach: float  # the floor over its time
    memory_bound: bool
    bytes_in_l2: float | None  # its bytes, if they fit there

    is_fault = False

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        part, ceilings, gpu = case.part, case.results.ceilings, case.results.manifest.gpu
        if ceilings and part.work and part.arithmetic and part.of_floor and part.of_floor >= NEAR_FLOOR:
            fits = gpu and gpu.l2_bytes and part.work.bytes < gpu.l2_bytes
            memory_bound = ceilings.memory_bound(part.work, part.arithmetic)
            yield cls(case, 1, part.of_floor, memory_bound, part.work.bytes if fits else None)

    def hides(self, other: KernelProblem) -> bool:
        """FP64 that costs little on this GPU may cost much on another."""
        return not isinstance(other, DoublePrecision)

    @property
    def beats_floor(self) -> bool:
        """Whether it is faster than its floor by more than L2 can explain."""
        return self.reach > 1.2 and not (self.memory_bound and self.bytes_in_l2)

    @property
    def name(self) -> str:
        if self.beats_floor:
            return "nothing that the floor counts"
        return "memory bandwidth" if self.memory_bound else f"{self.part.arithmetic} arithmetic"

    @property
    def evidence(self) -> str:
        if self.beats_floor:
            why = f"it is {times(self.reach)} faster than its floor"
            return f"{why}, so it does less, or cheaper, work than that assumes"
        if not self.memory_bound:
            return (
                f"it sustains {flop_rate(self.part.flops_per_s or 0)}, {percent(self.reach)} of the ceiling"
            )
        why = (
            f"its {size(self.bytes_in_l2)} fit in L2"
            if self.bytes_in_l2
            else "L2 may still hold part of its input"
        )
        reach = f"{percent(self.reach)} of DRAM's ceiling" + (f" ({why})" if self.reach > 0.97 else "")
        return f"it moves its bytes at {bandwidth(self.part.bytes_per_s or 0)}, {reach}"

    @property
    def spots(self) -> list[Spot]:
        return []
