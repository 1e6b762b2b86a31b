"""One launch's ncu counters, as the quantities an engineer reasons with. None means not measured."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from gpt2_prof.core import metrics
from gpt2_prof.core.metrics import Metrics, ratio
from gpt2_prof.exports.ncu import INVOCATIONS
from gpt2_prof.exports.ncu_source import LineCounters

STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")

MANY_LAUNCHES = 8  # in one call of an op
SLIGHT = 0.05  # of a unit's peak
BUSY_UNSEEN = 0.9  # what a unit is taken to reach when no counter bounds it
WASTEFUL = 1.5  # times the ideal count of sectors, wavefronts or bytes
SCATTERED = 1.6  # times the ideal sectors. A row that is merely misaligned costs up to 1.5.
FLOAT_SECTORS = 4  # of a coalesced request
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
    OTHER = auto()  # any other unit of the SM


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


def _denominator(name: str) -> tuple[str, ...]:
    """Return the counters whose sum a ratio is taken over, or is in proportion to."""
    if name.endswith(".ratio") and ("_per_issue_active" in name or "_per_inst_" in name):
        return (metrics.INSTRUCTIONS,)
    if name.endswith(metrics.ACTIVE):
        return ("sm__cycles_active.avg",)
    if name in Metrics.l1_hits.names:
        return metrics.LOAD_SECTORS, metrics.LOAD_SECTORS.replace("_ld", "_st")
    return Metrics.l2_bytes.names if name == metrics.L2_HITS else (metrics.DURATION,)


def _pooled(name: str, launches: Sequence["Counters"]) -> float:
    """Return a ratio over several launches. Their times stand in for a denominator that was not measured."""
    counters = _denominator(name)
    weights = [sum(launch.values.get(counter, math.nan) for counter in counters) for launch in launches]
    if not sum(weights) > 0:
        weights = [launch.ms or 1 for launch in launches]
    return fmean([launch.values[name] for launch in launches], weights)


@dataclass(frozen=True)
class Counters(Metrics):
    kernel: str
    values: Mapping[str, float]
    lines: Sequence[LineCounters] = ()  # a line can occur more than once
    scaled: bool = False  # up from some of a call's launches

    @classmethod
    def merged(cls, launches: Sequence["Counters"], scale: float = 1) -> "Counters":
        """Merge one call's launches: counts add, ratios are pooled, and the grid is the longest's.

        `scale` is for a call of which only some launches were profiled. ncu runs each launch alone, and a
        small one's stores are still in L2 when it ends, so many launches' DRAM bytes can't be added up.
        """
        longest = max(launches, key=lambda launch: launch.ms or 0)
        values = dict(longest.values)
        many = scale * len(launches) >= MANY_LAUNCHES
        for name in longest.values:
            if name.startswith(("launch__", "sm__maximum_warps")):
                continue
            lacking = any(name not in launch.values for launch in launches)
            if lacking or (many and name.startswith("dram__bytes")):
                del values[name]
            elif name.endswith((".sum", ".avg")) or name.startswith("memory_"):
                values[name] = scale * sum(launch.values[name] for launch in launches)
            else:
                values[name] = _pooled(name, launches)
        return cls(longest.kernel, values, [line for launch in launches for line in launch.lines], scale > 1)

    @property
    def invocations(self) -> float:
        """How many launches these are the average of, in an imported summary."""
        return self.values.get(INVOCATIONS, 1)

    @property
    def uses_tensor_cores(self) -> bool | None:
        """None if unclear. Plain kernels show some activity too, as constants load through that pipe."""
        if self.tensor_busy is None or (self.fma_busy is None and 0.002 < self.tensor_busy < SLIGHT):
            return None
        return self.tensor_busy > max(0.002, 0.2 * (self.fma_busy or 0.1))

    @property
    def _memory(self) -> tuple[float | None, ...]:
        return self.l1_busy, self.l2_busy, self.dram_busy

    @property
    def _pipes(self) -> tuple[float | None, ...]:
        return self.fma_busy, self.fp64_busy, self.special_busy, self.tensor_busy, self.issue_busy

    @cached_property
    def units(self) -> dict[Unit, float]:
        shares = zip(Unit, self._memory + self._pipes, strict=False)
        units = {unit: share for unit, share in shares if share is not None}
        margin = SLIGHT if None in self._pipes else 0.15
        other = self.sm_busy or max(self.address_busy or 0, self.constant_busy or 0)
        if other > max(units.values(), default=0) + margin:
            units[Unit.OTHER] = other
        return units

    def _bound(self, units: tuple[float | None, ...], overall: float | None) -> float:
        """Return the most that any of these units can be busy."""
        if None not in units:
            return max(filter(None, units), default=0)
        unseen = BUSY_UNSEEN if overall is None else min(1, overall / (self.sms_active or 1))
        return max([unseen, *filter(None, units)])

    @property
    def memory_bound(self) -> float:
        """The most that L1, L2 or DRAM can be busy, measured or not."""
        # ncu's figure for all of memory leaves out some of L2's work.
        return self._bound(self._memory, None if self.l2_busy is None else self.memory_busy)

    @property
    def busiest_bound(self) -> float:
        """The most that any unit can be busy, measured or not."""
        return max(self.memory_bound, self._bound(self._pipes, self.sm_busy), *self.units.values())

    @property
    def busiest(self) -> Unit | None:
        """The busiest unit, or None if that could be one that was not measured."""
        least = self.busiest_bound - SLIGHT
        return max(
            (unit for unit, share in self.units.items() if share >= least),
            key=self.units.__getitem__,
            default=None,
        )

    @property
    def has_lanes_by_line(self) -> bool:
        """Whether its lines also count lanes, kinds of instruction and stalls, as format 2's don't."""
        return any(line.lanes for line in self.lines)

    def of_lines(self, counter: str) -> float:
        """Return the sum of one of LineCounters' fields over the whole kernel."""
        return float(sum(getattr(line, counter) for line in self.lines))

    def time_share(self, lines: Iterable[LineCounters]) -> float:
        """Return the share of the warps' time that is spent on these of its lines."""
        return sum(line.samples for line in lines) / (self.of_lines("samples") or 1)

    def in_call(self, counter: str) -> float:
        """Return such a sum for the whole call, though the lines may be of only some of its launches."""
        scale = ratio(self.instructions, self.of_lines("instructions")) if self.scaled else 1
        return self.of_lines(counter) * (scale or 1)

    def requests(self, access: str = "ld") -> float | None:
        """Return the warp-wide global loads (`ld`) or stores (`st`). TMA copies are not among them."""
        return self.values.get(f"l1tex__t_requests_pipe_lsu_mem_global_op_{access}.sum")

    def sectors(self, access: str = "ld") -> float | None:
        return self.values.get(f"l1tex__t_sectors_pipe_lsu_mem_global_op_{access}.sum")

    @property
    def global_sectors(self) -> float | None:
        """The sectors that global loads and stores touch together."""
        loads, stores = self.sectors("ld"), self.sectors("st")
        if loads is not None and stores is not None:
            return loads + stores
        total = self.values.get(metrics.GLOBAL_SECTORS)
        return total and max(total, loads or 0, stores or 0)

    def sectors_per_request(self, access: str = "ld") -> float | None:
        return ratio(self.sectors(access), self.requests(access))

    def may_be_scattered(self, by: float) -> bool:
        """Return False only if the counters show its global sectors to be under `by` times the ideal."""
        if self.sector_excess:
            return self.sector_excess >= by
        loads = self.sectors_per_request("ld")
        return loads is None or max(loads, self.sectors_per_request("st") or 0) >= by * FLOAT_SECTORS

    def copy_wavefronts(self, line: LineCounters) -> int:
        """Return those of a line's wasted wavefronts that are due to scattered copies, and no bank conflicts.

        A `cp.async` takes a wavefront for each sector that it reads, however the tile is laid out.
        """
        wasted = min(line.wavefronts - line.ideal_wavefronts, line.load_sectors - line.ideal_load_sectors)
        return max(0, wasted) if self.async_copies else 0

    @property
    def lines_without_copies(self) -> list[LineCounters]:
        """`lines`, less the wavefronts of scattered copies. Any wavefronts above the ideal are conflicts."""
        return [
            line.model_copy(update={"wavefronts": line.wavefronts - copies})
            if (copies := self.copy_wavefronts(line))
            else line
            for line in self.lines
        ]

    @property
    def scattered_copy_wavefronts(self) -> float:
        """The wavefronts due to scattered copies, scaled to the whole call from its counters by line."""
        copies = self.async_copies and sum(map(self.copy_wavefronts, self.lines))
        return copies * (self.shared_wavefronts or 0) / self.of_lines("wavefronts") if copies else 0

    def l1_shares(self, sm_count: int | None) -> tuple[float, float]:
        """Return the shares of L1's cycles that go to global and to shared memory.

        An SM serves one wavefront a cycle.
        """
        busy = (self.memory_busy or 0) if self.l1_busy is None else self.l1_busy
        if self.shared_wavefronts is None:
            if self.shared_bytes is None and not self.stalls:
                return busy / 2, 0  # nothing else can weigh its loads
            return (busy, 0) if self.shared_bytes == 0 else (0, 0)
        wavefronts = self.shared_wavefronts - self.scattered_copy_wavefronts
        if shared := ratio(wavefronts, self.values.get("sm__cycles_active.avg", 0) * (sm_count or 0)):
            return busy - shared, shared
        if not wavefronts or (sectors := self.global_sectors) is None:
            return (0, busy / 2) if wavefronts else (busy, 0)
        # A cycle serves one to four sectors.
        return busy * sectors / (sectors + 4 * wavefronts), busy * wavefronts / (sectors + wavefronts)

    @property
    def occupancy_cap(self) -> OccupancyCap | None:
        limits = {key: int(self.values.get(f"launch__occupancy_limit_{key}", 0)) for key in OCCUPANCY_CAPS}
        if self.shared_bytes == 0:  # only the driver's own reserve is then counted
            del limits["shared_mem"]
        tightest = min(limits, key=limits.__getitem__)
        return OccupancyCap(tightest, limits[tightest]) if limits[tightest] else None

    @property
    def stall_cycles(self) -> dict[str, float]:
        """Cycles that a warp spends in each state per instruction. Empty unless all were measured."""
        found = {match[1]: value for name, value in self.values.items() if (match := STALL.fullmatch(name))}
        cycles = {reason: found[reason] for reason in (*metrics.STALL_REASONS, "gmma") if reason in found}
        # Only some GPUs have `imc_miss` and `gmma`. The latter can be most of the total, which then shows it.
        total = self.values.get("smsp__average_warp_latency_per_inst_issued.ratio", 0)
        whole = cycles.keys() | {"imc_miss"} >= set(metrics.STALL_REASONS)
        least = 0 if "gmma" in cycles else 0.7 * total
        return cycles if whole and sum(cycles.values()) > least else {}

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
        stalls = (
            Stall(r, n / sum(cycles.values())) for r, n in cycles.items() if r not in WarpState.READY.value
        )
        return max((s for s in stalls if s.share >= 0.2), key=lambda stall: stall.share, default=None)
