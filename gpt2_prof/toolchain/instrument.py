"""A copy of a variant's gpt2.cuh whose op calls open NVTX ranges.

The macros that do it must follow the ops' definitions and precede their calls. They go into the copy
after its kernel headers. Everything else keeps the team's order, which their own macros may depend on.
A statement that calls another launcher of the team's, such as a fused one, gets its range on its own line.
"""

import os
import re
from pathlib import Path

from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.source.c_text import DIRECTIVE
from gpt2_prof.toolchain.isolation import include_lines
from gpt2_prof.toolchain.shim import ops_in, ops_with_macros
from gpt2_prof.workspace.sources import Sources, includes

COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)
OP_CALL = re.compile(rf"\b(?:{'|'.join(op.function for op in MODEL_OPS.values())})\s*\(")
NOT_CODE = re.compile(rf"{COMMENT_OR_STRING.pattern}|'(?:\\.|[^'\\\n])'", re.DOTALL)
CALL = re.compile(r"(?<![\w:])(?:\w+::)*(\w+)\s*(<[^;(){}<][^;(){}]*>\s*)?\(")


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


def _bare_code(source: str) -> str:
    """With blanks for comments, literals and directives, so that everything keeps its offset."""
    for pattern in (NOT_CODE, DIRECTIVE):
        source = pattern.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), source)
    return source


def _partners(code: str) -> dict[int, int]:
    """For the offset of each parenthesis, that of the one that matches it."""
    opened: list[int] = []
    partners = {}
    for match in re.finditer(r"[()]", code):
        if match[0] == "(":
            opened.append(match.start())
        elif opened:
            partners[opened[-1]], partners[match.start()] = match.start(), opened[-1]
            opened.pop()
    return partners


def _is_statement(call: re.Match[str], partners: dict[int, int]) -> bool:
    code, closing = call.string, partners.get(call.end() - 1)
    before = code[: call.start()].rstrip()
    if closing is None or not code[closing + 1 :].lstrip().startswith(";"):
        return False
    if before.endswith(")"):  # a condition, or else a cast
        return bool(
            re.search(r"\b(?:if|for|while|constexpr)\s*$", before[: partners.get(len(before) - 1, 0)])
        )
    return bool(re.search(r"(?:[;{}]|\belse)$", before[-8:]))


def _with_launchers_in_ranges(sources: Sources) -> str:
    source, model = sources.text("gpt2.cuh"), sources.model
    code, by_macro = _bare_code(source), {op.function for op in ops_with_macros(sources)}
    partners = _partners(code)
    for call in reversed(list(CALL.finditer(code))):
        name, at = call[1], call.start()
        has_range = name in by_macro and not call[2]  # a macro misses a call with template arguments
        if has_range or not _is_statement(call, partners) or not model.is_launcher(name):
            continue
        if code.count("\n", 0, at) + 1 in model.host_lines:
            source = f'{source[:at]}Gpt2profRange::launcher("call {name}"), {source[at:]}'
    return source


def instrumented_model(sources: Sources, staged: Path) -> bytes:
    lines = _with_launchers_in_ranges(sources).split("\n")
    code = _without_comments(sources.text("gpt2.cuh")).split("\n")
    place = _place(code)
    # The ops' headers must precede the macros. One that the model has dropped may clash with the rest.
    used = (op for op in ops_in("model", sources) if op.optional or sources.model.needs_header(op))
    named = {Path(name).name for name in includes("\n".join(code[:place]))}
    added = ["utils/cuda_utils.cuh", *(op.header for op in used)]
    added = [name for name in added if Path(name).name not in named]
    inserted = [line for name in (*added, "gpt2prof_ranges.h") for line in include_lines(name, sources)]
    original = re.sub(r'["\\]', r"\\\g<0>", str(staged / "gpt2.cuh"))
    before, after = (f'#line {first} "{original}"' for first in (1, place + 1))
    copy = "\n".join([before, *lines[:place], *inserted, after, *lines[place:], ""])
    return copy.encode(errors="surrogateescape")
