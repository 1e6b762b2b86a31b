"""One launch's ncu counters, as the quantities an engineer reasons with. None means not measured."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import fmean
from typing import NamedTuple

from gpt2_prof.core import metrics
from gpt2_prof.exports.ncu_source import LineCounters

STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")

MANY_LAUNCHES = 8  # in one call of an op
OCCUPANCY_CAPS = ("warps", "registers", "shared_mem", "blocks")


class Unit(Enum):
    """What could hold a kernel back."""

    L1 = auto()  # with shared memory
    L2 = auto()
    DRAM = auto()
    FP32 = auto()
    FP64 = auto()
    SPECIAL = auto()  # exp, tanh, square roots and conversions
    TENSOR = auto()
    ISSUE = auto()
    OTHER = auto()  # a unit of the SM whose own counter is not at hand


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
class _Metric:
    """An attribute of Counters that is one of ncu's metrics, divided by `unit`."""

    name: str
    unit: float = 1

    def __get__(self, counters: "Counters", _: type) -> float | None:
        return ratio(counters.values.get(self.name), self.unit)


@dataclass(frozen=True)
class Counters:
    kernel: str
    values: Mapping[str, float]
    lines: Sequence[LineCounters] = ()  # a line can occur more than once
    scaled: bool = False  # up from some of a call's launches

    ms = _Metric(metrics.DURATION, 1e6)
    clock_hz = _Metric("gpc__cycles_elapsed.avg.per_second")
    instructions = _Metric(metrics.INSTRUCTIONS)  # of warps
    l1_busy = _Metric("l1tex__throughput" + metrics.ACTIVE, 100)  # with shared memory, on SMs that have work
    l2_busy = _Metric("lts__throughput" + metrics.ELAPSED, 100)
    dram_busy = _Metric("gpu__dram_throughput" + metrics.ELAPSED, 100)
    fma_busy = _Metric(metrics.FP32_PIPE, 100)
    fp64_busy = _Metric(metrics.FP64_PIPE, 100)
    special_busy = _Metric(metrics.SPECIAL_PIPE, 100)
    sm_busy = _Metric("sm__throughput" + metrics.ELAPSED, 100)  # its busiest unit
    tensor_busy = _Metric(metrics.TENSOR_PIPE, 100)
    issue_busy = _Metric("smsp__issue_active" + metrics.ACTIVE, 100)
    l2_bytes = _Metric("lts__t_bytes.sum")
    l1_hits = _Metric("l1tex__t_sector_hit_rate.pct", 100)
    l2_hits = _Metric(metrics.L2_HITS, 100)
    shared_wavefronts = _Metric(metrics.SHARED_WAVEFRONTS)
    async_copies = _Metric(metrics.ASYNC_COPIES)  # `cp.async` instructions, without TMA's
    matrix_loads = _Metric(metrics.MATRIX_LOADS)  # `ldmatrix` instructions
    constant_loads = _Metric(metrics.CONSTANT_LOADS)  # indexed ones, and those of a kernel's parameters
    constant_requests = _Metric(metrics.CONSTANT_REQUESTS)  # one for each address in such a load
    occupancy = _Metric(metrics.OCCUPANCY, 100)
    occupancy_limit = _Metric("sm__maximum_warps_per_active_cycle_pct", 100)
    blocks = _Metric(metrics.GRID_SIZE)
    threads = _Metric("launch__block_size")
    registers = _Metric(metrics.REGISTERS)
    waves = _Metric("launch__waves_per_multiprocessor")

    @classmethod
    def merged(cls, launches: Sequence["Counters"], scale: float = 1) -> "Counters":
        """One call's launches as one: counts add, rates are weighted by time, the grid is the longest's.

        `scale` is for a call of which only some launches were profiled. ncu runs each launch alone, and a
        small one's stores are still in L2 when it ends, so many launches' DRAM bytes can't be added up.
        """
        longest = max(launches, key=lambda launch: launch.ms or 0)
        weights = [launch.ms or 1 for launch in launches]
        values = dict(longest.values)
        many = scale * len(launches) >= MANY_LAUNCHES
        for name in longest.values:
            if name.startswith(("launch__", "sm__maximum_warps")):
                continue
            if (many and name.startswith("dram__bytes")) or any(name not in one.values for one in launches):
                del values[name]
            elif name.endswith((".sum", ".avg")) or name.startswith("memory_"):
                values[name] = scale * sum(launch.values[name] for launch in launches)
            else:
                values[name] = fmean([launch.values[name] for launch in launches], weights)
        return cls(longest.kernel, values, [line for launch in launches for line in launch.lines], scale > 1)

    def _sum(self, *metrics: str) -> float | None:
        return sum(self.values[m] for m in metrics) if all(m in self.values for m in metrics) else None

    @property
    def uses_tensor_cores(self) -> bool | None:
        """Plain kernels show a trace of activity too: the compiler uses that pipe to load constants."""
        if self.tensor_busy is None:
            return None
        return self.tensor_busy > max(0.002, 0.2 * (self.fma_busy or 0.1))

    @property
    def units(self) -> dict[Unit, float]:
        memory = self.l1_busy, self.l2_busy, self.dram_busy
        pipes = self.fma_busy, self.fp64_busy, self.special_busy, self.tensor_busy, self.issue_busy
        units = {unit: share for unit, share in zip(Unit, memory + pipes, strict=False) if share is not None}
        if self.sm_busy and self.sm_busy > max(units.values(), default=0) + 0.15:
            units[Unit.OTHER] = self.sm_busy
        return units

    def of_lines(self, counter: str) -> float:
        """One of LineCounters' fields, over the whole kernel."""
        return float(sum(getattr(line, counter) for line in self.lines))

    @property
    def sms_active(self) -> float | None:
        """The share of the launch for which an average SM has a block."""
        return ratio(self.values.get("sm__cycles_active.avg"), self.values.get("sm__cycles_elapsed.avg"))

    @property
    def dram_bytes(self) -> float | None:
        return self._sum(metrics.DRAM_READS, metrics.DRAM_WRITES)

    @property
    def shared_bytes(self) -> float | None:
        """Of one block."""
        return self._sum("launch__shared_mem_per_block_static", "launch__shared_mem_per_block_dynamic")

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
        return ratio(
            self.values.get(metrics.GLOBAL_SECTORS), self.values.get(metrics.GLOBAL_SECTORS + "_ideal")
        )

    @property
    def conflict_excess(self) -> float | None:
        """Passes through shared memory, over those that conflict-free accesses would take."""
        return ratio(self.shared_wavefronts, self.values.get("memory_l1_wavefronts_shared_ideal"))

    @property
    def local_sectors(self) -> float | None:
        return self._sum(*(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{access}.sum" for access in ("ld", "st")))

    @property
    def occupancy_cap(self) -> OccupancyCap | None:
        limits = {key: int(self.values.get(f"launch__occupancy_limit_{key}", 0)) for key in OCCUPANCY_CAPS}
        tightest = min(limits, key=limits.__getitem__)
        return OccupancyCap(tightest, limits[tightest]) if limits[tightest] else None

    @property
    def stall_cycles(self) -> dict[str, float]:
        """Cycles that a warp spends in each state per instruction. Empty unless all were measured."""
        found = {match[1]: value for name, value in self.values.items() if (match := STALL.fullmatch(name))}
        cycles = {reason: found[reason] for reason in (*metrics.STALL_REASONS, "gmma") if reason in found}
        return cycles if len(cycles) >= len(metrics.STALL_REASONS) - 2 and any(cycles.values()) else {}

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
        waiting = {reason: n for reason, n in cycles.items() if reason not in WarpState.READY.value}
        stalls = (Stall(reason, n / sum(cycles.values())) for reason, n in waiting.items())
        return max((s for s in stalls if s.share >= 0.2), key=lambda stall: stall.share, default=None)
