"""A kernel with too few warps on an SM to hide its latency."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import OccupancyCap, Stall
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import CAP_NAMES, and_stall
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.units import percent
from gpt2_prof.core.words import counted
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.repairs import fill_the_gpu
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.small_grid import SmallGrid


@dataclass(frozen=True)
class LowOccupancy(KernelProblem):
    occupancy: float
    grid_blocks: float | None  # if the grid is the reason
    cap: OccupancyCap | None  # if a resource is
    block_threads: float | None  # if blocks are too small to fill an SM
    stall: Stall | None

    name = "too few warps"
    mechanism = "An SM hides a wait by switching to another warp, and here it often has none ready."
    in_grid = True
    explains = (Factor.WARPS,)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        """Few warps matter only when no unit is busy. Empty SMs are the more exact diagnosis."""
        c = case.part.counters
        if c and c.occupancy and c.occupancy < 0.3 and c.busiest_bound < 0.6 and not SmallGrid.first_in(case):
            limit = c.occupancy_limit or math.inf
            by_grid = bool(c.occupancy < 0.7 * limit < math.inf and c.blocks and c.waves and c.waves < 1)
            cap = c.occupancy_cap if 0.7 * limit <= c.occupancy and limit <= 0.5 else None
            threads = c.threads if c.threads and c.threads <= WARP and not by_grid else None
            weight = 0.4 * (1 - c.busiest_bound)
            yield cls(case, weight, c.occupancy, c.blocks if by_grid else None, cap, threads, c.main_stall)

    @property
    def evidence(self) -> str:
        why = f", as the grid has only {counted(self.grid_blocks, 'block')}" if self.grid_blocks else ""
        if self.cap:
            why = f", capped at {counted(self.cap.blocks, 'block')} an SM by {CAP_NAMES[self.cap.resource]}"
        if self.block_threads:
            why = f" with blocks of only {counted(self.block_threads, 'thread')}"
        return f"occupancy is {percent(self.occupancy)}{why}{and_stall(self.stall)}"

    def locate(self) -> list[Spot]:
        return self.case.launch_lines(grid=True) if self.grid_blocks else self.case.stalled_lines()

    @property
    def suggestion(self) -> str:
        if self.grid_blocks:
            return fill_the_gpu(self.case)
        if self.block_threads:
            return "Put several warps in each block."
        less = "Use less shared memory or fewer registers for each block, or keep" if self.cap else "Keep"
        return f"{less} more loads in flight in each thread."
