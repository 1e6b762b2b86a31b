"""One launch's ncu counters, as the quantities an engineer reasons with. None means not measured."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import fmean
from typing import NamedTuple

from gpt2_prof.core.metrics import (
    ACTIVE,
    DURATION,
    ELAPSED,
    FP32_PIPE,
    GLOBAL_SECTORS,
    GRID_SIZE,
    INSTRUCTIONS,
    OCCUPANCY,
    SHARED_WAVEFRONTS,
    STALL_REASONS,
    TENSOR_PIPE,
)

STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")

OCCUPANCY_CAPS = ("warps", "registers", "shared_mem", "blocks")


class Unit(Enum):
    """What could hold a kernel back."""

    L1 = auto()  # with shared memory
    L2 = auto()
    DRAM = auto()
    FP32 = auto()
    TENSOR = auto()
    ISSUE = auto()


class WarpState(Enum):
    """ncu's stall reasons, grouped by what the warp waits for."""

    GLOBAL_MEMORY = ("long_scoreboard",)
    QUEUE = ("lg_throttle", "tex_throttle", "drain")
    SHARED_MEMORY = ("short_scoreboard", "mio_throttle")
    BARRIER = ("barrier", "membar", "sleeping")
    ARITHMETIC = ("math_pipe_throttle", "wait", "gmma", "dispatch_stall")
    READY = ("selected", "not_selected")


class Stall(NamedTuple):
    reason: str  # ncu's name for it
    share: float  # of a warp's time


class OccupancyCap(NamedTuple):
    resource: str  # one of OCCUPANCY_CAPS
    blocks: int  # on an SM


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


@dataclass(frozen=True)
class Counters:
    kernel: str
    values: Mapping[str, float]

    @classmethod
    def merged(cls, launches: Sequence["Counters"]) -> "Counters":
        """One call's launches as one: counts add, rates are weighted by time, the grid is the longest's."""
        longest = max(launches, key=lambda launch: launch.ms or 0)
        weights = [launch.ms or 1 for launch in launches]
        values = dict(longest.values)
        for name in longest.values:
            if name.startswith(("launch__", "sm__maximum_warps")):
                continue
            if any(name not in launch.values for launch in launches):
                del values[name]
            elif name.endswith((".sum", ".avg")) or name.startswith("memory_"):
                values[name] = sum(launch.values[name] for launch in launches)
            else:
                values[name] = fmean([launch.values[name] for launch in launches], weights)
        return cls(longest.kernel, values)

    def _share(self, metric: str) -> float | None:
        return ratio(self.values.get(metric), 100)

    def _sum(self, *metrics: str) -> float | None:
        return sum(self.values[m] for m in metrics) if all(m in self.values for m in metrics) else None

    @property
    def ms(self) -> float | None:
        return ratio(self.values.get(DURATION), 1e6)

    @property
    def clock_hz(self) -> float | None:
        return self.values.get("gpc__cycles_elapsed.avg.per_second")

    @property
    def l1_busy(self) -> float | None:
        """The L1 and shared-memory pipeline, on SMs that have work."""
        return self._share("l1tex__throughput" + ACTIVE)

    @property
    def l2_busy(self) -> float | None:
        return self._share("lts__throughput" + ELAPSED)

    @property
    def dram_busy(self) -> float | None:
        return self._share("gpu__dram_throughput" + ELAPSED)

    @property
    def fma_busy(self) -> float | None:
        return self._share(FP32_PIPE)

    @property
    def tensor_busy(self) -> float | None:
        return self._share(TENSOR_PIPE)

    @property
    def uses_tensor_cores(self) -> bool | None:
        """Plain kernels show a trace of activity too: the compiler uses that pipe to load constants."""
        if self.tensor_busy is None:
            return None
        return self.tensor_busy > max(0.002, 0.2 * (self.fma_busy or 0.1))

    @property
    def issue_busy(self) -> float | None:
        return self._share("smsp__issue_active" + ACTIVE)

    @property
    def units(self) -> dict[Unit, float]:
        busy = {
            Unit.L1: self.l1_busy,
            Unit.L2: self.l2_busy,
            Unit.DRAM: self.dram_busy,
            Unit.FP32: self.fma_busy,
            Unit.TENSOR: self.tensor_busy,
            Unit.ISSUE: self.issue_busy,
        }
        return {unit: share for unit, share in busy.items() if share is not None}

    @property
    def sms_active(self) -> float | None:
        """The share of the launch for which an average SM has a block."""
        return ratio(self.values.get("sm__cycles_active.avg"), self.values.get("sm__cycles_elapsed.avg"))

    @property
    def instructions(self) -> float | None:
        """Warp instructions."""
        return self.values.get(INSTRUCTIONS)

    @property
    def dram_bytes(self) -> float | None:
        return self._sum("dram__bytes_read.sum", "dram__bytes_write.sum")

    @property
    def l2_bytes(self) -> float | None:
        return self.values.get("lts__t_bytes.sum")

    @property
    def l1_hits(self) -> float | None:
        return self._share("l1tex__t_sector_hit_rate.pct")

    def requests(self, access: str = "ld") -> float | None:
        """Warp-wide global loads (`ld`) or stores (`st`). TMA copies are not among them."""
        return self.values.get(f"l1tex__t_requests_pipe_lsu_mem_global_op_{access}.sum")

    def sectors(self, access: str = "ld") -> float | None:
        return self.values.get(f"l1tex__t_sectors_pipe_lsu_mem_global_op_{access}.sum")

    def sectors_per_request(self, access: str = "ld") -> float | None:
        return ratio(self.sectors(access), self.requests(access))

    @property
    def sector_excess(self) -> float | None:
        """Global sectors touched, over the fewest that the same instructions could touch."""
        return ratio(self.values.get(GLOBAL_SECTORS), self.values.get(GLOBAL_SECTORS + "_ideal"))

    @property
    def shared_wavefronts(self) -> float | None:
        return self.values.get(SHARED_WAVEFRONTS)

    @property
    def conflict_excess(self) -> float | None:
        """Passes through shared memory, over those that conflict-free accesses would take."""
        return ratio(self.shared_wavefronts, self.values.get("memory_l1_wavefronts_shared_ideal"))

    @property
    def local_sectors(self) -> float | None:
        return self._sum(*(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{access}.sum" for access in ("ld", "st")))

    @property
    def occupancy(self) -> float | None:
        return self._share(OCCUPANCY)

    @property
    def occupancy_limit(self) -> float | None:
        return self._share("sm__maximum_warps_per_active_cycle_pct")

    @property
    def occupancy_cap(self) -> OccupancyCap | None:
        limits = {key: int(self.values.get(f"launch__occupancy_limit_{key}", 0)) for key in OCCUPANCY_CAPS}
        return (
            OccupancyCap(*min(limits.items(), key=lambda limit: limit[1])) if all(limits.values()) else None
        )

    @property
    def blocks(self) -> float | None:
        return self.values.get(GRID_SIZE)

    @property
    def threads(self) -> float | None:
        return self.values.get("launch__block_size")

    @property
    def registers(self) -> float | None:
        return self.values.get("launch__registers_per_thread")

    @property
    def shared_bytes(self) -> float | None:
        return self._sum("launch__shared_mem_per_block_static", "launch__shared_mem_per_block_dynamic")

    @property
    def waves(self) -> float | None:
        return self.values.get("launch__waves_per_multiprocessor")

    @property
    def stall_cycles(self) -> dict[str, float]:
        """Cycles that a warp spends in each state per instruction. Empty unless all were measured."""
        found = {match[1]: value for name, value in self.values.items() if (match := STALL.fullmatch(name))}
        cycles = {reason: found[reason] for reason in (*STALL_REASONS, "gmma") if reason in found}
        return cycles if len(cycles) >= len(STALL_REASONS) - 2 and any(cycles.values()) else {}

    @property
    def stalls(self) -> dict[WarpState, float]:
        """Each state's share of a warp's time. The rare reasons make up the rest."""
        cycles = self.stall_cycles
        total = sum(cycles.values())
        return {state: sum(cycles.get(r, 0) for r in state.value) / total for state in WarpState if total}

    @property
    def main_stall(self) -> Stall | None:
        """The commonest reason that a warp can't issue, if it takes at least a fifth of the warp's time."""
        cycles = self.stall_cycles
        waiting = (
            Stall(r, n / sum(cycles.values())) for r, n in cycles.items() if r not in WarpState.READY.value
        )
        return max(
            (stall for stall in waiting if stall.share >= 0.2), key=lambda stall: stall.share, default=None
        )
