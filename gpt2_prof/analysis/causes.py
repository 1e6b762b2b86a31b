"""The causes that a diagnosis can name, each with the measurements that show it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal

from gpt2_prof.analysis.counters import OccupancyCap, Stall, Unit
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.timeline import HostWork

MAIN = 0.3  # the weight from which a fault can be called the cause


@dataclass(frozen=True)
class Diagnosis:
    weight: float  # an estimate of the share of its kernel's time that it accounts for
    fault: ClassVar[bool] = True  # False for a limit that a sound kernel may meet
    plain: ClassVar[bool] = False  # a repair of a few lines removes it, so no proposal may claim that time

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
    has_others: bool  # the part also launches larger grids


@dataclass(frozen=True)
class RaggedWave(Diagnosis):
    blocks: float
    sms: int
    most: int  # blocks on one SM
    idle: float  # the average SM's share of the launch


@dataclass(frozen=True)
class Uncoalesced(Diagnosis):
    plain = True
    access: Literal["load", "store"] | None  # None if the counters don't tell
    sectors: float  # for each request of that kind, or 0 without one
    ideal: float | None  # likewise, where the counters give it
    excess: float | None  # all the kernel's sectors over ncu's ideal


@dataclass(frozen=True)
class BankConflicts(Diagnosis):
    plain = True
    excess: float


@dataclass(frozen=True)
class ExcessTraffic(Diagnosis):
    level: Unit
    moved: float  # bytes in one call
    needed: float
    streamed: float  # what reading or writing the needed bytes once would move at this level
    busy: float
    has_masked_scores: bool


@dataclass(frozen=True)
class MaskedHalf(Diagnosis):
    """One of attention's products, done over all T x T scores."""


@dataclass(frozen=True)
class Spills(Diagnosis):
    plain = True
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
class DoublePrecision(Diagnosis):
    plain = True
    busy: float | None  # the FP64 pipe
    share: float | None  # of its instructions


@dataclass(frozen=True)
class Printing(Diagnosis):
    plain = True
    lines: int | None  # in a pass, from all kernels


@dataclass(frozen=True)
class ManyLaunches(Diagnosis):
    plain = True
    launches: float  # in one call of the op
    each_ms: float
    grid: SmallGrid | None


@dataclass(frozen=True)
class RepeatedWeightWork(Diagnosis):
    """Helper kernels that work on the weights, which never change."""

    plain = True
    kernels: tuple[str, ...]


@dataclass(frozen=True)
class HelperPasses(Diagnosis):
    """Other helper kernels, each a pass over a product's input or output."""

    kernels: tuple[str, ...]


@dataclass(frozen=True)
class PlainFp32Library(Diagnosis):
    plain = True
    faster: float  # the TF32 ceiling over the FP32 one


@dataclass(frozen=True)
class HostCalls(Diagnosis):
    """Its weight is its share of the pass."""

    plain = True
    work: HostWork
    idle_ms: float


@dataclass(frozen=True)
class LaunchGaps(Diagnosis):
    fault = False
    launches: int
    idle_ms: float
    pass_ms: float
