"""A copy of a variant's gpt2.cuh whose op calls open NVTX ranges.

The macros that do it must follow the ops' definitions and precede their calls. They go into the copy
after its kernel headers. Everything else keeps the team's order, which their own macros may depend on.
"""

import os
import re
from pathlib import Path

from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.toolchain.shim import ops_in
from gpt2_prof.workspace.sources import Sources, includes

COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)
OP_CALL = re.compile(rf"\b(?:{'|'.join(op.function for op in MODEL_OPS.values())})\s*\(")


def _without_comments(source: str) -> str:
    """A comment over several lines becomes continued lines, as it does for the preprocessor."""
    return COMMENT_OR_STRING.sub(lambda match: match[1] or "\\\n" * match[0].count("\n"), source)


def _is_kernel_header(name: str) -> bool:
    return os.path.normpath(name).startswith("kernels") or Path(name).stem in MODEL_OPS


def _place(code: list[str]) -> int:
    """How many lines precede the macros: up to the last kernel header, and out of any #if around it."""
    first_call = next((n for n, line in enumerate(code) if OP_CALL.search(line)), len(code))
    headers = [n for n, line in enumerate(code[:first_call]) if any(map(_is_kernel_header, includes(line)))]
    place = headers[-1] + 1 if headers else 0
    depth = lowest = 0
    for n in range(place, first_call if first_call < len(code) else place):
        depth += bool(re.match(r"\s*#\s*if", code[n])) - bool(re.match(r"\s*#\s*endif", code[n]))
        if depth < lowest:
            lowest, place = depth, n + 1
    while place and code[place - 1].endswith("\\") and place < len(code):
        place += 1
    return place


def instrumented_model(sources: Sources, staged: Path) -> bytes:
    source = sources.text("gpt2.cuh")
    lines, code = source.split("\n"), _without_comments(source).split("\n")
    place = _place(code)
    # The shim calls every op, so include the headers that this gpt2.cuh does not name itself.
    named = {Path(name).name for name in includes("\n".join(code[:place]))}
    added = ["utils/cuda_utils.cuh", *(op.header for op in ops_in("model", sources))]
    added = [name for name in added if Path(name).name not in named]
    inserted = [f'#include "{name}"' for name in (*added, "gpt2prof_ranges.h")]
    original = re.sub(r'["\\]', r"\\\g<0>", str(staged / "gpt2.cuh"))
    before, after = (f'#line {first} "{original}"' for first in (1, place + 1))
    copy = "\n".join([before, *lines[:place], *inserted, after, *lines[place:], ""])
    return copy.encode(errors="surrogateescape")
