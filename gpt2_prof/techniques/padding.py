"""Shared-memory padding: rows that are a little longer than their data."""

import re
from collections.abc import Sequence

from gpt2_prof.core.metrics import OCCUPANCY
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.bank_conflicts import COUNTERS, conflict_pair, conflict_paragraph, conflict_remark
from gpt2_prof.techniques.effects import shared_memory_cost
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique, in_changed_kernels
from gpt2_prof.toolchain.indexing import Indexing, uses_shared_memory
from gpt2_prof.toolchain.ptx import Kernel

USUAL_PADS = (1, 2, 4, 8)
PADDED_WIDTHS = ("17", "33", "36", "65", "68", "129", "132")
COMPILED_ARRAY = re.compile(r"\.shared\s[^;\[]*?(\w+)\[(\d+)\];")


def _is_padded_row(addends: Sequence[int | None]) -> bool:
    """Whether a row whose length is this sum has a few elements more than a tile's usual width."""
    known = [addend for addend in addends if addend is not None]
    if not known or len(known) < len(addends):
        return len(addends) > 1 and addends[-1] in USUAL_PADS
    length = sum(known)
    if len(known) == 1:  # 20 or 24 may be the width itself
        return length > 8 and (length % 8 == 1 or (length > 32 and length % 32 in (2, 4)))
    return 0 < known[-1] <= 8 and length % 16 != 0


def _signs_of_padding(tokens: Sequence[str]) -> int:
    """Count the names and numbers that suggest padding, and the sums that end in a usual pad."""
    names = [token.lower() for token in tokens if token.isidentifier()]
    sums = sum(
        sign == "+" and pad in map(str, USUAL_PADS) and (after in "]);#" or after.isidentifier())
        for sign, pad, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
    )
    return (
        sums + sum("pad" in name or "skew" in name for name in names) + sum(map(tokens.count, PADDED_WIDTHS))
    )


def pads(inspection: Inspection, kernel: Kernel) -> Judgement:
    if not uses_shared_memory(kernel):
        return "no", "uses no shared memory"
    sizes = {symbol: int(size) for symbol, size in COMPILED_ARRAY.findall(" ".join(kernel.bodies))}
    arrays, extents = inspection.code.shared_arrays(kernel.name), inspection.code.extents
    for array in arrays:
        if any(array.name in symbol for symbol in sizes) and _is_padded_row(
            extents.row_addends(array.extents)
        ):
            return "yes", f"pads the rows of {array.name}[{']['.join(array.extents)}]"
    plain = all(array.extents and not extents.may_add(array.extents) for array in arrays)
    if plain and sizes and all(size.bit_count() == 1 for size in sizes.values()):
        return "no", "its shared arrays have no spare elements"
    return "unsure", "the declarations don't show rows that are longer than their data"


def rule(inspection: Inspection) -> Judgement:
    """Judge whether the overlay pads.

    Dynamic shared memory hides its rows' length, but a swizzled tile needs no padding.
    """
    answer, why = in_changed_kernels(inspection, pads)
    xors = any(Indexing(kernel).xors_shared_addresses for kernel in inspection.kernels)
    swizzles = xors and inspection.adds(lambda tokens: tokens.count("^"))
    if answer == "unsure" and swizzles and not inspection.adds(_signs_of_padding):
        return "no", "it adds no padding to any row"
    return answer, why


def paragraph(evidence: Evidence) -> str | None:
    return conflict_paragraph(evidence, "padding", shared_memory_cost)


TECHNIQUE = Technique(
    "padding",
    (*COUNTERS, OCCUPANCY),
    paragraph,
    build_rule=rule,
    pair=conflict_pair,
    rows=(readings.EXCESS_WAVEFRONTS, readings.OCCUPANCY, readings.REGISTERS),
    remark=conflict_remark,
)
