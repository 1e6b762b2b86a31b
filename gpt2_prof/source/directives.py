"""Follows a source's directives, to split it into its macros and the tokens of the code that may be live."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from gpt2_prof.source.lexer import Token, logical_lines

NEVER, ALWAYS = ("0", "false"), ("1", "true")


class Macro(NamedTuple):
    parameters: tuple[str, ...] | None  # None if it is object-like
    variadic: bool
    body: tuple[str, ...]
    undefined_at: int | None = None  # the line of its #undef, which keeps it within its own file

    def holds_at(self, line: int) -> bool:
        return self.undefined_at is None or line < self.undefined_at


@dataclass(frozen=True)
class Lexed:
    tokens: tuple[Token, ...]
    macros: dict[str, Macro]
    words: frozenset[str]
    uneven: list[tuple[int, int]]  # the offsets of each #if and of a branch of it that uneven braces left out


@dataclass
class Conditional:
    """An open #if. The compiler's flags are unknown, so every branch that may be live is kept."""

    live: bool
    settled: bool
    braces_before: int
    offset: int


def macro_from(after_name: list[str]) -> Macro:
    if after_name[:1] != ["("] or ")" not in after_name:
        return Macro(None, False, tuple(after_name))
    end = after_name.index(")")
    listed = "".join(after_name[1:end]).replace(" ", "")
    names = tuple(name.removesuffix("...") or "__VA_ARGS__" for name in listed.split(",") if name)
    return Macro(names, listed.endswith("..."), tuple(after_name[end + 1 :]))


def follow_conditional(
    stack: list[Conditional], directive: str, condition: str, braces: int, offset: int
) -> None:
    if directive in ("if", "ifdef", "ifndef"):
        stack.append(Conditional(condition not in NEVER, condition in ALWAYS, braces, offset))
    elif stack and directive.startswith("el"):
        last = stack[-1]
        # Two branches that each open the same block would not parse together.
        last.settled |= braces != last.braces_before
        last.live = not last.settled and condition not in NEVER
        last.settled |= condition in ALWAYS
    elif stack and directive == "endif":
        stack.pop()


@lru_cache(maxsize=512)
def lex(text: str) -> Lexed:
    tokens: list[Token] = []
    macros: dict[str, Macro] = {}
    stack: list[Conditional] = []
    uneven = []
    braces = 0
    for line in logical_lines(text):
        texts = [token.text for token in line]
        words = [word for word in texts if word != " "]
        live = all(conditional.live for conditional in stack)
        if words[:2] == ["#", "define"] and len(words) > 2:
            macro = macro_from(texts[texts.index(words[2]) + 1 :])
            # Of a macro's definitions, the longest is the one that may hide a call.
            earlier = macros.get(words[2], macro)
            if live and (earlier.undefined_at or len(macro.body) >= len(earlier.body)):
                macros[words[2]] = macro
        elif words[:2] == ["#", "undef"] and live and words[-1] in macros:
            macros[words[-1]] = macros[words[-1]]._replace(undefined_at=line[0].line)
        elif words[:1] == ["#"]:
            directive = "".join(words[1:2])
            if directive.startswith("el") and stack and braces != stack[-1].braces_before:
                uneven.append((stack[-1].offset, line[0].offset))
            follow_conditional(stack, directive, "".join(words[2:]).strip("()"), braces, line[0].offset)
        elif live and words:
            tokens += [*line, line[-1]._replace(text=" ")]
            braces += words.count("{") - words.count("}")
    return Lexed(tuple(tokens), macros, frozenset(token.text for token in tokens), uneven)


def readings(text: str) -> Iterator[str]:
    """Yield the text, then copies in which `lex` keeps each branch that it left out for its braces.

    In a copy, the branches before that one are blanked, and all else keeps its offset.
    """
    yield text
    while uneven := lex(text).uneven:
        start, end = uneven[0]
        text = text[:start] + "#if 0".ljust(end - start - 1) + "\n" + text[end:]
        yield text
