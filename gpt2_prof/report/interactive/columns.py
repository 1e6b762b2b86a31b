"""What is shown of each op's kernel, wherever the HTML report lists kernels."""

from collections.abc import Callable
from typing import NamedTuple

from gpt2_prof.analysis.claims import limiter
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import MISSING, percent, size, times
from gpt2_prof.report.diagnoses import cause_of


class Value(NamedTuple):
    text: str
    number: float | None = None  # what it is sorted by


class CounterColumn(NamedTuple):
    title: str
    read: Callable[[Counters], float | None]
    write: Callable[[float], str]

    def of(self, counters: Counters) -> Value:
        return value_of(self.read(counters), self.write)


def value_of(number: float | None, write: Callable[[float], str]) -> Value:
    return Value(MISSING) if number is None else Value(write(number), number)


COUNTERS = (
    CounterColumn("Registers", lambda c: c.registers, "{:.0f}".format),
    CounterColumn("Occupancy", lambda c: c.occupancy, percent),
    CounterColumn("Sectors over ideal", lambda c: c.sector_excess, times),
    CounterColumn("Wavefronts over ideal", lambda c: c.conflict_excess, times),
    CounterColumn("L2 traffic", lambda c: c.l2_bytes, size),
    CounterColumn("DRAM traffic", lambda c: c.dram_bytes, size),
    CounterColumn("L1 busy", lambda c: c.l1_busy, percent),
    CounterColumn("DRAM busy", lambda c: c.dram_busy, percent),
    CounterColumn("FP32 busy", lambda c: c.fma_busy, percent),
    CounterColumn("Tensor busy", lambda c: c.tensor_busy, percent),
)


def limiter_text(part: PartProfile, results: Results) -> str:
    found = None if part.wrong else limiter(part, results)
    return cause_of(found.cause).removeprefix("the ") if found else MISSING
