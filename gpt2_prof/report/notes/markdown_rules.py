"""markdown-it, set up for notes: what a report can't show, such as HTML, stays the text that was typed."""

import html
import re
from functools import lru_cache

from linkify_it import LinkifyIt
from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.common.normalize_url import normalizeLink
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from gpt2_prof.core import InputError

MAX_PARTS = 20_000  # each costs typst about 15 kB
MAX_URL = 4000  # typst fails on one of 8,000 bytes
MAX_INDENT = 24  # of a list's or a quote's mark, in columns, so that its text keeps most of the page's width
MAX_NESTING = 10  # of lists and quotes, and of emphasis
WEB = re.compile(r"(?:https?://|mailto:)[^\s<>]+", re.IGNORECASE)
ITEM = re.compile(r"(?:[-+*]|\d{1,9}[.)])(?!\S)")
QUOTE = re.compile(r">(?! *\d|>> )[ >\n]")  # `> 5 ms` and `>>> x` are no quotes
# GitHub's way to centre a picture puts one of these around it.
IMG_TAG = re.compile(
    r"(?:<(?P<around>p|div|center)\b[^<>]{0,100}>\s*)?"
    r"""<img\s(?P<attributes>(?:"[^"]*"|'[^']*'|[^<>"']){0,2000}+)>(?(around)\s*</(?P=around)>)""",
    re.IGNORECASE,
)
ATTRIBUTE = re.compile(r"""(?<![\w-])([\w-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*[^\s/]))""")
PICTURE_FILE = re.compile(
    r"!\[(?P<alt>[^\[\]]{0,500})\]\((?P<src>[^\[\]<>\n\"]{1,300}?\.(?:png|jpe?g|svg))"
    r"""(?: (?P<quote>["'])(?P<title>.{0,500}?)(?P=quote))? ?\)""",
    re.IGNORECASE,
)


def too_many_parts(source: str) -> InputError:
    return InputError(
        f"there are over {MAX_PARTS:,} parts in the {source}, such as paragraphs, cells and lines of code; "
        "shorten the text, or scale large pictures down"
    )


@lru_cache(maxsize=256)  # a definition may be used many times
def web_address(target: str) -> str | None:
    url = normalizeLink(target) if len(target) <= MAX_URL and WEB.fullmatch(target) else ""
    return url if 0 < len(url) <= MAX_URL else None


def _make_text(token: Token, text: str) -> None:
    token.type, token.tag, token.nesting, token.content = "text", "", 0, text


def _link(state: StateInline, silent: bool) -> bool:
    """Parse a link, if it leads to the web: `kernels[i](x)` is code, as is `m[1]` where `[1]` is defined."""
    start, count = state.pos, len(state.tokens)
    if not (rules_inline.link(state, silent) or rules_inline.autolink(state, silent)):
        return False
    if not silent:
        opening = next(token for token in state.tokens[count:] if token.type == "link_open")
        is_bracketed = state.src[start] == "["
        text_end = state.md.helpers.parseLinkLabel(state, start) if is_bracketed else state.pos - 1
        opening.meta["typed"] = state.src[start : state.pos]
        is_index = re.match(r"[\w\])]", state.src[start - 1 : start], re.ASCII)
        is_code = "label" in opening.meta and (is_index or state.src.startswith("](", text_end))
        if is_code or not web_address(str(opening.attrs["href"])):
            _make_text(opening, state.src[start])
            _make_text(state.tokens[-1], state.src[text_end : state.pos])
    return True


def _unofficial_picture(state: StateInline, silent: bool) -> bool:
    """Parse an `<img>` tag, or a file's name with a space or a backslash, which CommonMark forbids."""
    if match := IMG_TAG.match(state.src, state.pos, state.posMax):
        pairs = ATTRIBUTE.findall(match["attributes"])
        values = {name.lower(): html.unescape("".join(value)) for name, *value in pairs}
    elif (match := PICTURE_FILE.match(state.src, state.pos, state.posMax)) and {*" \\"} & {*match["src"]}:
        values = {name: value.strip() for name, value in match.groupdict("").items()}
    else:
        return False
    if not values.get("src"):
        return False
    if not silent:
        token = state.push("image", "img", 0)
        token.attrs, token.content = {**values}, values.get("alt", "")
    state.pos = match.end()
    return True


def picture(state: StateInline, silent: bool) -> bool:
    """Parse a picture, and keep what was typed in case it can't be shown."""
    start = state.pos
    if not (_unofficial_picture(state, silent) or rules_inline.image(state, silent)):
        return False
    if not silent:
        token = state.tokens[-1]
        token.children = None
        token.meta |= {"typed": state.src[start : state.pos], "lines_above": state.src.count("\n", 0, start)}
    return True


def _flatten_deep_emphasis(state: StateCore) -> None:
    """Turn emphasis past MAX_NESTING into text, since the parser's own limit does not cover it."""
    for block in state.tokens:
        depth = 0
        for token in block.children or ():
            if token.tag in ("em", "strong"):
                outer, depth = depth, depth + token.nesting
                if max(outer, depth) > MAX_NESTING:
                    _make_text(token, token.markup)


def _has_room(state: StateBlock, line: int) -> bool:
    """Whether a list or a quote may start here. The parser would drop the text past its own limit."""
    mark = state.bMarks[line] + state.tShift[line]
    indent = state.src[state.src.rfind("\n", 0, mark) + 1 : mark].expandtabs(4)
    if len(indent) < MAX_INDENT and state.level < 2 * MAX_NESTING:
        return True
    state.env.setdefault("too_deep", set()).add(line)
    return False


def _text_of(state: StateBlock, line: int) -> str:
    return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]


def _list(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    starts = bool(ITEM.match(_text_of(state, line)))
    return starts and _has_room(state, line) and rules_block.list_block(state, line, end, silent)


def _quote(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    if not (QUOTE.match(_text_of(state, line) + "\n") and _has_room(state, line)):
        return False
    # The parser would scan on through all the unmarked lines, anew for each quote.
    unmarked = (n for n in range(line, end) if not _text_of(state, n).startswith(">"))
    return rules_block.blockquote(state, line, end if silent else next(unmarked, end), silent)


def _underlined_heading(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Parse an underlined heading, but only of a section's name, since pasted output has such rules too."""
    is_title = _text_of(state, line).strip().lower() in state.env["titles"]
    return is_title and rules_block.lheading(state, line, min(end, line + 2), silent)


def _table(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Parse a table, within MAX_PARTS. Short rows are filled, so a few bytes can make a huge one."""
    if len(state.tokens) > 5 * MAX_PARTS:
        raise too_many_parts(state.env["source"])
    return rules_block.table(state, line, end, silent)


class Parser(MarkdownIt):
    """Its `env` needs `titles`, the sections' names, and `source`, the text's name in messages.

    It gets `too_deep`, the lines left as text for their nesting.
    """

    def __init__(self) -> None:
        options = {"inline_definitions": True, "store_labels": True, "linkify": True}
        super().__init__("zero", options | {"maxNesting": 2 * MAX_NESTING + 4})
        # `matmul.cu` is no site in Cuba.
        self.linkify = LinkifyIt({"ftp:": None, "//": None}, {"fuzzy_link": False, "fuzzy_email": False})
        interrupted = ["paragraph", "reference", "blockquote"]
        self.block.ruler.at("table", _table, {"alt": ["paragraph", "reference"]})
        self.block.ruler.at("list", _list, {"alt": interrupted})
        self.block.ruler.at("blockquote", _quote, {"alt": [*interrupted, "list"]})
        self.block.ruler.at("lheading", _underlined_heading)
        self.inline.ruler.at("link", _link)
        self.inline.ruler.at("image", picture)
        self.core.ruler.after("inline", "deep_emphasis", _flatten_deep_emphasis)
        self.enable(["heading", "lheading", "list", "blockquote", "fence", "code", "table", "reference"])
        self.enable(["backticks", "emphasis", "newline", "link", "image", "linkify"])

    def normalizeLink(self, url: str) -> str:
        """Leave a target as it is, since it may be a file's name."""
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link

    def validateLink(self, url: str) -> bool:
        """Accept any target. `web_address` and `Pictures` judge it, and say why they refuse it."""
        return True
