"""The repairs that several diagnoses suggest."""

from gpt2_prof.analysis.counters import Unit
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core import ModelConfig
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.ops import PRODUCTS
from gpt2_prof.workloads.generate import DECODE

ROWS_PER_TOKEN = {"softmax": ModelConfig().heads, "layernorm": 1}  # of the parts that reduce rows
SHARE_THE_ROW = "Give each row a warp or a block, whose threads read neighbouring elements and reduce them."
READ_ONCE = "Read each value once, and keep it in a register until it is written."
CHECK_THE_INDEX = (
    "Check its index against the sizes. A wide access needs an address that is a multiple of its width."
)


def fill_the_gpu(case: PartCase) -> str:
    """Return how to start more threads. A kernel with far fewer blocks than rows gives a row one thread."""
    part, decodes = case.part, case.profile.phase == DECODE
    tokens = 0 if not part.shape else part.shape.B if decodes else part.shape.tokens
    rows = tokens * ROWS_PER_TOKEN.get(part.name, 0)
    if rows > 1 and (part.blocks or 0) * min(WARP, rows) <= rows:
        return SHARE_THE_ROW
    if case.is_product and part.name == "attention":
        return (
            "Divide a head's keys among more warps or blocks, and merge their largest scores, sums and "
            "outputs at the end."
        )
    if case.is_product and part.counters and part.counters.shared_bytes == 0:
        return "At this size divide the inner dimension among more warps, and add up their sums at the end."
    if case.is_product:
        return (
            "At this size use a smaller tile, with the block's threads and the loops that fill the tile "
            "shrunk to match, or divide the inner dimension among blocks."
        )
    return "Let the grid grow with the data, so that each thread handles only a few values."


def fewer_instructions(part: PartProfile) -> str:
    if part.tensor:
        return "Let each warp compute several fragments, so that a load feeds more tensor instructions."
    if part.name in PRODUCTS:
        return (
            "Keep a larger patch of outputs in each thread's registers, so that a load feeds more arithmetic."
        )
    return "Handle more values in each thread, so that they share the index arithmetic."


def relieve(unit: Unit, part: PartProfile) -> str:
    """Return how to give a kernel's busiest unit less to do."""
    if unit is Unit.SPECIAL:
        return "Compute each exponential or conversion once, and keep it."
    return (
        fewer_instructions(part) if unit in (Unit.ISSUE, Unit.OTHER) or part.name in PRODUCTS else READ_ONCE
    )
