"""C++ text without its comments. A copy of a run must not say who wrote what.

Comments are found as the preprocessor finds them, before any parsing. A syntax tree can't be trusted with
it: tree-sitter leaves a macro's body unread, and after a syntax error takes a string's `//` for a comment.
"""

import re
from collections.abc import Callable

SPLICE = r"\\[ \t]*\r?\n"  # it joins two lines anywhere, even within `//`
TOKEN = re.compile(
    rf"(?P<line_comment>/(?:{SPLICE})*/(?:{SPLICE}|[^\r\n])*)"
    rf"|(?P<block_comment>/(?:{SPLICE})*\*.*?(?:\*(?:{SPLICE})*/|\Z))"
    r'|(?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\((?P<raw>.*?)(?:\)(?P=fence)"|\Z)'
    rf'|"(?P<string>(?:{SPLICE}|\\.|[^"\\\n])*+)"'
    r"|\#[ \t]*include[ \t]*<(?P<header>[^>\n]*)>"
    r"|\#[ \t]*(?:error|warning)(?P<message>(?:(?!/[/*])[^\"\\\r\n])*)"
    # A character is short, so the apostrophes of two words in an `#if 0` hide no comment between them.
    r"|(?:u8|[uUL])?'(?:\\.\w*|[^'\\\n]){1,4}'"
    r"|(?P<asm>(?:asm|__asm|__asm__)\b)|(?P<end>[;{}#])"
    r"|\.?\d(?:[eEpP][+-]|[\w.]|'\w)*|\w+|\\\"",
    re.DOTALL,
)
# In a message, `//` may also belong to an address or a path, and `/*` to a pattern of file names.
QUOTED_COMMENT = re.compile(
    r"(?<![:/])//(?![\w.-]+/)(?!(?<=\w//)[\w-]+\.\w).*|(?<![\w.*])/\*(?:.*?\*/|.*)|/\* .*?(?:\*/|$)"
)


def _blank(comment: str) -> str:
    """One of several lines keeps its marks, or a macro that it lies in would end at its first line."""
    if "\n" not in comment:
        return " " * len(comment)
    return "/*" + "".join(re.findall(r"\r?\n", comment)) + "*/"


def without_comments(source: str, scrub: Callable[[str], str]) -> str:
    """The same code on the same lines. `scrub` is given the strings, except those of inline assembly."""
    in_asm = False

    def replacement(token: re.Match[str]) -> str:
        nonlocal in_asm
        match kind := token.lastgroup:
            case "line_comment":
                return "".join(re.findall(r"\r?\n", token[0]))
            case "block_comment":
                return _blank(token[0])
            case "asm" | "end":
                in_asm = kind == "asm"
            case "raw" | "string" | "header" | "message" if not in_asm or kind in ("header", "message"):
                start, end = token.span(kind)
                return source[token.start() : start] + scrub(token[kind]) + source[end : token.end()]
        return token[0]

    return TOKEN.sub(replacement, source)


def without_quoted_comments(message: str) -> str:
    """A compiler's error may quote a line of the source."""
    return QUOTED_COMMENT.sub("…", message)
