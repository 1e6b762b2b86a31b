"""A product that spends much of its time in the loops that copy its tiles to shared memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from gpt2_prof.analysis.factors import Factor, working_samples
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.units import percent
from gpt2_prof.core.words import listed
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot, spots_at
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.short_steps import ShortSteps
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.source.barrier_steps import steps_of
from gpt2_prof.source.patterns import Statement

LEAST_SHARE = 1 / 3  # of the instructions
LEAST_LOADS = 16  # by a warp in one filling. With fewer, the fault is that the steps are short.
FEWER = 4  # times fewer loads, by which its cost is estimated


def _only_copies(lines: Sequence[LineCounters]) -> bool:
    loads, stores = sum(line.load_requests for line in lines), sum(line.shared_stores for line in lines)
    return bool(loads and stores) and not any(line.flops for line in lines)


@dataclass(frozen=True)
class TileFilling(KernelProblem):
    loops: Sequence[Statement]  # all before one barrier
    instructions: float  # their share of the kernel's
    working: float  # the share of the warps' time in them
    waiting: float  # and at the barrier after them

    name = "filling tiles in shared memory"
    mechanism = "The block computes nothing until its last warp has copied its share."
    suggestion = (
        "Spread each tile over all of the block's threads, in one loop whose length the compiler knows, so "
        "that several loads are in flight. Where rows are 16-byte aligned, load a `float4` at a time."
    )
    explains = (Factor.INSTRUCTIONS, Factor.LATENCY, Factor.BARRIERS)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        """ncu files the wait at a barrier under the first line that runs after it."""
        c = case.part.counters
        if not (c and case.is_product and c.of_lines("barriers") and (samples := c.of_lines("samples"))):
            return
        found = []
        for entry in case.written.entries(case.kernel)[:1]:
            for step, following in pairwise(steps_of(entry)):
                loops = [loop for loop in step.loops if _only_copies(case.lines_in([loop]))]
                lines = case.lines_in(loops)
                fillings = sum(line.barriers for line in c.lines if (line.file, line.line) == step.barrier)
                loads = ratio(sum(line.load_requests for line in lines), fillings) or 0
                share = sum(line.instructions for line in lines) / c.of_lines("instructions")
                if loads >= LEAST_LOADS and share >= LEAST_SHARE:
                    after = (line for line in c.lines if (line.file, line.line) in following.lines)
                    waiting = sum(line.barrier_samples for line in after) / samples
                    working = sum(map(working_samples, lines)) / samples
                    weight = (working + waiting) * (1 - 1 / FEWER)
                    found.append(cls(case, weight, loops, share, working, waiting))
        yield from sorted(found, key=lambda problem: problem.weight)[-1:]

    def hides(self, other: KernelProblem) -> bool:
        return isinstance(other, ShortSteps)

    @property
    def _design(self) -> str:
        """Say that the same few threads make every load of the loops, if the source shows that."""
        loads = (own for own in self.case.global_accesses if not own.is_store)
        copying = [own for own in loads if any(loop.holds(*own.node.place) for loop in self.loops)]
        groups, block = {tuple(own.threads) for own in copying}, self.part.main.threads or 0
        if len(groups) != 1 or (threads := len(groups.pop())) > block / 2:
            return ""
        return f"only {threads} of a block's {block:.0f} threads copy, and "

    @property
    def evidence(self) -> str:
        lines = listed(f"{loop.place.line} to {loop.last_line}" for loop in self.loops)
        return (
            f"{self._design}lines {lines} are {percent(self.instructions)} of its instructions and, with the "
            f"wait at the next barrier, {percent(self.working + self.waiting)} of warp time"
        )

    def locate(self) -> list[Spot]:
        return spots_at(loop.place for loop in self.loops)
