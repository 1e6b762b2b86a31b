"""Links and pictures in a line of Markdown.

The parser's own rules forget what was typed, take `kernels[i](x)` for a link, and refuse a file name with a
space. These rules leave all that is neither a picture nor a link to the web as plain text.
"""

import html
import re
from dataclasses import dataclass

from markdown_it.common.normalize_url import normalizeLink
from markdown_it.common.utils import normalizeReference
from markdown_it.rules_inline import StateInline

from gpt2_prof.report.blocks import Node

MAX_URL = 4000  # typst fails on one of 8,000 bytes
WEB = re.compile(r"(?:https?://|mailto:)[^\s<>]+", re.IGNORECASE)
BARE_URL = re.compile(rf"<({WEB.pattern})>|\b((?:https?://|mailto:)[!#-;=?-~]+)", re.IGNORECASE | re.ASCII)
BRACKETS = r"\[(?P<text>(?:[^\[\]]|\[[^\[\]]{0,500}\]){0,2000}+)\]"
TARGET = r"<(?P<angled>[^<>\n]{0,2000})>|(?P<bare>(?:[^()\n]|\([^()\n]{0,200}\)){0,2000}?)"
TITLE = r"""\s(?P<quote>["'])(?P<title>.{0,500}?)(?P=quote)"""
LINK = re.compile(rf"{BRACKETS}(?:\((?:{TARGET})(?:{TITLE})? ?\)|\[(?P<label>[^\[\]]{{0,200}})\])?")
# GitHub's way to centre a picture puts one of these around it.
IMG = re.compile(
    r"(?:<(?P<around>p|div|center)\b[^<>]{0,100}>\s*)?"
    r"""<img\s(?P<attributes>(?:"[^"]*"|'[^']*'|[^<>"']){0,2000}+)>(?(around)\s*</(?P=around)>)""",
    re.IGNORECASE,
)
ATTRIBUTE = re.compile(r"""([\w-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*[^\s/]))""")


@dataclass(frozen=True)
class Reference:
    """A link or a picture, as the `meta["reference"]` of its token."""

    typed: str
    text: str  # Markdown
    target: str
    title: str = ""
    label: str = ""  # of the definition that gave the target
    width: str = ""


def web_address(target: str) -> str | None:
    url = normalizeLink(target) if WEB.fullmatch(target) else ""
    return url if 0 < len(url) <= MAX_URL else None


def _bracketed(state: StateInline, start: int) -> Reference | None:
    if not (match := LINK.match(state.src, start, state.posMax)):
        return None
    typed, text = state.src[state.pos : match.end()], match["text"]
    if target := (match["angled"] or match["bare"] or "").strip():
        return Reference(typed, text, target, match["title"] or "")
    label = normalizeReference(match["label"] or text)
    is_index = re.match(r"[\w\])]", state.src[state.pos - 1 : state.pos], re.ASCII)
    if is_index or not (defined := state.env.get("references", {}).get(label)):
        return None
    is_citation = typed == f"[{text}]" and text.isdecimal()
    return Reference(typed, typed if is_citation else text, defined["href"], defined["title"], label)


def _tagged(state: StateInline) -> Reference | None:
    if not (match := IMG.match(state.src, state.pos, state.posMax)):
        return None
    pairs = ATTRIBUTE.findall(match["attributes"])
    values = {name.lower(): html.unescape("".join(value)) for name, *value in pairs}
    alt, source, title, width = (values.get(name, "") for name in ("alt", "src", "title", "width"))
    return Reference(match[0], alt, source, title, width=width) if source else None


def reference_rule(state: StateInline, silent: bool) -> bool:
    """Adds a token of the type `picture` or `link`, whose content is what was typed."""
    if state.src.startswith("![", state.pos):
        kind, found = "picture", _bracketed(state, state.pos + 1)
    elif state.src.startswith("<", state.pos):
        kind, found = "picture", _tagged(state)
    else:
        kind, found = "link", None if state.env.get("in_link") else _bracketed(state, state.pos)
    if not found or (kind == "link" and not web_address(found.target)):
        return False
    if not silent:
        token = state.push(kind, "", 0)
        token.content = found.typed
        token.meta = {"reference": found, "lines_above": state.src.count("\n", 0, state.pos)}
    state.pos += len(found.typed)
    return True


def _without_punctuation(url: str) -> str:
    """What ends a sentence, or closes a bracket around the address, is no part of it."""
    while url[-1] in ".,;:!?'*]" or (url[-1] == ")" and url.count(")") > url.count("(")):
        url = url[:-1]
    return url


def with_bare_links(text: str, style: str) -> list[Node]:
    """The spans of plain text, in which each address is a link."""
    spans: list[Node] = []
    done = 0
    for match in BARE_URL.finditer(text):
        typed = match[1] or _without_punctuation(match[2][: MAX_URL + 100])
        if url := web_address(typed):
            spans.append({"text": text[done : match.start()], "style": style})
            spans.append({"text": typed, "style": style, "url": url})
            done = match.end() if match[1] else match.start() + len(typed)
    return [span for span in (*spans, {"text": text[done:], "style": style}) if span["text"]]
