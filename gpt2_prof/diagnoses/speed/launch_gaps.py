"""The idle time between launches that no costly call of the team's explains."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.core.units import duration, percent
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.slowdown import HostProblem


@dataclass(frozen=True)
class LaunchGaps(HostProblem):
    launches: int

    name = "the gaps between launches"
    is_fault = False
    least_weight = 0.1

    @classmethod
    def detect(cls, case: PassCase) -> Iterator[Self]:
        profile = case.profile
        if timeline := profile.timeline:
            idle_ms = profile.idle_ms - sum(map(profile.idle_ms_in, timeline.host_work))
            yield cls(case, idle_ms / profile.pass_ms, len(timeline.launches))

    @property
    def evidence(self) -> str:
        return (
            f"the GPU is idle for {duration(self.ms)} of a {duration(self.profile.pass_ms)} pass "
            f"({percent(self.weight)}), in the gaps between {self.launches:,} launches"
        )
