"""A kernel that keeps values in local memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import SECTOR_BYTES
from gpt2_prof.core.units import percent, size
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.slowdown import KernelProblem


@dataclass(frozen=True)
class Spills(KernelProblem):
    sector_share: float  # of its L1 sectors
    moved: float  # bytes in one call

    name = "register spills"
    mechanism = "Values that don't fit in registers, or arrays indexed at run time, are kept in local memory."
    suggestion = "Index per-thread arrays only by constants or in fully unrolled loops, or shrink them."
    is_simple = True
    explains = (Factor.UNIT, Factor.INSTRUCTIONS, Factor.LATENCY)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        c = case.part.counters
        if c and c.local_sectors and c.global_sectors is not None:
            share = c.local_sectors / (c.local_sectors + c.global_sectors)
            if share >= 0.2:
                yield cls(case, share * (c.l1_busy or 0.15), share, c.local_sectors * SECTOR_BYTES)

    @property
    def evidence(self) -> str:
        share = percent(self.sector_share)
        return f"local memory accounts for {share} of its L1 sectors ({size(self.moved)} a call)"

    def locate(self) -> list[Spot]:
        return self.case.hottest_lines("local accesses", lambda line: line.local_instructions)
