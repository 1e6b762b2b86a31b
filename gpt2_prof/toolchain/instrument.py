"""A copy of a variant's gpt2.cuh whose op calls open NVTX ranges.

The macros that do it must follow the ops' definitions and precede their calls. They go into the copy
after its kernel headers, so that all else keeps the team's order: with leaking macros, order matters.
"""

import os
import re
from pathlib import Path

from gpt2_prof.model import OPS
from gpt2_prof.workspace.variants import Sources, includes

COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)
OP_CALL = re.compile(rb"\b(?:%b)_forward\s*\(" % "|".join(OPS).encode())


def _without_comments(source: bytes) -> bytes:
    """A comment over several lines leaves continued ones, which is how the preprocessor takes it."""
    return COMMENT_OR_STRING.sub(lambda match: match[1] or b"\\\n" * match[0].count(b"\n"), source)


def _is_kernel_header(name: str) -> bool:
    return os.path.normpath(name).startswith("kernels") or Path(name).stem in OPS


def _place(code: list[bytes]) -> int:
    """How many lines precede the macros: up to the last kernel header, and out of any #if around it."""
    first_call = next((n for n, line in enumerate(code) if OP_CALL.search(line)), len(code))
    headers = [n for n, line in enumerate(code[:first_call]) if any(map(_is_kernel_header, includes(line)))]
    place = headers[-1] + 1 if headers else 0
    depth = lowest = 0
    for n in range(place, first_call if first_call < len(code) else place):
        depth += bool(re.match(rb"\s*#\s*if", code[n])) - bool(re.match(rb"\s*#\s*endif", code[n]))
        if depth < lowest:
            lowest, place = depth, n + 1
    while place and code[place - 1].endswith(b"\\") and place < len(code):
        place += 1
    return place


def instrumented_model(sources: Sources, staged: Path) -> bytes:
    source = sources.contents.get("gpt2.cuh", b"").removeprefix(b"\xef\xbb\xbf")
    lines, code = source.split(b"\n"), _without_comments(source).split(b"\n")
    place = _place(code)
    # The shim calls all six ops, also one that this gpt2.cuh has fused away or takes by way of another.
    named = {Path(name).name for name in includes(b"\n".join(code[:place]))}
    added = ["utils/cuda_utils.cuh", *(f"kernels/{op}.cuh" for op in OPS)]
    added = [name for name in added if Path(name).name not in named]
    inserted = [f'#include "{name}"'.encode() for name in (*added, "gpt2prof_ranges.h")]
    original = re.sub(rb'["\\]', rb"\\\g<0>", os.fsencode(staged / "gpt2.cuh"))
    before, after = (b'#line %d "%b"' % (first, original) for first in (1, place + 1))
    return b"\n".join([before, *lines[:place], *inserted, after, *lines[place:], b""])
