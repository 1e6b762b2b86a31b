"""ncu's own names for the labels on its details page."""

import re

from gpt2_prof.core.metrics import ACTIVE, ELAPSED, TABLE

METRIC_OF_LABEL = {
    **{label: metric.names[0] for metric in TABLE for label in metric.nsight},
    # An import keeps these too, although the table of metrics has no entry for them alone.
    "DRAM Frequency": "dram__cycles_elapsed.avg.per_second",
    "Memory Frequency": "dram__cycles_elapsed.avg.per_second",
    "Elapsed Cycles": "gpc__cycles_elapsed.max",
    "SM Active Cycles": "sm__cycles_active.avg",
    "Executed Ipc Active": "sm__inst_executed.avg.per_cycle_active",
    "Executed Ipc Elapsed": "sm__inst_executed.avg.per_cycle_elapsed",
    "Issued Ipc Active": "sm__inst_issued.avg.per_cycle_active",
    "Mem Busy": "gpu__compute_memory_access_throughput" + ELAPSED,
    "Max Bandwidth": "gpu__compute_memory_request_throughput" + ELAPSED,
    "Mem Pipes Busy": "sm__memory_throughput" + ELAPSED,
    "No Eligible": "smsp__issue_inst0" + ACTIVE,
    "Issued Warp Per Scheduler": "smsp__issue_active.avg.per_cycle_active",
    "Active Warps Per Scheduler": "smsp__warps_active.avg.per_cycle_active",
    "Eligible Warps Per Scheduler": "smsp__warps_eligible.avg.per_cycle_active",
    "Warp Cycles Per Issued Instruction": "smsp__average_warp_latency_per_inst_issued.ratio",
    "Warp Cycles Per Executed Instruction": "smsp__average_warps_active_per_inst_executed.ratio",
    "Avg. Active Threads Per Warp": "smsp__thread_inst_executed_per_inst_executed.ratio",
    "Avg. Not Predicated Off Threads Per Warp": "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio",
    "Issued Instructions": "smsp__inst_issued.sum",
    "Avg. Executed Instructions Per Scheduler": "smsp__inst_executed.avg",
    "Avg. Issued Instructions Per Scheduler": "smsp__inst_issued.avg",
    "Branch Instructions": "smsp__inst_executed_op_branch.sum",
    "Branch Efficiency": "smsp__sass_average_branch_targets_threads_uniform.pct",
    "Threads": "launch__thread_count",
    "Shared Memory Configuration Size": "launch__shared_mem_config_size",
    "Driver Shared Memory Per Block": "launch__shared_mem_per_block_driver",
    "Dynamic Shared Memory Per Block": "launch__shared_mem_per_block_dynamic",
    "Static Shared Memory Per Block": "launch__shared_mem_per_block_static",
    "# SMs": "launch__sm_count",
    "Block Limit SM": "launch__occupancy_limit_blocks",
    "Block Limit Registers": "launch__occupancy_limit_registers",
    "Block Limit Shared Mem": "launch__occupancy_limit_shared_mem",
    "Block Limit Warps": "launch__occupancy_limit_warps",
    "Block Limit Barriers": "launch__occupancy_limit_barriers",
    "Theoretical Active Warps per SM": "sm__maximum_warps_avg_per_active_cycle",
    "Achieved Active Warps Per SM": "sm__warps_active.avg.per_cycle_active",
}
BY_LOWER_CASE = {label.lower(): metric for label, metric in METRIC_OF_LABEL.items()}
OWN_NAME = re.compile(r"(?:\w+\.)*[a-z0-9]+_[\w.]+")


def metric_name(label: str, unit: str) -> str | None:
    """Return a label's metric, or None if that is unknown or varies by version. `unit` is a base unit."""
    label = label.lower() if label.isupper() else label
    if OWN_NAME.fullmatch(label):
        return label
    if (both := re.fullmatch(r".* \((\S+)\)", label)) and OWN_NAME.fullmatch(both[1]):
        return both[1]  # --print-metric-name label-name
    label = label.lower().removesuffix(" [%]")
    if label == "memory throughput" and unit == "byte/s":
        return "dram__bytes.sum.per_second"
    if unit == "inst" and (stall := re.fullmatch(r"(?:stall|(?=selected)) ?([a-z ]+)", label)):
        return f"smsp__average_warps_issue_stalled_{stall[1].replace(' ', '_')}_per_issue_active.ratio"
    return BY_LOWER_CASE.get(label)
