"""When a kernel counts as limited by its floor or by a unit of the GPU, and the names of those limits."""

from gpt2_prof.analysis.counters import Stall, Unit
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.units import percent
from gpt2_prof.core.words import brief

NEAR_FLOOR = 0.7  # of the floor's speed: little is left to find
SATURATED = 0.65  # of a unit's peak
SHORT_LAUNCH_MS = 0.006  # a shorter launch is mostly its own start and end
SECTOR_BYTES = 32

UNIT_NAMES = {
    Unit.L1: "the L1 and shared-memory pipeline",
    Unit.L2: "L2",
    Unit.DRAM: "DRAM",
    Unit.FP32: "the FP32 pipe",
    Unit.FP64: "the FP64 pipe",
    Unit.SPECIAL: "the special-function unit",
    Unit.OTHER: "a unit of the SM that was not counted by itself",
    Unit.TENSOR: "the tensor pipe",
    Unit.ISSUE: "instruction issue",
}
CAP_NAMES = {
    "warps": "the SM's warp slots",
    "registers": "registers",
    "shared_mem": "shared memory",
    "blocks": "the SM's block slots",
}
STALL_MEANINGS = {
    "long_scoreboard": "waiting for global memory",
    "short_scoreboard": "waiting for shared memory or a special function",
    "lg_throttle": "queueing for the load/store unit",
    "tex_throttle": "queueing for the texture or FP64 unit",
    "drain": "waiting for its stores at the end",
    "mio_throttle": "queueing for shared memory",
    "barrier": "waiting at a barrier",
    "math_pipe_throttle": "queueing for an arithmetic pipe",
    "wait": "waiting out the latency of arithmetic",
    "gmma": "waiting for the tensor cores",
    "no_instruction": "waiting for instructions",
    "imc_miss": "waiting for the constant cache",
}


def and_stall(stall: Stall | None) -> str:
    """Return a clause that adds the commonest stall to a sentence, or nothing."""
    if stall is None:
        return ""
    meaning = STALL_MEANINGS.get(stall.reason, "stalled")
    return f", and warps spend {percent(stall.share)} of their time {meaning} (`{stall.reason}`)"


def kernel_of(part: PartProfile) -> str:
    """Return the name of a part's main kernel, as a sentence gives it."""
    return f"`{brief(part.main.kernel, 70)}`"
