"""Constant memory: read-only values behind a cache that broadcasts one address to a whole warp."""

import re

from gpt2_prof.analysis.counters import WASTEFUL, Counters
from gpt2_prof.core.metrics import CONSTANT_LOADS, CONSTANT_REQUESTS, GLOBAL_LOADS, ratio
from gpt2_prof.core.units import number, percent
from gpt2_prof.core.words import sentences
from gpt2_prof.ops import noun
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import fell, other_gain, outcome, sped_up
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import CountedPair, Evidence, Judgement, Technique, in_changed_kernels
from gpt2_prof.toolchain.ptx import Kernel


def _reads_constants(inspection: Inspection, kernel: Kernel) -> Judgement:
    """Judge whether a kernel reads the team's constants, and not just the maths library's tables."""
    if not any(".const" in opcode for opcode in kernel.opcodes):
        return "no", "reads nothing from constant memory"
    names = inspection.code.constant_memory()
    code = " ".join(kernel.bodies)
    if read := [name for name in names if re.search(rf"(?:[\s\[]|_Z\w*\d){name}E?[\];+]", code)]:
        return "yes", f"reads {', '.join(read)} from constant memory"
    declared = "__constant__" in inspection.words_in(inspection.build.sources.contents)
    return (
        "unsure" if declared else "no",
        "reads constant memory, but no variable that the sources declare there",
    )


def _moved_loads(before: Counters, after: Counters, gains: bool) -> str | None:
    was, now = before.requests(), after.requests()
    if not was or now is None:
        return None
    if not fell(was, now, 1.01):
        return "the constants replace no global load"
    text = f"{percent(1 - now / was)} of the global loads are gone"
    left = ratio(after.sectors(), before.sectors())
    if not gains and left is not None and 0 <= 1 - left < (1 - now / was) / 2:
        return f"{text}, but they were cheap ones, with {percent(1 - left)} of the sectors"
    return text


def _pair(evidence: Evidence) -> CountedPair | None:
    pairs = evidence.counted_pairs
    return max(
        pairs, key=lambda pair: fell(pair.before.requests(), pair.after.requests(), 1.01), default=None
    )


def paragraph(evidence: Evidence) -> str | None:
    if not (pair := _pair(evidence)):
        return None
    old, before, new, after = pair
    if not (loads := _moved_loads(before, after, sped_up(old, new))):
        return None
    steps = ratio(after.constant_requests, after.constant_loads) or 0
    copies = any(config.kernel.startswith("memcpy") for config in new.signature)
    return sentences(
        f"In {noun(new.name)}, {loads}.",
        steps > WASTEFUL
        and f"Each constant load takes {number(steps)} requests, where a broadcast takes one.",
        outcome(pair),
        copies and "Its time includes the op's memory copies.",
        other_gain(pair, "constant memory", by=4),
    )


TECHNIQUE = Technique(
    "constant-memory",
    (GLOBAL_LOADS, CONSTANT_LOADS, CONSTANT_REQUESTS),
    paragraph,
    build_rule=lambda seen: in_changed_kernels(seen, _reads_constants),
    pair=_pair,
    rows=(readings.LOAD_REQUESTS, readings.CONSTANT_LOADS),
)
