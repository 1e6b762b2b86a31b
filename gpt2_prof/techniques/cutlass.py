"""A device-wide GEMM from CUTLASS."""

import re

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.limits import CAP_NAMES
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core import FLOAT
from gpt2_prof.core.metrics import GRID_SIZE, TENSOR_PIPE
from gpt2_prof.core.units import flop_rate, number, percent
from gpt2_prof.core.words import capital, counted, sentences
from gpt2_prof.ops import PRODUCTS, noun
from gpt2_prof.techniques import readings, tensor_cores
from gpt2_prof.techniques.effects import outcome, where
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique, in_changed_kernels
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

# The first in a kernel's type is the block's. nsys writes (int)128.
TILE = re.compile(r"GemmShape<(?:\(int\))?(\d+), *(?:\(int\))?(\d+), *(?:\(int\))?(\d+)>")


def is_device_gemm(kernel: Kernel) -> bool:
    """Whether a kernel is CUTLASS's own, and not one of the team's that only takes its types."""
    return "_ZN7cutlass" in kernel.symbol and "4gemm6kernel" in kernel.symbol


def _is_cutlass(_: Inspection, kernel: Kernel) -> Judgement:
    if is_device_gemm(kernel):
        tile = re.search(r"GemmShapeILi(\d+)ELi(\d+)ELi(\d+)E", kernel.symbol)
        return "yes", "is a CUTLASS GEMM" + (
            f" with block tiles of {'x'.join(tile.groups())}" if tile else ""
        )
    if traits(kernel).multiplies and "cutlass" in kernel.symbol:
        return "unsure", "uses CUTLASS's types, but is not one of its device GEMMs"
    return "no", "is not CUTLASS's"


def _tile(part: PartProfile) -> str | None:
    if not (tile := TILE.search(part.main.kernel_full)):
        return None
    m, n, k = map(int, tile.groups())
    return (
        f"A block's tile of {m}×{n}×{k} gives {number(2 * m * n / (FLOAT * (m + n)))} FLOP for each "
        "byte that it loads; a larger one would reuse more, in fewer and heavier blocks."
    )


def _fit(counters: Counters) -> str | None:
    if not (cap := counters.occupancy_cap):
        return None
    return f"An SM holds {counted(cap.blocks, 'block')}, limited by {CAP_NAMES[cap.resource]}."


def _smallest_grid(evidence: Evidence) -> str | None:
    sms = evidence.results.sm_count
    parts = [new for _, new in evidence.changes[0].edited_pairs if new.name in PRODUCTS and new.blocks]
    if not (sms and (part := min(parts, key=lambda part: part.blocks or 0, default=None)) and part.blocks):
        return None
    too_few = f"{capital(where(part))} has only {counted(part.blocks, 'block')} for {sms} SMs."
    return too_few if part.blocks < sms else None


def paragraph(evidence: Evidence) -> str | None:
    if not (pair := evidence.main_pair(PRODUCTS)):
        return None
    new, after = pair.new, pair.after
    rate = f"delivers {flop_rate(new.flops_per_s)}" if new.flops_per_s else "runs"
    busy = (
        f"with the tensor pipe {percent(after.tensor_busy or 0)} busy"
        if new.tensor
        else "without tensor cores"
    )
    return sentences(
        _tile(new),
        _fit(after),
        after.tensor_busy is not None and f"{capital(noun(new.name))} {rate} {busy}.",
        outcome(pair),
        _smallest_grid(evidence),
    )


TECHNIQUE = Technique(
    "cutlass",
    (TENSOR_PIPE, GRID_SIZE),
    paragraph,
    build_rule=lambda seen: in_changed_kernels(seen, _is_cutlass),
    parts=lambda _: PRODUCTS,
    pair=lambda evidence: evidence.nearest_pair(PRODUCTS),
    rows=(readings.TENSOR_PIPE, readings.INSTRUCTIONS, readings.OCCUPANCY),
    remark=tensor_cores.remark,
)
