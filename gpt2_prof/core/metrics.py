"""The counters that every ncu run collects, by name: what a `--set` holds changes between versions."""

from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
ACTIVE = ".avg.pct_of_peak_sustained_active"

DURATION = "gpu__time_duration.sum"
TENSOR_PIPE = "sm__pipe_tensor_cycles_active" + ACTIVE
FP32_PIPE = "sm__pipe_fma_cycles_active" + ACTIVE
FP64_PIPE = "sm__pipe_fp64_cycles_active" + ACTIVE
SPECIAL_PIPE = "sm__inst_executed_pipe_xu" + ACTIVE
INSTRUCTIONS = "smsp__inst_executed.sum"
GLOBAL_LOADS = "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"
GLOBAL_SECTORS = "memory_l2_theoretical_sectors_global"
SHARED_WAVEFRONTS = "memory_l1_wavefronts_shared"
OCCUPANCY = "sm__warps_active" + ACTIVE
GRID_SIZE = "launch__grid_size"
REGISTERS = "launch__registers_per_thread"
DRAM_READS, DRAM_WRITES = "dram__bytes_read.sum", "dram__bytes_write.sum"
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

METRICS = (
    DURATION,
    "gpc__cycles_elapsed.avg.per_second",
    # How busy each unit is
    "sm__throughput" + ELAPSED,
    "gpu__compute_memory_throughput" + ELAPSED,
    "gpu__dram_throughput" + ELAPSED,
    "lts__throughput" + ELAPSED,
    "l1tex__throughput" + ACTIVE,
    "sm__cycles_active.avg",
    "sm__cycles_elapsed.avg",
    TENSOR_PIPE,
    FP32_PIPE,
    FP64_PIPE,
    SPECIAL_PIPE,
    "smsp__issue_active" + ACTIVE,
    INSTRUCTIONS,
    # Traffic
    DRAM_READS,
    DRAM_WRITES,
    "lts__t_bytes.sum",
    "l1tex__t_sector_hit_rate.pct",
    L2_HITS,
    # Coalescing. The ideal allows for each instruction's access width.
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    GLOBAL_LOADS,
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
    GLOBAL_SECTORS,
    "memory_l2_theoretical_sectors_global_ideal",
    # Bank conflicts
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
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
    "smsp__average_warp_latency_per_inst_issued.ratio",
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
    """The wanted metrics that a chip has, under its names for them. `listed` are its base names."""

    def exists(name: str) -> bool:
        return name.startswith(COMPUTED) or name.partition(".")[0] in listed

    choices = (next(filter(exists, (SUBSTITUTES.get(name, name), name)), None) for name in wanted)
    return [name for name in choices if name]


def with_our_names(values: Mapping[str, float]) -> dict[str, float]:
    """A launch's metrics, with each substitute also under the name that it stands for."""
    return {**values, **{ours: values[theirs] for ours, theirs in SUBSTITUTES.items() if theirs in values}}
