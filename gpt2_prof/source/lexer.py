"""The one lexer of C++: comments, literals, directives and tokens.

It reads a text as it is written, so every branch of an #if counts and no macro is expanded. Comments and
literals are found first, as the preprocessor finds them. All else is read from the `masked` text.
"""

import re
from functools import lru_cache
from typing import NamedTuple

SPLICE = r"\\[ \t]*\r?\n"  # it joins two lines anywhere, even within `//`
NUMBER = r"\d(?:[eEpP][+-]|[\w.]|'\w)*"
# A match's last group is its kind. For a literal, that group holds the text between the delimiters.
COMMENT_OR_LITERAL = re.compile(
    r"""(?=[/"'#\\\duULR])(?:"""  # only for speed
    rf"(?P<line_comment>/(?:{SPLICE})*/(?:{SPLICE}|[^\r\n])*)"
    rf"|(?P<block_comment>/(?:{SPLICE})*\*.*?(?:\*(?:{SPLICE})*/|\Z))"
    r'|(?<!\w)(?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\((?P<raw>.*?)(?:\)(?P=fence)"|\Z)'
    rf'|"(?P<string>(?:{SPLICE}|\\.|[^"\\\n])*+)"'
    r"|\#[ \t]*include[ \t]*<(?P<header>[^>\n]*)>"
    # After `(` or `,`, `#error` is a macro's parameter that is made into a string.
    r"|(?<![(,])(?<![(,] )\#[ \t]*(?:error|warning)\b(?P<message>(?:(?!/[/*])[^\"\\\r\n])*)"
    # A character is short, so the apostrophes of two words in an `#if 0` hide no comment between them.
    r"|'(?P<character>(?:\\.\w*|[^'\\\n]){1,4})'"
    rf"|(?P<stray>{SPLICE}|\\\")|(?<!\w){NUMBER})",  # a number's apostrophes open no character
    re.DOTALL,
)
COMMENTS = ("line_comment", "block_comment")
LEXEME = re.compile(rf'(?P<blank> +)|(?P<literal>" *")|\.?{NUMBER}|\w+|\#\#|.', re.DOTALL)
DIRECTIVE = re.compile(r"^ *# *(?P<name>\w*) *(?P<argument>.*)", re.MULTILINE)
STAND_INS = {"blank": " ", "literal": '""'}


class Token(NamedTuple):
    text: str  # a space stands for any blank or comment, and "" for any literal
    line: int
    offset: int = 0  # in the file's text


class Directive(NamedTuple):
    name: str  # such as `define`
    argument: str  # the rest of its line, masked
    included: str  # the file that an #include names; otherwise empty
    end: int  # the offset of the line break that ends it


def _mask(found: re.Match[str]) -> str:
    text = found[0]
    match found.lastgroup:
        case None:
            return text
        case "message":
            return text.removesuffix(found["message"]).ljust(len(text))
        case "header":
            return f'{text.partition("<")[0]}"'.ljust(len(text) - 1) + '"'
        case "raw" | "string" | "character":
            return '"'.ljust(len(text) - 1) + '"'
    return " " * len(text)


@lru_cache(maxsize=512)
def masked(text: str) -> str:
    """Return the text with spaces for its blanks and comments and within its literals, at the same offsets.

    Every literal gets double quotes. Continued lines are joined, so that a directive has one line.
    """
    code = re.sub(r"\r(?!\n)", "\n", COMMENT_OR_LITERAL.sub(_mask, text))
    return re.sub(r"[^\S\n ]|\ufeff", " ", code)


def comment_spans(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in COMMENT_OR_LITERAL.finditer(text) if match.lastgroup in COMMENTS]


def tokens(text: str) -> list[str]:
    """Return the tokens as they are written, literals included, without blanks and comments."""
    matches = LEXEME.finditer(masked(text))
    return [text[match.start() : match.end()] for match in matches if not match[0].isspace()]


def words(text: str) -> set[str]:
    """Return the names, keywords and numbers outside comments and literals."""
    return set(re.findall(r"\w+", masked(text)))


def called_names(text: str) -> dict[str, int]:
    """Return each name that an opening parenthesis follows, with the offset where it first does."""
    return {match[1]: match.start() for match in reversed(list(re.finditer(r"\b(\w+)\s*\(", masked(text))))}


def logical_lines(text: str) -> list[list[Token]]:
    """Return the tokens of each line, after continued lines are joined."""
    lines: list[list[Token]] = [[]]
    line = 1
    for match in LEXEME.finditer(masked(text)):
        start, end = match.span()
        if match[0] == "\n":
            lines.append([])
        else:
            lines[-1].append(Token(STAND_INS.get(match.lastgroup or "", match[0]), line, start))
        line += text.count("\n", start, end)
    return lines


def directives(text: str, *names: str) -> list[Directive]:
    """Return the directives of these names, or all of them."""
    found = []
    for match in DIRECTIVE.finditer(masked(text)):
        if not names or match["name"] in names:
            start, argument = match.start("argument"), match["argument"].rstrip()
            is_quoted = match["name"] == "include" and argument.startswith('"')
            included = text[start + 1 : start + argument.find('"', 1)] if is_quoted else ""
            found.append(Directive(match["name"], argument, included, match.end()))
    return found


def includes(text: str) -> list[str]:
    """Return the names of the included files."""
    return [include.included for include in directives(text, "include") if include.included]


def includes_by_macro(text: str) -> bool:
    """Whether a macro names an included file, which could then be any file."""
    return any(include.argument[:1].isidentifier() for include in directives(text, "include"))


def macro_names(text: str) -> set[str]:
    return {name for define in directives(text, "define") for name in re.findall(r"^\w+", define.argument)}


def has_include_guard(text: str) -> bool:
    return bool(directives(text, "ifndef")) or any(p.argument == "once" for p in directives(text, "pragma"))
