"""A part of a kernel that a few threads of each block run, while the others wait at a barrier."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import WarpState
from gpt2_prof.analysis.factors import Factor, working_samples
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.units import percent
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.idle_lanes import IdleLanes
from gpt2_prof.source.patterns import Statement, sections_for_few_threads

LEAST_WAITING = 0.35  # of the warps' time


@dataclass(frozen=True)
class SerialSection(KernelProblem):
    section: Statement
    entering: int  # threads of a block
    threads: float
    waiting: float  # the share of the warps' time at barriers

    name = "work left to a few threads"
    mechanism = "A block gets past a barrier only when its slowest warp does."
    suggestion = (
        "Divide that section's outputs among all of the block's threads. Pass what they all need, such as a "
        "row's largest score, through shared memory and a barrier."
    )
    explains = (Factor.BARRIERS, Factor.LANES)
    multiplies_factors = True

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        """A section fits if the other warps' wait for it would be much of all waiting at barriers."""
        c = case.part.counters
        if not (c and c.threads and (waiting := c.stalls.get(WarpState.BARRIER, 0)) >= LEAST_WAITING):
            return
        entries = case.written.entries(case.kernel)
        found = {
            own: n for entry in entries for own, n in sections_for_few_threads(entry, int(c.threads)).items()
        }
        total = c.of_lines("samples") or 1
        shares = {own: sum(map(working_samples, case.lines_in([own]))) / total for own in found}
        section, others = max(shares, key=shares.__getitem__, default=None), c.threads / WARP - 1
        if section and shares[section] * others >= 0.3 * waiting:
            yield cls(case, case.share_of(*cls.explains), section, found[section], c.threads, waiting)

    def hides(self, other: KernelProblem) -> bool:
        return isinstance(other, IdleLanes)

    @property
    def evidence(self) -> str:
        lines = f"lines {self.section.place.line} to {self.section.last_line}"
        return (
            f"at most {self.entering} of a block's {self.threads:.0f} threads run {lines}, and warps spend "
            f"{percent(self.waiting)} of their time at barriers"
        )

    def locate(self) -> list[Spot]:
        return [Spot(self.section.place)]
