"""The repairs that several diagnoses suggest."""

from gpt2_prof.analysis.counters import Unit
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core import ModelConfig
from gpt2_prof.ops import PRODUCTS

ROWS_PER_TOKEN = {"softmax": ModelConfig().heads, "layernorm": 1}  # of the parts that reduce rows
SHARE_THE_ROW = "Give each row a warp or a block, whose threads read neighbouring elements and reduce them."
READ_ONCE = "Read each value once, and keep it in a register until it is written."
CHECK_THE_INDEX = (
    "Check its index against the sizes. A wide access needs an address that is a multiple of its width."
)


def fill_the_gpu(part: PartProfile, otherwise: str) -> str:
    """Return how to start more threads. A kernel with far fewer blocks than rows gives a row one thread."""
    rows = part.shape.tokens * ROWS_PER_TOKEN.get(part.name, 0) if part.shape else 0
    return SHARE_THE_ROW if rows and (part.blocks or 0) * 32 <= rows else otherwise


def relieve(unit: Unit, part: PartProfile) -> str:
    """Return how to give a kernel's busiest unit less to do."""
    if unit in (Unit.ISSUE, Unit.OTHER) and part.name not in PRODUCTS:
        return "Handle more values in each thread, so that they share the index arithmetic."
    if unit is Unit.SPECIAL:
        return "Compute each exponential or conversion once, and keep it."
    if part.tensor:
        return "Let each warp compute several fragments, so that a load feeds more tensor instructions."
    if part.name in PRODUCTS:
        return (
            "Keep a larger patch of outputs in each thread's registers, so that a load feeds more arithmetic."
        )
    return READ_ONCE
