"""Changing the text of a source."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from gpt2_prof.source.lexer import COMMENT_OR_LITERAL, masked

INLINE_ASSEMBLY = re.compile(r"\b(?:asm|__asm|__asm__)\b[^;{}#]*")


class Replacement(NamedTuple):
    """New text for a range of offsets in the unchanged source. An empty range inserts it."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class SourceEdit:
    """One way to make a repair."""

    summary: str  # an imperative sentence that says all that it changes
    # By staged file, such as kernels/matmul.cuh, with offsets in its text at the time of the run.
    # Added text may have line breaks, and a removed line is removed whole.
    replacements: Mapping[str, Sequence[Replacement]]


def rewritten(source: str, replacements: Iterable[Replacement]) -> str:
    """Apply replacements that don't overlap. The code after one may move to other lines."""
    for start, end, text in sorted(replacements, reverse=True):
        source = source[:start] + text + source[end:]
    return source


def overlap(replacements: Iterable[Replacement]) -> bool:
    """Whether two of them change the same text in different ways."""
    return any(first.end > second.start for first, second in pairwise(sorted(set(replacements))))


def replaced(source: str, replacements: Iterable[Replacement]) -> str:
    """Apply replacements that don't overlap. Line breaks that one removes come back as continued lines."""
    for start, end, text in sorted(replacements, reverse=True):
        breaks = " \\\n" * source.count("\n", start, end)
        source = source[:start] + breaks + text + source[end:]
    return source


def without_comments(source: str, scrub: Callable[[str], str] = str) -> str:
    """Return the same code on the same lines. `scrub` is given the strings, except inline assembly's.

    A packed run must not say who wrote what, so this uses the lexer alone. tree-sitter leaves a macro's body
    unread, and after a syntax error takes a string's `//` for a comment.
    """
    assembly = {
        offset for match in INLINE_ASSEMBLY.finditer(masked(source)) for offset in range(*match.span())
    }

    def replacement(found: re.Match[str]) -> str:
        breaks = "".join(re.findall(r"\r?\n", found[0]))
        match kind := found.lastgroup:
            case "line_comment":
                return breaks
            case "block_comment":  # one of several lines keeps its marks, or it would end a macro around it
                return f"/*{breaks}*/" if breaks else " " * len(found[0])
            case "raw" | "string" | "header" | "message" if found.start() not in assembly:
                start, end = found.span(kind)
                return source[found.start() : start] + scrub(found[kind]) + source[end : found.end()]
        return found[0]

    return COMMENT_OR_LITERAL.sub(replacement, source)
