"""Constant memory: read-only values behind a cache that broadcasts one address to a whole warp."""

import re
from collections.abc import Sequence

from gpt2_prof.analysis.counters import WASTEFUL, Counters
from gpt2_prof.analysis.design_calls import code_for
from gpt2_prof.analysis.like_kernels import LikeKernels
from gpt2_prof.core.metrics import CONSTANT_LOADS, CONSTANT_REQUESTS, GLOBAL_LOADS, ratio
from gpt2_prof.core.units import duration, number, percent
from gpt2_prof.core.words import counted, listed, sentences
from gpt2_prof.ops import noun
from gpt2_prof.source.lexer import tokens
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import fell, other_gain, outcome, sped_up
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import (
    CountedPair,
    Evidence,
    Judgement,
    Technique,
    in_changed_kernels,
    with_counters,
)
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


def _parts(evidence: Evidence) -> list[str]:
    """Return the parts with a kernel that reads constants. Another may only declare some."""
    if not (source := evidence.results.sources.get(evidence.variant)):
        return []
    code, parts = code_for(source.code), evidence.changes[-1].after.parts.values()
    return [part.name for part in parts if any(map(code.constants_read, (part.main.kernel, *part.by_kernel)))]


def _copies(evidence: Evidence) -> str | None:
    profile = evidence.changes[-1].after
    work = next((work for work in profile.host_work if work.call.startswith("cudaMemcpyToSymbol")), None)
    if not (work and (ms := profile.idle_ms_in(work))):
        return None
    return (
        f"`{work.call}` also runs {counted(work.count, 'time')} in every pass, which leaves the GPU idle "
        f"for an estimated {duration(ms)}."
    )


def on_like_kernels(evidence: Evidence, likes: Sequence[LikeKernels]) -> str | None:
    pairs = with_counters((like.without[-1].part, like.marked[-1].part) for like in likes)
    if not pairs or any(pair.before.requests() is None for pair in pairs):
        return _copies(evidence)
    fewer = (f"`{p.new.main.kernel}`" for p in pairs if fell(p.before.requests(), p.after.requests(), 1.01))
    if names := listed(fewer):
        return sentences(f"ncu counts fewer global loads in {names}.", _copies(evidence))
    source = evidence.results.sources[evidence.variant]
    places = (place for like in likes for place in code_for(source.code).constants_read(like.name).values())
    are_single = not any({"[", "*"} & set(tokens(source.text(place))) for place in places)
    why = ": the constants are single values, which need none as literals or kernel arguments either"
    return sentences(f"No global load disappears{why if are_single else ''}.", _copies(evidence))


def _pair(evidence: Evidence) -> CountedPair | None:
    parts = _parts(evidence)
    pairs = [pair for pair in evidence.counted_pairs if not parts or pair.new.name in parts]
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
    parts=_parts,
    pair=_pair,
    has_marking=lambda code, kernel: bool(code.constants_read(kernel)),
    on_like_kernels=on_like_kernels,
    rows=(readings.LOAD_REQUESTS, readings.CONSTANT_LOADS),
)
