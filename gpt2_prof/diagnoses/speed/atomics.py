"""A sum that many threads make by atomic updates of the same values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import Unit
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import SECTOR_BYTES
from gpt2_prof.core import FLOAT
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.units import large_count, number
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.excess_traffic import ExcessTraffic
from gpt2_prof.diagnoses.speed.idle_lanes import IdleLanes

LEAST_FOR_EACH_VALUE = 4  # of all that the op reads and writes


@dataclass(frozen=True)
class Atomics(KernelProblem):
    updates: float  # in one call
    values: float  # that it needs to read and write
    lanes_in_a_sector: float | None  # for global memory

    name = "contended atomics"
    mechanism = "Atomic updates of one address are made one after another."
    suggestion = "Let one thread add up each result's terms, or a warp by shuffles, and store the sum once."
    explains = (Factor.UNIT, Factor.LATENCY, Factor.INSTRUCTIONS, Factor.LANES, Factor.BARRIERS)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        if not ((c := case.part.counters) and case.part.work):
            return
        updates, values = c.in_call("atomic_lanes"), case.part.work.bytes / FLOAT
        if updates < LEAST_FOR_EACH_VALUE * values:
            return
        lines = [line for line in c.lines if line.atomic_lanes]
        weight = c.time_share(lines)
        if c.busiest is Unit.L2 and (c.atomic_sectors or 0) * SECTOR_BYTES >= 0.5 * (c.l2_bytes or 0):
            weight = max(weight, c.units[Unit.L2])
        in_a_sector = ratio(c.of_lines("atomic_lanes"), sum(line.store_sectors for line in lines))
        yield cls(case, weight, updates, values, in_a_sector)

    def hides(self, other: KernelProblem) -> bool:
        """In shared memory an update is a loop, which the lanes leave one by one."""
        return isinstance(other, IdleLanes) or (isinstance(other, ExcessTraffic) and other.level is Unit.L2)

    @property
    def evidence(self) -> str:
        updates, values = large_count(self.updates), large_count(self.values)
        text = f"one call makes {updates} atomic updates for {values} values of data"
        if self.lanes_in_a_sector and self.lanes_in_a_sector > SECTOR_BYTES / FLOAT:
            return f"{text}, and {number(self.lanes_in_a_sector, 2)} lanes at a time update the same sector"
        return text

    def locate(self) -> list[Spot]:
        return self.case.hottest_lines("atomics", lambda line: line.atomic_lanes)
