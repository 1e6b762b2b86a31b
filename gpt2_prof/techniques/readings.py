"""The rows of a before-and-after table: values that Nsight Compute itself shows, under its names for them.

A name is the label on one of its pages, or else the metric's own name.
"""

from dataclasses import replace

from gpt2_prof.core import metrics
from gpt2_prof.core.metrics import Metric, Metrics
from gpt2_prof.core.units import large_count, number, size


def _by_label(metric: Metric) -> Metric:
    return replace(metric, label=metric.nsight[0])


def _by_name(metric: Metric, label: str = "") -> Metric:
    """Return it under its name, or under a plain label with the telling part of that name."""
    name = metric.names[0].partition(".")[0]
    short = name.partition("__")[2].removeprefix("inst_executed_").removesuffix("_cycles_active")
    return replace(metric, label=f"{label} (`{short}`)" if label else f"`{name}`")


def _excessive(label: str, name: str) -> Metric:
    """Return what the Source page calls excessive: a count less its ideal."""
    return Metric(
        f"{label} Excessive",
        large_count,
        (name, f"{name}_ideal"),
        less=lambda launch: 2 * launch.values[f"{name}_ideal"],
    )


DURATION = _by_label(Metrics.ms)
INSTRUCTIONS = _by_label(Metrics.instructions)
L1_THROUGHPUT = _by_label(Metrics.l1_busy)
DRAM_THROUGHPUT = _by_label(Metrics.dram_busy)
L2_HIT_RATE = _by_label(Metrics.l2_hits)
OCCUPANCY = _by_label(Metrics.occupancy)
GRID_SIZE = _by_label(Metrics.blocks)
REGISTERS = _by_label(Metrics.registers)
FP32_PIPE = _by_name(Metrics.fma_busy, "FP32 busy")
TENSOR_PIPE = _by_name(Metrics.tensor_busy, "Tensor busy")
CONSTANT_LOADS = _by_name(Metrics.constant_loads, "Constant loads")
MATRIX_LOADS = _by_name(Metrics.matrix_loads, "Matrix loads")
ASYNC_COPIES = _by_name(Metrics.async_copies, "Copies")
DRAM_READS = _by_name(Metric("", size, (metrics.DRAM_READS,)))
DRAM_WRITES = _by_name(Metric("", size, (metrics.DRAM_WRITES,)))
LOAD_REQUESTS = Metric("Global Load Requests", large_count, (metrics.GLOBAL_LOADS,))
SECTORS_PER_LOAD = replace(Metrics.sectors_per_load, label="Global Load Sectors/Req")
EXCESS_SECTORS = _excessive("L2 Theoretical Sectors Global", metrics.GLOBAL_SECTORS)
EXCESS_WAVEFRONTS = _excessive("L1 Wavefronts Shared", metrics.SHARED_WAVEFRONTS)
LONG_SCOREBOARD = Metric(
    "Stall Long Scoreboard",
    lambda cycles: f"{number(cycles)} cycles/inst",
    ("smsp__average_warps_issue_stalled_long_scoreboard_per_issue_active.ratio",),
)
