"""What is shown of each op's kernel, wherever the HTML report lists kernels."""

from collections.abc import Callable
from typing import NamedTuple

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import MISSING
from gpt2_prof.diagnoses.time_lost import limiter_of

COUNTERS = (
    *(Counters.registers, Counters.occupancy, Counters.sector_excess, Counters.conflict_excess),
    *(Counters.l2_bytes, Counters.dram_bytes),
    *(Counters.l1_busy, Counters.dram_busy, Counters.fma_busy, Counters.tensor_busy),
)


class Value(NamedTuple):
    text: str
    number: float | None = None  # what it is sorted by


def value_of(number: float | None, write: Callable[[float], str]) -> Value:
    return Value(MISSING) if number is None else Value(write(number), number)


def limiter_text(part: PartProfile, results: Results) -> str | None:
    found = None if part.wrong else limiter_of(part, results)
    return found.label if found else None
