"""The causes that a diagnosis can name, each with the measurements that show it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal

from gpt2_prof.analysis.counters import OccupancyCap, Stall, Unit
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.timeline import HostWork, Timeline

MAIN = 0.3  # the weight from which a fault can be called the cause


@dataclass(frozen=True)
class Diagnosis:
    weight: float  # roughly the share of the time that it accounts for; it ranks, and is never quoted
    fault: ClassVar[bool] = True  # False for a limit that a sound kernel may meet

    @property
    def is_main_fault(self) -> bool:
        return self.fault and self.weight >= MAIN


def main_fault(found: Iterable[Diagnosis]) -> Diagnosis | None:
    return next((diagnosis for diagnosis in found if diagnosis.is_main_fault), None)


@dataclass(frozen=True)
class AtFloor(Diagnosis):
    fault = False
    part: PartProfile
    reach: float  # the floor over its time
    memory_bound: bool
    bytes_in_l2: float | None  # its bytes, if they fit there
    beats_floor: bool  # by more than L2 can explain


@dataclass(frozen=True)
class SmallGrid(Diagnosis):
    blocks: float
    sms: int


@dataclass(frozen=True)
class RaggedWave(Diagnosis):
    blocks: float
    sms: int
    most: int  # blocks on one SM
    idle: float  # the average SM's share of the launch


@dataclass(frozen=True)
class Uncoalesced(Diagnosis):
    access: Literal["load", "store"]
    sectors: float  # for each request of that kind
    excess: float | None  # the kernel's sectors over ncu's ideal
    only_loads: bool


@dataclass(frozen=True)
class BankConflicts(Diagnosis):
    excess: float


@dataclass(frozen=True)
class ExcessTraffic(Diagnosis):
    level: Unit
    moved: float  # bytes in one call
    excess: float
    busy: float
    has_masked_scores: bool


@dataclass(frozen=True)
class Spills(Diagnosis):
    share: float  # of its L1 sectors
    moved: float


@dataclass(frozen=True)
class LowOccupancy(Diagnosis):
    occupancy: float
    grid_blocks: float | None  # if the grid is the reason
    cap: OccupancyCap | None  # if a resource is
    stall: Stall | None


@dataclass(frozen=True)
class ShortLaunch(Diagnosis):
    fault = False
    ms: float


@dataclass(frozen=True)
class Saturated(Diagnosis):
    fault = False
    unit: Unit
    busy: float
    fp32_busy: float | None  # for a product that issues many other instructions


@dataclass(frozen=True)
class NoBusyUnit(Diagnosis):
    fault = False
    unit: Unit  # the busiest
    busy: float
    stall: Stall | None

    @property
    def is_latency(self) -> bool:
        return self.busy < 0.5


@dataclass(frozen=True)
class HostCalls(Diagnosis):
    work: HostWork
    span_ms: float


@dataclass(frozen=True)
class LaunchGaps(Diagnosis):
    fault = False
    timeline: Timeline
