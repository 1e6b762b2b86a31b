"""Shared-memory padding: rows that are a little longer than their data."""

import re

from gpt2_prof.core.metrics import OCCUPANCY
from gpt2_prof.techniques.bank_conflicts import COUNTERS, conflict_paragraph
from gpt2_prof.techniques.effects import shared_memory_cost
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique, in_changed_kernels
from gpt2_prof.toolchain.indexing import Indexing, uses_shared_memory
from gpt2_prof.toolchain.ptx import Kernel

IDEA = "Padding lengthens the rows of a shared tile, so that the values of a column lie in different banks."
SIGNS = r"(?i)pad|skew|\+\s*[1248]\s*[\]);\n]|\b(?:17|33|36|65|68|129|132)\b"
COMPILED_ARRAY = re.compile(r"\.shared\s[^;\[]*?(\w+)\[(\d+)\];")
CONSTANT = re.compile(r"#[ \t]*define[ \t]+(\w+)[ \t]+(.+)|\bconst(?:expr)?\s[\w\s:]*?(\w+)\s*=\s*([^;,]+)")


def _written_out(expression: str, inspection: Inspection) -> str:
    """With the values of those macros and constants that have just one."""
    values: dict[str, set[str]] = {}
    for text in inspection.texts.values():
        for macro, body, name, value in CONSTANT.findall(text):
            values.setdefault(macro or name, set()).add((body or value).strip())
    known = {name: f"({min(own)})" for name, own in values.items() if len(own) == 1}
    for _ in range(4):
        expression = re.sub(r"\w+", lambda word: known.get(word[0], word[0]), expression[:200])
    return re.sub(r"\s", "", expression)


def _is_padded_row(length: str) -> bool:
    """A few elements more than a tile's usual width."""
    terms = re.sub(r"[()]", "", length).split("+")
    if re.fullmatch(r"[\d()+]+", length) and all(terms):
        value = sum(map(int, terms))
        if len(terms) == 1:  # 20 or 24 may be the width itself
            return value > 8 and (value % 8 == 1 or (value > 32 and value % 32 in (2, 4)))
        return 0 < int(terms[-1]) <= 8 and value % 16 != 0
    return len(terms) > 1 and terms[-1] in ("1", "2", "4", "8")


def _has_padded_rows(extents: tuple[str, ...], inspection: Inspection) -> bool:
    if len(extents) != 1:
        return bool(extents) and _is_padded_row(_written_out(extents[-1], inspection))
    rows, _, length = extents[0].rpartition("*")
    whole = length.count("(") == length.count(")") and "+" not in re.sub(r"\(.*\)", "", length)
    return bool(rows) and whole and _is_padded_row(_written_out(length, inspection))


def pads(inspection: Inspection, kernel: Kernel) -> Judgement:
    if not uses_shared_memory(kernel):
        return "no", "uses no shared memory"
    sizes = {symbol: int(size) for symbol, size in COMPILED_ARRAY.findall(" ".join(kernel.bodies))}
    arrays = inspection.code.shared_arrays(kernel.name)
    for array in arrays:
        if any(array.name in symbol for symbol in sizes) and _has_padded_rows(array.extents, inspection):
            return "yes", f"pads the rows of {array.name}[{']['.join(array.extents)}]"
    written = (_written_out("*".join(array.extents), inspection) for array in arrays)
    plain = all(extents and not re.search(r"\+\(*[^0(]", extents) for extents in written)
    if plain and sizes and all(size.bit_count() == 1 for size in sizes.values()):
        return "no", "its shared arrays have no spare elements"
    return "unsure", "the declarations don't show rows that are longer than their data"


def rule(inspection: Inspection) -> Judgement:
    """Dynamic shared memory hides its rows' length, but a swizzled tile needs no padding."""
    answer, why = in_changed_kernels(inspection, pads)
    swizzles = any(Indexing(kernel).xors_shared_addresses for kernel in inspection.kernels)
    if answer == "unsure" and swizzles and inspection.added(r"\^") and not inspection.added(SIGNS):
        return "no", "it adds no padding to any row"
    return answer, why


def paragraph(evidence: Evidence) -> str | None:
    return conflict_paragraph(evidence, IDEA, "padding", shared_memory_cost)


TECHNIQUE = Technique("padding", (*COUNTERS, OCCUPANCY), paragraph, build_rule=rule)
