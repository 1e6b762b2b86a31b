"""A loop of small launches on the host, as over the heads, where one grid would do."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import MANY_LAUNCHES
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import SHORT_LAUNCH_MS
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import counted
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.small_grid import SmallGrid


@dataclass(frozen=True)
class ManyLaunches(KernelProblem):
    launches: float  # in one call of the op
    each_ms: float
    grid: SmallGrid | None

    name = "many small launches"
    is_simple = in_host_code = True
    explains = (Factor.SMS, Factor.WARPS, Factor.LATENCY)
    multiplies_factors = True

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        part = case.part
        launches = ratio(part.main_launches, part.calls) or 0
        if launches >= max(MANY_LAUNCHES, case.results.manifest.settings.model.heads):
            each, grid = part.main_ms / part.main_launches, SmallGrid.first_in(case)
            weight = max(1 - grid.blocks / grid.sms if grid else 0, min(0.9, 0.5 * SHORT_LAUNCH_MS / each))
            yield cls(case, weight, launches, each, grid)

    def hides(self, other: KernelProblem) -> bool:
        return isinstance(other, SmallGrid)

    @property
    def evidence(self) -> str:
        grid = f", each of {counted(self.grid.blocks, 'block')} for {self.grid.sms} SMs" if self.grid else ""
        beside = self.case.own_profile.parts[self.part.name].side_kernels
        if any(kernel.main_launches >= self.part.main_launches for kernel in beside):
            grid += ", and as many of a second kernel"
        return f"one call makes {self.launches:,.0f} launches of {duration(self.each_ms)}{grid}"

    @property
    def suggestion(self) -> str:
        if self.part.in_library:
            return "Replace the loop by one call of `cublasSgemmStridedBatched`."
        return "Launch once, and let `blockIdx.z` take the place of the loop."
