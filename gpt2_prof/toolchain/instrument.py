"""A copy of a variant's gpt2.cuh whose op calls open NVTX ranges.

The macros that do it must follow the ops' definitions and precede their calls. They go into the copy
after its kernel headers. Everything else keeps the team's order, which their own macros may depend on.
A statement that calls another launcher of the team's, such as a fused one, gets its range on its own line.
"""

import os
import re
from pathlib import Path

from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.source.edits import Replacement, replaced
from gpt2_prof.source.lexer import called_names, directives, includes
from gpt2_prof.source.uses import host_call_statements
from gpt2_prof.toolchain.isolation import include_lines
from gpt2_prof.toolchain.shim import ops_in, ops_with_macros
from gpt2_prof.workspace.sources import Sources


def _is_kernel_header(name: str) -> bool:
    return os.path.normpath(name).startswith("kernels") or Path(name).stem in MODEL_OPS


def _lines_before_macros(source: str) -> int:
    """Count the lines up to the last kernel header before any op's call, and out of any #if around it."""
    calls = called_names(source)
    first_call = min((calls[op.function] for op in MODEL_OPS.values() if op.function in calls), default=None)
    end, depth = None, 0
    for directive in directives(source):
        if first_call is not None and directive.end > first_call:
            break
        if directive.name.startswith("if"):
            depth += 1
        elif directive.name == "endif":
            depth -= 1
        if _is_kernel_header(directive.included) or (depth < 0 and first_call is not None):
            end, depth = directive.end, 0
    return 0 if end is None else source.count("\n", 0, end) + 1


def _with_launchers_in_ranges(sources: Sources) -> str:
    source, by_macro = sources.text("gpt2.cuh"), {op.function for op in ops_with_macros(sources)}
    ranges = {
        Replacement(call.offset, call.offset, f'Gpt2profRange::launcher("call {call.name}"), ')
        for call in host_call_statements(source)
        # A macro misses a call with template arguments.
        if (call.name not in by_macro or call.has_template_arguments) and sources.model.is_launcher(call.name)
    }
    return replaced(source, ranges)


def instrumented_model(sources: Sources, staged: Path) -> bytes:
    lines = _with_launchers_in_ranges(sources).split("\n")
    place = _lines_before_macros(sources.text("gpt2.cuh"))
    # The ops' headers must precede the macros. One that the model has dropped may clash with the rest.
    used = (op for op in ops_in("model", sources) if op.optional or sources.model.needs_header(op))
    named = {Path(name).name for name in includes("\n".join(lines[:place]))}
    added = ["utils/cuda_utils.cuh", *(op.header for op in used)]
    added = [name for name in added if Path(name).name not in named]
    inserted = [line for name in (*added, "gpt2prof_ranges.h") for line in include_lines(name, sources)]
    original = re.sub(r'["\\]', r"\\\g<0>", str(staged / "gpt2.cuh"))
    before, after = (f'#line {first} "{original}"' for first in (1, place + 1))
    copy = "\n".join([before, *lines[:place], *inserted, after, *lines[place:], ""])
    return copy.encode(errors="surrogateescape")
