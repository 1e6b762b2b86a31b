"""ncu's counters: the table of metrics that we read and print, and the names that every run collects."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Self, overload

from gpt2_prof.core.units import MISSING, duration, large_count, number, percent, size, times

ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
ACTIVE = ".avg.pct_of_peak_sustained_active"

DURATION = "gpu__time_duration.sum"
TENSOR_PIPE = "sm__pipe_tensor_cycles_active" + ACTIVE
FP32_PIPE = "sm__pipe_fma_cycles_active" + ACTIVE
FP64_PIPE = "sm__pipe_fp64_cycles_active" + ACTIVE
SPECIAL_PIPE = "sm__inst_executed_pipe_xu" + ACTIVE
ADDRESS_PIPE = "sm__inst_executed_pipe_adu" + ELAPSED
CONSTANT_CACHE = "idc__request_cycles_active" + ELAPSED
INSTRUCTIONS = "smsp__inst_executed.sum"
LANES = "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio"
GLOBAL_LOADS = "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"
LOAD_SECTORS = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"
GLOBAL_SECTORS = "memory_l2_theoretical_sectors_global"
SHARED_WAVEFRONTS = "memory_l1_wavefronts_shared"
OCCUPANCY = "sm__warps_active" + ACTIVE
GRID_SIZE = "launch__grid_size"
REGISTERS = "launch__registers_per_thread"
DRAM_READS, DRAM_WRITES = "dram__bytes_read.sum", "dram__bytes_write.sum"
ATOMIC_SECTORS = "lts__t_sectors_op_atom.sum", "lts__t_sectors_op_red.sum"  # with and without a result
L2_HITS = "lts__t_sector_hit_rate.pct"
# These are collected because a technique names them.
ASYNC_COPIES = "smsp__inst_executed_op_ldgsts.sum"
MATRIX_LOADS = "smsp__inst_executed_op_ldsm.sum"
CONSTANT_LOADS = "smsp__inst_executed_op_ldc.sum"
CONSTANT_REQUESTS = "idc__requests.sum"
STALL_REASONS = (
    *("barrier", "branch_resolving", "dispatch_stall", "drain", "imc_miss", "lg_throttle"),
    *("long_scoreboard", "math_pipe_throttle", "membar", "mio_throttle", "misc", "no_instruction"),
    *("not_selected", "selected", "short_scoreboard", "sleeping", "tex_throttle", "wait"),
)

WHOLE = "{:,.0f}".format


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


@dataclass(frozen=True)
class Metric:
    """One quantity of a launch. It is the sum of ncu's `names`, divided by the counter `over`, if any."""

    label: str  # for a row of a table, or a sentence
    write: Callable[[float], str]
    names: tuple[str, ...]
    _: KW_ONLY
    over: str | None = None
    less: Callable[["Metrics"], float] = lambda _: 0  # the part of the sum that is not this quantity's
    unit: float = 1  # how many of ncu's units make one of ours
    title: str = ""  # for a column
    short: str = ""  # for a column that stands under a heading such as "Traffic"
    nsight: tuple[str, ...] = ()  # its labels on Nsight Compute's pages, the current one first

    @property
    def is_share(self) -> bool:
        return self.write is percent

    def of(self, launch: "Metrics") -> float | None:
        """Return its value, or None if it was not measured."""
        if not all(name in launch.values for name in self.names):
            return None
        total = sum(launch.values[name] for name in self.names) - self.less(launch)
        return ratio(total, launch.values.get(self.over) if self.over else self.unit)

    def cell(self, launch: "Metrics") -> str:
        return MISSING if (value := self.of(launch)) is None else self.write(value)

    @overload
    def __get__(self, launch: None, owner: type) -> Self: ...
    @overload
    def __get__(self, launch: "Metrics", owner: type) -> float | None: ...
    def __get__(self, launch: "Metrics | None", owner: type) -> Self | float | None:
        return self if launch is None else self.of(launch)


def _share(label: str, name: str, *nsight: str, title: str = "", short: str = "") -> Metric:
    """Return a metric that ncu gives in percent, and that we read as a share between 0 and 1."""
    return Metric(label, percent, (name,), unit=100, title=title, short=short, nsight=nsight)


class Metrics:
    """The table of metrics. `Metrics.occupancy` is the Metric, and `launch.occupancy` a launch's value."""

    values: Mapping[str, float]  # by ncu's names

    @property
    def scattered_copy_wavefronts(self) -> float:
        """The shared-memory wavefronts due to scattered copies. Only counters by line can show any."""
        return 0

    ms = Metric("duration", duration, (DURATION,), unit=1e6, nsight=("Duration",))
    clock_hz = Metric("SM clock", number, ("gpc__cycles_elapsed.avg.per_second",), nsight=("SM Frequency",))
    instructions = Metric(
        "warp instructions", large_count, (INSTRUCTIONS,), nsight=("Executed Instructions",)
    )
    lanes = Metric(
        "active lanes of a warp", number, (LANES,), nsight=("Avg. Not Predicated Off Threads Per Warp",)
    )

    # How busy each unit is. L1's figure is of the SMs that have work.
    l1_busy = _share(
        "L1 and shared memory busy",
        "l1tex__throughput" + ACTIVE,
        *("L1/TEX Cache Throughput", "SOL L1/TEX Cache"),
        title="L1 busy",
    )
    l2_busy = _share("L2 busy", "lts__throughput" + ELAPSED, "L2 Cache Throughput", "SOL L2 Cache")
    dram_busy = _share(
        "DRAM busy", "gpu__dram_throughput" + ELAPSED, "DRAM Throughput", "SOL DRAM", title="DRAM busy"
    )
    fma_busy = _share("FP32 pipe busy", FP32_PIPE, title="FP32 busy", short="FP32")
    fp64_busy = _share("FP64 pipe busy", FP64_PIPE)
    special_busy = _share("special-function unit busy", SPECIAL_PIPE)
    tensor_busy = _share("tensor pipe busy", TENSOR_PIPE, title="Tensor busy", short="Tensor")
    issue_busy = _share("instruction issue busy", "smsp__issue_active" + ACTIVE, "One or More Eligible")
    address_busy = _share("address-divergence unit busy", ADDRESS_PIPE)  # constant loads and barriers
    constant_busy = _share("constant cache busy", CONSTANT_CACHE)
    sm_busy = _share(  # only in imports, older runs and `--set full`
        "busiest unit of the SM",
        "sm__throughput" + ELAPSED,
        *("Compute (SM) Throughput", "Compute (SM)", "SM", "Compute Throughput"),
    )
    memory_busy = _share(
        "busiest unit of memory", "gpu__compute_memory_throughput" + ELAPSED, "Memory Throughput", "Memory"
    )
    sms_active = Metric(
        "time that an SM has a block", percent, ("sm__cycles_active.avg",), over="sm__cycles_elapsed.avg"
    )

    # Traffic
    l2_bytes = Metric("L2 traffic", size, ("lts__t_bytes.sum",), title="L2 traffic", short="L2")
    dram_bytes = Metric("DRAM traffic", size, (DRAM_READS, DRAM_WRITES), title="DRAM traffic", short="DRAM")
    l1_hits = _share("L1's hit rate", "l1tex__t_sector_hit_rate.pct", "L1/TEX Hit Rate")
    l2_hits = _share("L2's hit rate", L2_HITS, "L2 Hit Rate")
    atomic_sectors = Metric("sectors of atomics in L2", large_count, ATOMIC_SECTORS)
    local_sectors = Metric(
        "local-memory sectors",
        large_count,
        tuple(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{access}.sum" for access in ("ld", "st")),
    )

    # Coalescing and bank conflicts. An ideal is the least that the same instructions could take.
    sectors_per_load = Metric("sectors for each load", number, (LOAD_SECTORS,), over=GLOBAL_LOADS)
    sector_excess = Metric(
        "global sectors over the ideal",
        times,
        (GLOBAL_SECTORS,),
        over=GLOBAL_SECTORS + "_ideal",
        title="Sectors over ideal",
        short="Sectors",
    )
    shared_wavefronts = Metric("shared-memory wavefronts", large_count, (SHARED_WAVEFRONTS,))
    conflict_excess = Metric(
        "shared-memory wavefronts over the ideal",
        times,
        (SHARED_WAVEFRONTS,),
        over=SHARED_WAVEFRONTS + "_ideal",
        less=lambda launch: launch.scattered_copy_wavefronts,  # those are no bank conflicts
        title="Wavefronts over ideal",
        short="Wavefronts",
    )

    # Instructions that show a technique
    async_copies = Metric("`cp.async` copies", large_count, (ASYNC_COPIES,))  # without TMA's
    matrix_loads = Metric("`ldmatrix` loads", large_count, (MATRIX_LOADS,))
    constant_loads = Metric("constant loads", large_count, (CONSTANT_LOADS,))  # indexed, or of parameters
    constant_requests = Metric("addresses in constant loads", large_count, (CONSTANT_REQUESTS,))

    # Occupancy and the launch
    occupancy = _share("occupancy", OCCUPANCY, "Achieved Occupancy", title="Occupancy", short="Occupancy")
    occupancy_limit = _share(
        "theoretical occupancy", "sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy"
    )
    blocks = Metric("blocks", WHOLE, (GRID_SIZE,), nsight=("Grid Size",))
    threads = Metric("threads a block", WHOLE, ("launch__block_size",), nsight=("Block Size",))
    registers = Metric(
        "registers a thread",
        WHOLE,
        (REGISTERS,),
        title="Registers",
        short="Registers",
        nsight=("Registers Per Thread", "# Registers"),
    )
    shared_bytes = Metric(
        "a block's shared memory",
        size,
        ("launch__shared_mem_per_block_static", "launch__shared_mem_per_block_dynamic"),
    )
    waves = Metric("waves", number, ("launch__waves_per_multiprocessor",), nsight=("Waves Per SM",))


TABLE = [metric for metric in vars(Metrics).values() if isinstance(metric, Metric)]

# What a run asks ncu for, by name, since what a `--set` holds changes between versions.
# ncu replays each launch until it has them all: by CUPTI's count, about 11 times on an H100 and 10 on an
# A40, and then again for the counters by line. Another counter of the SM is likely to cost one more pass.
# `sm__throughput` would cost three to five, so we take only its parts that constant loads can saturate.
METRICS = (
    DURATION,
    "gpc__cycles_elapsed.avg.per_second",
    # How busy each unit is
    "gpu__compute_memory_throughput" + ELAPSED,  # stands in on chips without DRAM counters
    "gpu__dram_throughput" + ELAPSED,
    "lts__throughput" + ELAPSED,
    "l1tex__throughput" + ACTIVE,
    "sm__cycles_active.avg",
    "sm__cycles_elapsed.avg",
    TENSOR_PIPE,
    FP32_PIPE,
    FP64_PIPE,
    SPECIAL_PIPE,
    ADDRESS_PIPE,
    CONSTANT_CACHE,
    "smsp__issue_active" + ACTIVE,
    INSTRUCTIONS,
    LANES,
    # Traffic
    DRAM_READS,
    DRAM_WRITES,
    "lts__t_bytes.sum",
    "l1tex__t_sector_hit_rate.pct",
    L2_HITS,
    *ATOMIC_SECTORS,
    # Coalescing. The ideal allows for each instruction's access width.
    LOAD_SECTORS,
    GLOBAL_LOADS,
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
    GLOBAL_SECTORS,
    "memory_l2_theoretical_sectors_global_ideal",
    # Bank conflicts
    SHARED_WAVEFRONTS,
    "memory_l1_wavefronts_shared_ideal",
    # Spills
    "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum",
    "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum",
    # Occupancy and the launch
    OCCUPANCY,
    "sm__maximum_warps_per_active_cycle_pct",
    "launch__occupancy_limit_registers",
    "launch__occupancy_limit_shared_mem",
    "launch__occupancy_limit_warps",
    "launch__occupancy_limit_blocks",
    GRID_SIZE,
    "launch__block_size",
    REGISTERS,
    "launch__shared_mem_per_block_static",
    "launch__shared_mem_per_block_dynamic",
    "launch__waves_per_multiprocessor",
)

# What takes a metric's place on the chips that have it. Ada still has our tensor metric, but deprecated.
SUBSTITUTES = {
    DRAM_READS: "dram__bytes_op_read.sum",
    DRAM_WRITES: "dram__bytes_op_write.sum",
    TENSOR_PIPE: "sm__pipe_tensor_cycles_active_v2" + ACTIVE,
}
# ncu works these out itself, and leaves them out of a chip's list.
COMPUTED = ("launch__", "memory_", "sm__maximum_warps")


class NcuSet(StrEnum):
    named = "named"  # those above
    full = "full"


def metric_names(arch: str) -> list[str]:
    reasons = [*STALL_REASONS, "gmma"] if arch.startswith("sm_90") else STALL_REASONS
    return [*METRICS, *(f"smsp__average_warps_issue_stalled_{r}_per_issue_active.ratio" for r in reasons)]


def available_names(wanted: Iterable[str], listed: Collection[str]) -> list[str]:
    """Return the wanted metrics that a chip has, under its names for them. `listed` are its base names."""

    def exists(name: str) -> bool:
        return name.startswith(COMPUTED) or name.partition(".")[0] in listed

    choices = (next(filter(exists, (SUBSTITUTES.get(name, name), name)), None) for name in wanted)
    return [name for name in choices if name]


def with_our_names(values: Mapping[str, float]) -> dict[str, float]:
    """Return a launch's metrics, with each substitute also under the name that it stands for."""
    return {**values, **{ours: values[theirs] for ours, theirs in SUBSTITUTES.items() if theirs in values}}
