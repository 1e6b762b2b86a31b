"""The notes' parser, with what a draft has of pandoc's Markdown: escapes, attributes, divs and `$$`."""

import re

from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline

from gpt2_prof.report.notes.markdown_rules import Parser, picture

ATTRIBUTES = r"\{((?:\s*(?:[#.][\w:.+-]++|[\w-]+=[^\s{}]++|-)){1,8})\s*\}"
AFTER_PICTURE = re.compile(f" ?{ATTRIBUTES}")
AT_END = re.compile(rf"(?<!\s)\s*(?:\[\])?{ATTRIBUTES} *$")
REFERENCE = re.compile(r"\[([^\[\]]{0,200})\]\(#([^\s()]{1,200})\)")
LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
DIV = re.compile(r":{3,} *(?:(?:\{ *\.)?(team|notice)(?: *\})?)?[ :]*", re.IGNORECASE)
CAPTION = re.compile(r"(?:[Tt]able)?: +")
FORMULA_START = re.compile(r"\$\$|\\\[(?!\S)")
INLINE_FORMULA = re.compile(r"\\\(.{1,200}?\\\)")
LONGEST_FORMULA = 200  # in lines


def _attributes(typed: str) -> dict[str, str]:
    """Parse `#name .class key=value`. A class has an empty value."""
    found = {}
    for word in typed.split():
        key, _, value = {"-": ".unnumbered"}.get(word, word).replace("#", "id=", 1).partition("=")
        found[key.lstrip(".")] = value.strip("\"'")
    return found


def _picture_with_attributes(state: StateInline, silent: bool) -> bool:
    if not picture(state, silent):
        return False
    if match := AFTER_PICTURE.match(state.src, state.pos, state.posMax):
        state.pos = match.end()
        if not silent:
            state.tokens[-1].attrs |= _attributes(match[1])
    return True


def _reference(state: StateInline, silent: bool) -> bool:
    if not (match := REFERENCE.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        token = state.push("reference", "", 0)
        token.content = match[1]
        token.meta = {"target": match[2], "lines_above": state.src.count("\n", 0, state.pos)}
    state.pos = match.end()
    return True


def _line_break(state: StateInline, silent: bool) -> bool:
    if not (match := LINE_BREAK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("hardbreak", "br", 0)
    state.pos = match.end()
    return True


def _inline_formula(state: StateInline, silent: bool) -> bool:
    """Keep LaTeX's brackets as they were typed. They would otherwise be read as escapes."""
    if not (match := INLINE_FORMULA.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += match[0]
    state.pos = match.end()
    return True


def _line(state: StateBlock, line: int) -> str:
    return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]].rstrip()


def _div(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Parse a line that opens or closes a div, and leave it to the reader to pair them."""
    if (state.level and not silent) or not (match := DIV.fullmatch(_line(state, line))):
        return False
    if not silent:
        token = state.push("div", "", 0)
        token.info, token.map, state.line = (match[1] or "").lower(), [line, line + 1], line + 1
    return True


def _formula(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    if not (start := FORMULA_START.match(_line(state, line))):
        return False
    closing = start[0].replace("[", "]")
    lines = range(line, min(end, line + LONGEST_FORMULA))
    last = next((n for n in lines if closing in _line(state, n)[2 * (n == line) :]), None)
    if last is None or not _line(state, last).endswith(closing):
        return False
    if not silent:
        token = state.push("fence", "code", 0)
        token.content = "\n".join(_line(state, n) for n in range(line, last + 1))[2:-2].strip()
        token.info, token.map, state.line = "math", [line, last + 1], last + 1
    return True


def _titles(state: StateCore) -> None:
    """Move the attributes at the end of each heading and table caption into its `meta`."""
    for opening, inline in zip(state.tokens, state.tokens[1:], strict=False):
        is_top_paragraph = opening.type == "paragraph_open" and opening.level == 0
        if caption := is_top_paragraph and CAPTION.match(inline.content):
            opening.meta["caption"], inline.content = caption[0], inline.content[caption.end() :]
        if (caption or opening.type == "heading_open") and (match := AT_END.search(inline.content)):
            opening.meta["attributes"], inline.content = (
                _attributes(match[1]),
                inline.content[: match.start()],
            )


class DraftParser(Parser):
    def __init__(self) -> None:
        super().__init__()
        interrupts = ["paragraph", "reference", "blockquote", "list"]
        self.block.ruler.before("table", "div", _div, {"alt": interrupts})
        self.block.ruler.before("table", "formula", _formula, {"alt": interrupts})
        self.core.ruler.after("block", "titles", _titles)
        self.inline.ruler.before("link", "reference", _reference)
        self.inline.ruler.before("link", "line_break", _line_break)
        self.inline.ruler.before("escape", "inline_formula", _inline_formula)
        self.inline.ruler.at("image", _picture_with_attributes)
        self.inline.ruler.enable("escape")
