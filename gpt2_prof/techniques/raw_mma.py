"""Tensor cores without WMMA: through CuTe, or with `ldmatrix` and `mma.sync` in inline PTX."""

import re

from gpt2_prof.core.metrics import MATRIX_LOADS, SHARED_WAVEFRONTS, TENSOR_PIPE
from gpt2_prof.core.units import percent
from gpt2_prof.core.words import sentences
from gpt2_prof.ops import PRODUCTS, noun
from gpt2_prof.source.lexer import includes
from gpt2_prof.techniques import readings, tensor_cores
from gpt2_prof.techniques.cutlass import is_device_gemm
from gpt2_prof.techniques.effects import outcome, shifted
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique, in_changed_kernels
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

KEY = "raw-mma"
# Where lane l of a warp finds its operands, by the instruction's shape and format.
OPERANDS = {
    ("m16n8k8", "TF32"): "columns t and t + 4 of those rows of A, and rows t and t + 4 of B's column g",
    ("m16n8k4", "TF32"): "column t of those rows of A, and row t of B's column g",
    ("m16n8k8", "FP16"): "columns 2t and 2t + 1 of those rows of A, and the same rows of B's column g",
    (
        "m16n8k16",
        "FP16",
    ): "columns 2t, 2t + 1, 2t + 8 and 2t + 9 of those rows of A, and the same rows of B's column g",
}


def _mma_shapes(kernel: Kernel) -> list[str]:
    opcodes = " ".join(opcode for opcode in kernel.opcodes if opcode.startswith("mma."))
    return sorted(set(re.findall(r"m\d+n\d+k\d+", opcodes)))


def _includes_cute(inspection: Inspection) -> bool:
    texts = map(inspection.build.sources.text, inspection.files)
    return any(name.startswith("cute/") for text in texts for name in includes(text))


def _is_raw(inspection: Inspection, kernel: Kernel) -> Judgement:
    if is_device_gemm(kernel):
        return "no", "is one of CUTLASS's ready-made GEMMs"
    raw, formats = _mma_shapes(kernel), traits(kernel).tensor_formats
    has = f"has mma.sync {'/'.join(raw)} in {'/'.join(sorted(formats))}"
    if raw and any(opcode.startswith("ldmatrix") for opcode in kernel.opcodes):
        return "yes", f"{has}, and ldmatrix"
    if raw and _includes_cute(inspection):
        return "yes", f"{has}, and includes CuTe"
    if raw:
        return "unsure", f"{has}, but neither ldmatrix nor CuTe"
    if any(opcode.startswith("wgmma") for opcode in kernel.opcodes):
        return "unsure", "has wgmma, which the course's GPU lacks"
    if traits(kernel).multiplies and _includes_cute(inspection):
        return "unsure", "includes CuTe, but has no mma.sync"
    return "no", "reaches the tensor cores through WMMA" if formats else "has no mma.sync"


def _instruction(inspection: Inspection) -> dict[str, list[str]]:
    """Return the shapes and formats of `mma.sync` in the kernel that best shows the technique."""
    raw = [kernel for kernel in inspection.kernels if _mma_shapes(kernel) and not is_device_gemm(kernel)]
    best = max(raw, key=lambda kernel: _is_raw(inspection, kernel)[0] == "yes", default=None)
    return {"mma_shapes": _mma_shapes(best), "formats": sorted(traits(best).tensor_formats)} if best else {}


def _mapping(evidence: Evidence) -> str | None:
    """Say which elements a lane holds, if the build has one kind of `mma.sync`."""
    rule = next((rule for rule in evidence.results.rules[evidence.variant] if rule.rule == KEY), None)
    if not (
        rule
        and len(rule.mma_shapes) == len(rule.formats) == 1
        and (shape := rule.mma_shapes[0]).startswith("m16n8k")
    ):
        return None
    operands = OPERANDS.get((shape, rule.formats[0].replace("BF16", "FP16")))
    return (
        f"In its `mma.sync.{shape}`, with g = lane / 4 and t = lane % 4, a lane holds the sums of rows "
        f"g and g + 8 in columns 2t and 2t + 1{f'; it supplies {operands}' if operands else ''}."
    )


def paragraph(evidence: Evidence) -> str | None:
    pair = evidence.main_pair(PRODUCTS)
    if not pair or pair.after.tensor_busy is None:
        return None
    _, before, new, after = pair
    activity = shifted("the tensor pipe's activity", before.tensor_busy, after.tensor_busy, percent)
    return sentences(
        _mapping(evidence),
        f"In {noun(new.name)}, {activity or 'the tensor cores are used'}."
        if new.tensor
        else f"The tensor cores are idle in {noun(new.name)}.",
        after.matrix_loads == 0 and "ncu counts no `ldmatrix`.",
        outcome(pair),
    )


TECHNIQUE = Technique(
    KEY,
    (TENSOR_PIPE, MATRIX_LOADS, SHARED_WAVEFRONTS),
    paragraph,
    build_rule=lambda seen: in_changed_kernels(seen, _is_raw),
    facts=_instruction,
    parts=lambda _: PRODUCTS,
    pair=lambda evidence: evidence.nearest_pair(PRODUCTS),
    rows=(readings.TENSOR_PIPE, readings.MATRIX_LOADS, readings.EXCESS_WAVEFRONTS),
    remark=tensor_cores.remark,
)
