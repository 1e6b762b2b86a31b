"""A grid whose blocks divide unevenly among the SMs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor
from gpt2_prof.core.units import percent
from gpt2_prof.core.words import counted
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.slowdown import KernelProblem


@dataclass(frozen=True)
class RaggedWave(KernelProblem):
    blocks: float
    sms: int
    most: int  # blocks on one SM
    idle: float  # the average SM's share of the launch

    name = "a ragged last wave"
    mechanism = "The busiest SM sets the time."
    suggestion = "Choose a tile size whose blocks divide more evenly among the SMs."
    in_grid = True
    explains = (Factor.SMS,)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        c, sms = case.part.counters, case.results.sm_count
        if c and sms and c.blocks and c.blocks > sms and c.sms_active and c.sms_active < 0.85:
            most = math.ceil(c.blocks / sms)
            yield cls(case, 1 - c.blocks / sms / most, c.blocks, sms, most, 1 - c.sms_active)

    @property
    def evidence(self) -> str:
        return (
            f"{counted(self.blocks, 'block')} over {self.sms} SMs give some {self.most} and others "
            f"{self.most - 1}, and the average SM is idle for {percent(self.idle)} of the launch"
        )
