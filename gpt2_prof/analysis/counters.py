"""One launch's ncu counters, as the quantities an engineer reasons with. None means not measured."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from gpt2_prof.core.metrics import ACTIVE, ELAPSED, STALL_REASONS

STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")

# ncu's stall reasons by what the warp waits for. The rest count as "other".
STALL_GROUPS = {
    "global memory": ("long_scoreboard",),
    "load/store queue": ("lg_throttle", "tex_throttle", "drain"),
    "shared memory": ("short_scoreboard", "mio_throttle"),
    "barrier": ("barrier", "membar", "sleeping"),
    "arithmetic": ("math_pipe_throttle", "wait", "gmma", "dispatch_stall"),
    "ready to issue": ("selected", "not_selected"),
}
OCCUPANCY_CAPS = {
    "warps": "the SM's warp slots",
    "registers": "registers",
    "shared_mem": "shared memory",
    "blocks": "the SM's block slots",
}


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
        return ratio(self.values.get("gpu__time_duration.sum"), 1e6)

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
        return self._share("sm__pipe_fma_cycles_active" + ACTIVE)

    @property
    def tensor_busy(self) -> float | None:
        return self._share("sm__pipe_tensor_cycles_active" + ACTIVE)

    @property
    def uses_tensor_cores(self) -> bool | None:
        """Plain kernels show a trace of activity too: the compiler borrows that pipe to load constants."""
        if self.tensor_busy is None:
            return None
        return self.tensor_busy > max(0.002, 0.2 * (self.fma_busy or 0.1))

    @property
    def issue_busy(self) -> float | None:
        return self._share("smsp__issue_active" + ACTIVE)

    @property
    def units(self) -> dict[str, float]:
        """How busy each unit is that could hold a kernel back."""
        busy = {
            "the L1 and shared-memory pipeline": self.l1_busy,
            "L2": self.l2_busy,
            "DRAM": self.dram_busy,
            "the FP32 pipe": self.fma_busy,
            "the tensor pipe": self.tensor_busy,
            "instruction issue": self.issue_busy,
        }
        return {unit: share for unit, share in busy.items() if share is not None}

    @property
    def sms_active(self) -> float | None:
        """The share of the launch for which an average SM has a block."""
        return ratio(self.values.get("sm__cycles_active.avg"), self.values.get("sm__cycles_elapsed.avg"))

    @property
    def instructions(self) -> float | None:
        """Warp instructions."""
        return self.values.get("smsp__inst_executed.sum")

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
        name = "memory_l2_theoretical_sectors_global"
        return ratio(self.values.get(name), self.values.get(name + "_ideal"))

    @property
    def shared_wavefronts(self) -> float | None:
        return self.values.get("memory_l1_wavefronts_shared")

    @property
    def conflict_excess(self) -> float | None:
        """Passes through shared memory, over those that conflict-free accesses would take."""
        return ratio(self.shared_wavefronts, self.values.get("memory_l1_wavefronts_shared_ideal"))

    @property
    def local_sectors(self) -> float | None:
        return self._sum(*(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{access}.sum" for access in ("ld", "st")))

    @property
    def occupancy(self) -> float | None:
        return self._share("sm__warps_active" + ACTIVE)

    @property
    def occupancy_limit(self) -> float | None:
        return self._share("sm__maximum_warps_per_active_cycle_pct")

    @property
    def occupancy_cap(self) -> tuple[str, int] | None:
        """What limits the blocks on an SM, and to how many."""
        limits = {
            name: self.values.get(f"launch__occupancy_limit_{key}") for key, name in OCCUPANCY_CAPS.items()
        }
        known = [(name, int(blocks)) for name, blocks in limits.items() if blocks]
        return min(known, key=lambda limit: limit[1]) if len(known) == len(limits) else None

    @property
    def blocks(self) -> float | None:
        return self.values.get("launch__grid_size")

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
    def stalls(self) -> dict[str, float]:
        """Each of STALL_GROUPS' share of a warp's time, and `other`."""
        cycles = self.stall_cycles
        if not cycles:
            return {}
        total = sum(cycles.values())
        shares = {
            group: sum(cycles.get(r, 0) for r in reasons) / total for group, reasons in STALL_GROUPS.items()
        }
        return shares | {"other": max(0.0, 1 - sum(shares.values()))}

    @property
    def leading_stall(self) -> tuple[str, float] | None:
        """ncu's name for the commonest reason that a warp can't issue, and its share of a warp's time."""
        cycles = self.stall_cycles
        waiting = [reason for reason in cycles if reason not in STALL_GROUPS["ready to issue"]]
        if not waiting:
            return None
        reason = max(waiting, key=cycles.__getitem__)
        return reason, cycles[reason] / sum(cycles.values())
