"""Markdown to the report's nodes. What could be either markup or code stays as it was typed."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from gpt2_prof.core import InputError
from gpt2_prof.core.words import brief, sentences
from gpt2_prof.report.blocks import Node
from gpt2_prof.report.formulas import draw_formula
from gpt2_prof.report.links import Reference, reference_rule, web_address, with_bare_links
from gpt2_prof.report.pictures import Pictures


class Parser(MarkdownIt):
    """Whatever a report can't show, such as HTML, stays the text that was typed."""

    def __init__(self) -> None:
        super().__init__("zero", {"inline_definitions": True})
        self.enable(["heading", "list", "fence", "code", "table", "backticks", "emphasis", "newline"])
        self.enable("reference").inline.ruler.push("link_or_picture", reference_rule)

    def normalizeLink(self, url: str) -> str:
        """A definition's target may be a file's name."""
        return url


MARKDOWN = Parser()

CODE_SPAN = r"(?<!`)(?P<ticks>`+)(?!`)[^\n]*?[^`\n](?P=ticks)(?!`)"
FENCE = r"^[ \t]*(?P<fence>```|~~~)[^`\n]*$.*?^[ \t]*(?P=fence)"
# One that is never closed is text. So is one that opens within a line and runs past its paragraph.
COMMENT = r"^[ \t]*<!--(?:(?!<!--).)*?-->|<!--(?:(?!<!--|\n[ \t]*\n|\n#+ ).)*?-->"
CODE_OR_COMMENT = re.compile(f"{FENCE}|{CODE_SPAN}|(?P<comment>{COMMENT})", re.DOTALL | re.MULTILINE)
CELL = re.compile(rf"(?P<cell>(?:{CODE_SPAN}|\\\||[^|])*)\|")
C_TYPE = r"(?:float\d?|double|half2?|int\d?|char|void|long|bool|const|auto|\w+_t)"
# What stays as typed although it was probably meant as more, and the remark on it.
NOT_SET = {
    r"\$\$|\$[^$]{0,200}\\[a-z][^$]{0,200}\$|\\[(\[].{0,200}\\[)\]]": (
        "has a formula, which comes out as typed; put it between a line ```math and a line ```"
    ),
    r"!\[.{0,200}\][(\[\]]|<img\b": (
        "has a picture that can't be made out, which comes out as typed; write ![Caption](file.png)"
    ),
    r"(?<![\w\])!])\[[^\[\]]{1,200}\]\((?!https?://|mailto:)[^()\s]{0,200}[./#:]": (
        "has a link that comes out as typed, since only http://, https:// and mailto: can be followed"
    ),
}
NO_CAPTIONS = ("", "alt text", "image")  # what editors put there for a pasted picture
WORD = re.compile(r"[^\W_]+")


def _is_emphasis(before: str, node: SyntaxTreeNode, after: str) -> bool:
    """In `__restrict__`, `x[i]*T*C` and `f(float *a, float* b)` the marks belong to the code."""
    inside = "".join("c" if one.type == "code_inline" else one.content for one in node.walk() if one.token)
    declared = re.search(r"(\w+) $", before[-100:])
    if node.type == "strong":  # as in `-> **3**x`, but not `a**2 + b**2`
        touches_code = re.search(r"[\w)\]*]$", before[-1:]) or re.match(r"[(\[*]", after)
    else:
        opens_in_code = re.search(r"[^\s(\[\"'“‘—–]$|\w[(\[]$|[=+<>] $", before[-2:])
        touches_code = opens_in_code or re.match(r"[A-Za-z0-9_(\[*]", after)
    in_code = (
        touches_code
        or re.search(r"^[),;./]|[_/]$", inside)
        or re.search(rf"[,=;].*\b{C_TYPE}$|[(\[]$", inside)
        or (declared and re.search(rf"[,;=].*\b{declared[1]}$", inside))
        or (declared and re.fullmatch(C_TYPE, declared[1]) and re.search(r"[,;=()]", inside))
        or (node.type == "em" and re.match(r"\w+ [+-]?= ", inside))
    )
    return node.markup.startswith("*") and not in_code


def _is_blank(spans: Sequence[Node]) -> bool:
    return not any(span["text"].strip() or "cites" in span for span in spans)


def _around_pictures(spans: Sequence[Node]) -> list[Node]:
    """A paragraph is split at a line of nothing but pictures. Any other picture is cited, and follows it."""
    lines: list[list[Node]] = [[]]
    for span in spans:
        lines[-1].append(span)
        lines += [[]] if span.pop("ends_line", False) else []

    def has_words(line: Sequence[Node]) -> bool:
        return any(span["text"].strip() for span in line) or _is_blank(line)

    nodes: list[Node] = []
    for is_text, same in groupby(lines, has_words):
        joined = [span for line in same for span in line]
        nodes += [{"kind": "paragraph", "spans": joined}] * is_text + _taken_pictures(joined)
    return nodes


def _taken_pictures(spans: Sequence[Node]) -> list[Node]:
    """Each leaves its citation behind. A caption may cite a picture too."""
    taken = [span.pop("picture") for span in spans if "picture" in span]
    return [one for picture in taken for one in (picture, *_taken_pictures(picture["caption"]))]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield value.get("typed") or value.get("text", "")
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)


class Markdown:
    """A text without its comments. `remarks` name each line that does not come out as meant."""

    def __init__(self, text: str, pictures: Pictures | None = None) -> None:
        self.remarks: list[str] = []
        self._pictures, self._pictures_set = pictures, 0
        self._env: dict[str, Any] = {}  # the parser keeps the definitions of links here
        self._joined: list[int] = []  # for each line break within a comment, the line that it leaves
        self._typed = re.sub(r"\r\n?", "\n", text)
        self._counted = self._line = 0
        kept = CODE_OR_COMMENT.sub(self._without_comment, self._typed)
        self._lines = kept.split("\n")
        self.nodes = SyntaxTreeNode(MARKDOWN.parse(kept, self._env)).children
        # A heading may become a section's title, which is plain text.
        within = (one for node in self.nodes if node.type != "heading" for one in node.walk())
        self._used = {one.meta["reference"].label for one in within if one.type in ("link", "picture")}

    def _without_comment(self, match: re.Match[str]) -> str:
        if not match["comment"]:
            return match[0]
        self._line += self._typed.count("\n", self._counted, match.start())
        self._counted, index = match.start(), self._line - len(self._joined)
        if re.search(r"\n#+ ", match[0]):
            self._remark(index, "starts a comment that holds a heading, and all of it is left out")
        self._joined += [index] * match[0].count("\n")
        return match[0].partition("<!--")[0]

    def _number(self, index: int) -> int:
        return 1 + index + sum(joined < index for joined in self._joined)

    def _remark(self, index: int, text: str) -> None:
        self.remarks.append(f"line {self._number(index)} of the notes {text}")

    def line_of(self, node: SyntaxTreeNode) -> int:
        return self._number(self._indexes(node).start)

    def remark_on_title(self, heading: SyntaxTreeNode) -> None:
        """For a heading that becomes a title, which is plain text."""
        if any(one.type in ("link", "picture") for one in heading.walk()):
            told = "has a link or a picture in a title, which comes out as typed; move it below the heading"
            self._remark(self._indexes(heading).start, told)

    def _indexes(self, node: SyntaxTreeNode) -> range:
        return range(*node.map) if node.map else range(0)

    def blocks(self, node: SyntaxTreeNode) -> list[Node]:
        """With the pictures in it. A link's definition gives none, if something uses it."""
        blocks = self._blocks(node)
        shown = "".join(WORD.findall("".join(_texts(blocks))))
        unseen = (one for one in node.walk() if one.type == "definition" or self._is_formula(one))
        for index in sorted({*self._indexes(node)} - {n for one in unseen for n in self._indexes(one)}):
            line = re.sub(r"^(?:\s*(?:[-+*]|\d+[.)])(?!\S))*\s*(?:(?:```|~~~).*)?", "", self._lines[index])
            if any(word not in shown for word in WORD.findall(line)):
                self._remark(index, "can't be set in full; write it more plainly, such as with less nesting")
        for inline in (one for one in node.walk() if one.type == "inline"):
            self._remark_on_typed(inline)
        return blocks

    def _remark_on_typed(self, inline: SyntaxTreeNode) -> None:
        plain = "".join(
            one.content
            if one.type == "text"
            else "\n" * (one.type.endswith("break") + one.content.count("\n"))
            for one in inline.walk(include_self=False)
        )
        for index, line in enumerate(plain.split("\n"), self._indexes(inline).start):
            for pattern, remark in NOT_SET.items():
                if re.search(pattern, line):
                    self._remark(index, remark)

    def _is_formula(self, node: SyntaxTreeNode) -> bool:
        return node.type == "fence" and node.info.strip().lower() == "math"

    def _blocks(self, node: SyntaxTreeNode) -> list[Node]:
        if node.type in ("bullet_list", "ordered_list"):
            items = [[one for part in item.children for one in self._blocks(part)] for item in node.children]
            numbers = [int(item.info) for item in node.children if item.info]
            if len(set(numbers)) == 1:  # Markdown counts on from a number that is repeated
                numbers = list(range(numbers[0], numbers[0] + len(items)))
            return [{"kind": "list", "items": items, "numbers": numbers}]
        if self._is_formula(node):
            return [self._formula(node)]
        if node.type in ("fence", "code_block"):
            return [{"kind": "code", "text": self._code(node)}]
        if node.type == "definition":
            return self._definition(node)
        if node.type == "table":
            rows = self._rows(node)
            pictures = _taken_pictures([span for row in rows for cell in row for span in cell])
            return [{"kind": "grid", "rows": rows}, *pictures]
        text = node.children[0].content
        holds_code = len(re.findall(r"[;{}] *$", text, re.MULTILINE)) > 1 or re.search(
            r"\n(?: {4}|\t|#\w)", text
        )
        style, line_end = "strong" if node.type == "heading" else "", "\n" if holds_code else " "
        return _around_pictures(self._spans(node.children, self._indexes(node).start, style, line_end))

    def _spans(
        self, nodes: Sequence[SyntaxTreeNode], index: int, style: str = "", line_end: str = " "
    ) -> list[Node]:
        """`index` is that of their first line."""
        spans: list[Node] = []
        texts = ["", *(node.content if node.type == "text" else "" for node in nodes), ""]
        for before, node, after in zip(texts, nodes, texts[2:], strict=False):
            if node.type in ("em", "strong") and not _is_emphasis(before, node, after):
                mark = {"text": node.markup, "style": style}
                spans += [mark, *self._spans(node.children, index, style, line_end), mark]
            elif node.type in ("em", "strong", "inline"):
                inner = style if node.type == "inline" else node.type
                spans += self._spans(node.children, index, inner, line_end)
            elif node.type in ("link", "picture"):
                read = self._link if node.type == "link" else self._picture
                spans += read(node.meta["reference"], index + node.meta["lines_above"], style)
            elif node.type in ("softbreak", "hardbreak"):
                text = line_end if node.type == "softbreak" else "\n"
                spans.append({"text": text, "style": style, "ends_line": True})
            elif node.type == "code_inline":
                spans.append({"text": node.content, "style": "code"})
            else:
                spans += with_bare_links(node.content, style)
        return spans

    def _inline(self, text: str, index: int, style: str = "", in_link: bool = False) -> list[Node]:
        tokens = MARKDOWN.parseInline(text, self._env | {"in_link": in_link})
        return self._spans(SyntaxTreeNode(tokens).children, index, style)

    def _link(self, link: Reference, index: int, style: str) -> list[Node]:
        spans = self._inline(link.text, index, style, in_link=True)
        url, words = web_address(link.target), "".join(span["text"] for span in spans).strip()
        if not words:  # as around a picture
            spans.append({"text": " " * bool(spans) + link.target, "style": style})
        elif words != link.target.removeprefix("mailto:"):
            spans[-1] = spans[-1] | {"footnote": link.target}
        title = [{"text": f" ({link.title})", "style": style}] if link.title else []
        return [*(span | {"url": url, "typed": link.typed} for span in spans), *title]

    def _picture(self, named: Reference, index: int, style: str) -> list[Node]:
        """A citation, which holds the picture until the block around it takes that out."""
        subject = f"has the picture `{brief(named.target, 80)}`, which"
        try:
            if not self._pictures:
                raise InputError("has no folder to be read from")
            picture = self._pictures.load(named.target, named.width)
        except InputError as error:
            self._remark(index, f"comes out as typed: the picture `{brief(named.target, 80)}` {error}")
            defined = f" ({sentences(named.target, named.title)})" if named.label else ""
            return [{"text": named.typed + defined, "style": style}]
        alt = " ".join(named.text.split())
        captions = [text for text in dict.fromkeys([alt, named.title]) if text.lower() not in NO_CAPTIONS]
        if not captions:
            self._remark(index, f"{subject} lacks a caption; write ![Caption](file)")
        if picture.is_cramped:
            self._remark(index, f"{subject} is so tall that it comes out small; cut it into parts")
        self._pictures_set += 1
        name = f"picture {self._pictures_set}"
        caption = self._inline(" – ".join(captions) or alt, index)
        node = {"kind": "picture", "name": name, "caption": caption, "typed": named.typed, **vars(picture)}
        return [{"text": "", "style": style, "cites": name, "picture": node}]

    def _formula(self, node: SyntaxTreeNode) -> Node:
        latex = self._code(node)
        try:
            return {"kind": "formula", "text": latex, "rows": draw_formula(latex)}
        except InputError as error:
            self._remark(self._indexes(node).start, f"comes out as typed: the formula {error}")
            return {"kind": "code", "text": latex}

    def _definition(self, node: SyntaxTreeNode) -> list[Node]:
        """`[1]: target` is text like any other, unless a link or a picture takes its target from there."""
        label, indexes = node.meta["id"], self._indexes(node)
        if label in self._used and self._env["references"][label]["map"][0] == indexes.start:
            return []
        typed = " ".join(self._lines[index].strip() for index in indexes)
        return [{"kind": "paragraph", "spans": with_bare_links(typed[typed.index("[") :], "")}]

    def _code(self, node: SyntaxTreeNode) -> str:
        indexes = self._indexes(node)
        if node.type == "fence" and not self._lines[indexes[-1]].strip().startswith(node.markup):
            self._remark(indexes.start, f"opens code that no {node.markup} closes")
        is_language = re.fullmatch(r"\s*[\w+#-]*\s*", node.info)
        return (node.content if is_language else f"{node.info}\n{node.content}").rstrip("\n")

    def _rows(self, table: SyntaxTreeNode) -> list[list[list[Node]]]:
        """The parser would split a row inside code, and drop the cells that have no heading."""
        header, *body = (row for part in table.children for row in part.children)
        rows = [[self._spans(cell.children, self._indexes(table).start) for cell in header.children]]
        for row in body:
            line = self._lines[self._indexes(row).start].strip().removeprefix("|")
            cells = CELL.finditer(re.sub(r"(?<!\\)\|$", "", line) + " |")
            typed = (cell["cell"].strip().replace("\\|", "|") for cell in cells)
            rows.append([self._inline(cell, self._indexes(row).start) for cell in typed])
        width = max(map(len, rows))
        return [row + [[]] * (width - len(row)) for row in rows]
