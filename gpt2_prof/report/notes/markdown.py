"""Markdown to the report's nodes. What could be either markup or code stays as it was typed."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markdown_it.tree import SyntaxTreeNode

from gpt2_prof.core import InputError
from gpt2_prof.core.files import decode, read_limited
from gpt2_prof.core.words import brief, counted, sentences
from gpt2_prof.report.blocks import Node
from gpt2_prof.report.notes.markdown_rules import MAX_PARTS, Parser, too_many_parts, web_address
from gpt2_prof.report.notes.pictures import Pictures
from gpt2_prof.report.notes.team_notes import Passage, ShownChart
from gpt2_prof.report.render.nodes import place_in
from gpt2_prof.report.wrapping import break_offsets, divided

if TYPE_CHECKING:
    from gpt2_prof.report.notes.formulas import Formulas

MAX_DIFFERENT_CHARACTERS = 6000  # each is tried in the fonts; a Chinese novel has about 4,000
MAX_REMARKS = 50
PIXELS_PER_PART = 6000
CHARACTERS_PER_PART = 200  # a link's definition may be used many times, so the file's size is no bound

CODE_SPAN = r"(?<!`)(?P<ticks>`+)(?!`)[^\n]{0,1000}?[^`\n](?P=ticks)(?!`)"
FENCE = r"^[ \t>]*(?:(?:[-+*]|\d+[.)]) +)?(?P<fence>```|~~~)[^`\n]*$.*?^[ \t>]*(?P=fence)"
# One that is never closed is text. So is one that opens within a line and runs past its paragraph.
COMMENT = r"^[ \t]*<!--(?:(?!<!--).)*?-->|<!--(?:(?!<!--|\n[ \t]*\n|\n#+ ).)*?-->"
# Text pasted from a word processor or a web page has no-break and invisible spaces.
ODD_SPACE = r"[\xa0\u2000-\u200b\u202f\u3000\ufeff]"
HEADING = rf"^(?: |{ODD_SPACE}){{0,3}}(?P<hashes>#{{1,6}}+)(?P<space>{ODD_SPACE}*)(?=(?P<title>[^\n]*))"
BEFORE_PARSING = re.compile(f"{FENCE}|{CODE_SPAN}|(?P<comment>{COMMENT})|{HEADING}", re.DOTALL | re.MULTILINE)
UNSPACED_HEADING = re.compile(r"#{2,6}[^\W\d]|#[A-Z]|#(?:req|op)_?\d")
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


def read_markdown(path: Path, most_bytes: int, source: str) -> str:
    data = read_limited(path, most_bytes, f"is over {most_bytes // 1000} kB; shorten the {source}")
    try:
        text = decode(data, "strict")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from error
    if len(set(text)) > MAX_DIFFERENT_CHARACTERS:
        raise InputError(
            f"{path} has over {MAX_DIFFERENT_CHARACTERS:,} different characters; shorten the {source}"
        )
    return text


def first_remarks(remarks: Iterable[str], source: str) -> list[str]:
    """Return the first MAX_REMARKS, and then a count of the others."""
    kept = list(remarks)
    if (more := len(kept) - MAX_REMARKS) > 0:
        kept[MAX_REMARKS:] = [f"{counted(more, 'more warning')} on the {source}; mend these to see them"]
    return kept


def _is_emphasis(before: str, node: SyntaxTreeNode, after: str) -> bool:
    """Return whether the marks mean emphasis. In `x[i]*T*C` or `f(float *a, float* b)` they are code."""
    inside = "".join(
        "c" if child.type == "code_inline" else child.content for child in node.walk() if child.token
    )
    inside = inside if len(inside) < 400 else f"{inside[:200]} {inside[-200:]}"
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
    """Split a paragraph at each line of nothing but pictures. Any other picture is cited, and follows it."""
    lines: list[list[Node]] = [[]]
    for span in spans:
        lines[-1].append(span)
        lines += [[]] if span.pop("ends_line", False) else []

    def has_words(line: Sequence[Node]) -> bool:
        return any(span["text"].strip() for span in line) or _is_blank(line)

    nodes: list[Node] = []
    for is_text, same in groupby(lines, has_words):
        joined = [span for line in same for span in line]
        nodes += [{"kind": "paragraph", "spans": joined}] if is_text else []
        nodes += taken_pictures(joined)
    return nodes


def taken_pictures(spans: Sequence[Node]) -> list[Node]:
    """Take the pictures out of the spans and their own captions, leaving a citation for each."""
    taken = [span.pop("picture") for span in spans if "picture" in span]
    return [node for picture in taken for node in (picture, *taken_pictures(picture["caption"]))]


def _words_of(inline: SyntaxTreeNode) -> str:
    leaves = (child for child in inline.walk() if not child.children)
    return "".join("\n" if leaf.type.endswith("break") else leaf.content for leaf in leaves if leaf.token)


def _with_line_breaks(text: str) -> bool:
    """Whether a paragraph looks like code, or like a list that is nested too deep to be one."""
    return len(re.findall(r"[;{}] *$", text, re.MULTILINE)) > 1 or bool(re.search(r"\n(?: {4}|\t|#\w)", text))


class Markdown:
    """A text without its comments. `remarks` name each line that does not come out as meant.

    `titles`, in lower case, make a heading even without a space after the #.
    """

    parser = Parser()
    source = "notes"
    not_set = NOT_SET

    def __init__(self, text: str, titles: Collection[str], pictures: Pictures | None = None) -> None:
        self.remarks: list[str] = []
        self.charts: list[ShownChart] = []
        self._pictures, self._pictures_set = pictures, 0
        # The parser keeps the definitions of links here too.
        self._env: dict[str, Any] = {"titles": titles, "source": self.source}
        self._joined: list[int] = []  # for each line break within a comment, the line that it leaves
        self._typed = re.sub(r"\r\n?", "\n", text)
        self._counted = self._line = self._parts = 0
        kept = BEFORE_PARSING.sub(self._prepared, self._typed)
        self._lines = kept.split("\n")
        self.nodes = SyntaxTreeNode(self.parser.parse(kept, self._env)).children
        for index in sorted(self._env.get("too_deep", ())):
            self._remark(index, "is nested too deep, and comes out as typed; indent it less")
        # A heading may become a section's title, which is plain text.
        within = (child for node in self.nodes if node.type != "heading" for child in node.walk())
        self._used = {child.meta.get("label") for child in within if child.type in ("link", "image")}

    @cached_property
    def _formulas(self) -> "Formulas":
        from gpt2_prof.report.notes.formulas import Formulas  # matplotlib is slow to import

        return Formulas()

    def _prepared(self, match: re.Match[str]) -> str:
        if match["hashes"]:
            indent = re.sub(ODD_SPACE, "", match[0].partition("#")[0])
            is_title = match["title"].lower().rstrip() in self._env["titles"]
            return indent + match["hashes"] + (" " if match["space"] or is_title else "")
        return self._without_comment(match) if match["comment"] else match[0]

    def _without_comment(self, match: re.Match[str]) -> str:
        self._line += self._typed.count("\n", self._counted, match.start())
        self._counted, index = match.start(), self._line - len(self._joined)
        if re.search(r"\n#+ ", match[0]):
            self._remark(index, "starts a comment that holds a heading, and all of it is left out")
        self._joined += [index] * match[0].count("\n")
        return match[0].partition("<!--")[0]

    def _number(self, index: int) -> int:
        return 1 + index + bisect_left(self._joined, index)

    def _count(self, parts: int, text: str = "") -> None:
        """Count parts towards MAX_PARTS, which bounds typst's time and memory. A break in a word is one."""
        self._parts += parts + len(text) // CHARACTERS_PER_PART + len(list(break_offsets(text)))
        if self._parts > MAX_PARTS:
            raise too_many_parts(self.source)

    def _span(self, text: str, style: str) -> Node:
        self._count(1, text)
        place = place_in(text) if style == "code" else None
        return {"text": text, "style": style, **({"place": place} if place else {})}

    def _remark(self, index: int, text: str) -> None:
        self.remarks.append(f"line {self._number(index)} of the {self.source} {text}")

    def line_of(self, node: SyntaxTreeNode) -> int:
        return self._number(self._indexes(node).start)

    def passages(self) -> list[Passage]:
        """Return the words of each paragraph, heading, caption and table row."""
        found, headings = [], dict[str, str]()
        for node in (child for block in self.nodes for child in block.walk()):
            if node.type in ("paragraph", "heading", "tr"):
                text = " | ".join(_words_of(inline) for inline in node.walk() if inline.type == "inline")
                if node.type == "heading":
                    headings = {tag: title for tag, title in headings.items() if tag < node.tag}
                    headings[node.tag] = f"{text} {node.meta.get('variant', '')}"
                found.append(
                    Passage(text, list(map(self._number, self._indexes(node))), [*headings.values()])
                )
        return found

    def remark_on_title(self, heading: SyntaxTreeNode) -> None:
        """Warn of a link or a picture in a heading that becomes a title, which is plain text."""
        if any(child.type == "image" or "typed" in child.meta for child in heading.walk()):
            self._remark(
                self._indexes(heading).start,
                "has a link or a picture in a title, which comes out as typed; move it below the heading",
            )

    def _indexes(self, node: SyntaxTreeNode) -> range:
        return range(*node.map) if node.map else range(0)

    def blocks(self, node: SyntaxTreeNode) -> list[Node]:
        """Return the nodes of one Markdown block and its pictures. A link's definition in use gives none."""
        blocks = self._blocks(node)
        for index in self._indexes(node) if node.type != "fence" else ():
            if UNSPACED_HEADING.match(self._lines[index]):
                self._remark(index, "is no heading, and stays text; put a space after its #")
        for inline in (child for child in node.walk() if child.type == "inline"):
            self._remark_on_typed(inline)
        return blocks

    def _remark_on_typed(self, inline: SyntaxTreeNode) -> None:
        def text_or_line_breaks(child: SyntaxTreeNode) -> str:
            if child.type == "text":
                return child.content
            return "\n" if child.type.endswith("break") else "\n" * child.content.count("\n")

        plain = "".join(map(text_or_line_breaks, inline.walk(include_self=False)))
        for index, line in enumerate(plain.split("\n"), self._indexes(inline).start):
            for pattern, remark in self.not_set.items():
                if re.search(pattern, line):
                    self._remark(index, remark)

    def _blocks(self, node: SyntaxTreeNode) -> list[Node]:
        self._count(1)
        if node.type == "blockquote":
            quoted = [block for child in node.children for block in self._blocks(child)]
            return [{"kind": "quote", "items": [quoted]}]
        if node.type in ("bullet_list", "ordered_list"):
            self._count(len(node.children))
            items = [
                [block for part in item.children for block in self._blocks(part)] for item in node.children
            ]
            numbers = [int(item.info) for item in node.children if item.info]
            if len(set(numbers)) == 1:  # Markdown counts on from a number that is repeated
                numbers = list(range(numbers[0], numbers[0] + len(items)))
            return [{"kind": "list", "items": items, "numbers": numbers}]
        if node.type == "fence" and node.info.strip().lower() == "math":
            return [self._formula(node)]
        if node.type in ("fence", "code_block"):
            return [{"kind": "code", "text": self._code(node)}]
        if node.type == "definition":
            return self._definition(node)
        if node.type == "table":
            rows = self._rows(node)
            pictures = taken_pictures([span for row in rows for cell in row for span in cell])
            tables = divided(rows)
            self._count((len(tables) - 1) * 2 * len(rows))
            return [*({"kind": "grid", "rows": table} for table in tables), *pictures]
        style = "strong" if node.type == "heading" else ""
        line_end = "\n" if _with_line_breaks(node.children[0].content) else " "
        return _around_pictures(self._spans(node.children, self._indexes(node).start, style, line_end))

    def _is_emphasis(self, before: str, node: SyntaxTreeNode, after: str) -> bool:
        return _is_emphasis(before, node, after)

    def _spans(
        self, nodes: Sequence[SyntaxTreeNode], index: int, style: str = "", line_end: str = " "
    ) -> list[Node]:
        """Return the spans of inline nodes that start on the line with this index."""
        spans: list[Node] = []
        texts = ["", *(node.content if node.type == "text" else "" for node in nodes), ""]
        for before, node, after in zip(texts, nodes, texts[2:], strict=False):
            if node.type in ("em", "strong") and not self._is_emphasis(before, node, after):
                opening, closing = self._span(node.markup, style), self._span(node.markup, style)
                spans += [opening, *self._spans(node.children, index, style, line_end), closing]
            elif node.type in ("em", "strong", "inline"):
                inner = style if node.type == "inline" else node.type
                spans += self._spans(node.children, index, inner, line_end)
            elif node.type == "link":
                spans += self._link(node, self._spans(node.children, index, style, line_end), style)
            elif node.type == "image":
                spans += self._picture(node, index + node.meta["lines_above"], style)
            elif node.type in ("softbreak", "hardbreak"):
                text = line_end if node.type == "softbreak" else "\n"
                spans.append(self._span(text, style) | {"ends_line": True})
            else:
                spans += self._leaf(node, index, style)
        return spans

    def _leaf(self, node: SyntaxTreeNode, index: int, style: str) -> list[Node]:
        return (
            [self._span(node.content, "code" if node.type == "code_inline" else style)]
            if node.content
            else []
        )

    def _inline(self, text: str, index: int, with_definitions: bool = True) -> list[Node]:
        tokens = self.parser.parseInline(text, self._env if with_definitions else {})
        return self._spans(SyntaxTreeNode(tokens).children, index)

    def _link(self, link: SyntaxTreeNode, spans: list[Node], style: str) -> list[Node]:
        target, title = str(link.attrs["href"]), link.attrs.get("title")
        if not (url := web_address(target)):  # a bare address that is too long
            return spans
        if re.fullmatch(r"\[\d+\]", typed := link.meta.get("typed", "")):  # a citation keeps its brackets
            spans = [self._span(typed, style)]
        words = "".join(span["text"] for span in spans).strip()
        if not words:  # as around a picture
            spans.append(self._span(f" {target}" if spans else target, style))
        elif words not in (target, target.removeprefix("mailto:")):
            spans[-1] = spans[-1] | {"address": target}
        self._count(len(spans) * (1 + len(url) // CHARACTERS_PER_PART), target)
        after = [self._span(f" ({title})", style)] if title else []
        return [*(span | {"url": url} for span in spans), *after]

    def _picture(self, named: SyntaxTreeNode, index: int, style: str) -> list[Node]:
        """Return a citation, which holds the picture until the block around it takes that out."""
        target, title, width = (str(named.attrs.get(name, "")) for name in ("src", "title", "width"))
        subject = f"has the picture `{brief(target, 80)}`, which"
        try:
            if not self._pictures:
                raise InputError("has no folder to be read from")
            picture = self._pictures.load(target, width)
        except InputError as error:
            self._remark(index, f"comes out as typed: the picture `{brief(target, 80)}` {error}")
            defined = f" ({sentences(target, title)})" if "label" in named.meta else ""
            return [self._span(named.meta["typed"] + defined, style)]
        alt = " ".join(named.content.split())
        captions = [text for text in dict.fromkeys([alt, title]) if text.lower() not in NO_CAPTIONS]
        if not captions:
            self._remark(index, f"{subject} lacks a caption; write ![Caption](file)")
        if picture.run:
            self.charts.append(ShownChart(self._number(index), target, picture.run))
        if picture.is_cramped:
            self._remark(index, f"{subject} is so tall that it comes out small; cut it into parts")
        self._count(picture.pixels // PIXELS_PER_PART)
        self._pictures_set += 1
        name = f"picture {self._pictures_set}"
        caption = self._inline(" – ".join(captions) or alt, index)
        node = {"kind": "picture", "name": name, "caption": caption, **vars(picture)}
        return [{"text": "", "style": style, "cites": name, "picture": node}]

    def _formula(self, node: SyntaxTreeNode) -> Node:
        latex = self._code(node)
        try:
            return {"kind": "formula", "text": latex, "rows": self._formulas.draw(latex)}
        except InputError as error:
            self._remark(self._indexes(node).start, f"comes out as typed: the formula {error}")
            return {"kind": "code", "text": latex}

    def _definition(self, node: SyntaxTreeNode) -> list[Node]:
        """`[1]: target` is text like any other, unless a link or a picture takes its target from there."""
        label, indexes = node.meta["id"], self._indexes(node)
        if label in self._used and self._env["references"][label]["map"][0] == indexes.start:
            return []
        typed = " ".join(self._lines[index].strip() for index in indexes)
        return _around_pictures(
            self._inline(typed[typed.index("[") :], indexes.start, with_definitions=False)
        )

    def _code(self, node: SyntaxTreeNode) -> str:
        indexes = self._indexes(node)
        if node.type == "fence" and not self._lines[indexes[-1]].lstrip(" \t>").startswith(node.markup):
            self._remark(indexes.start, f"opens code that no {node.markup} closes")
        is_language = re.fullmatch(r"[\w+#-]{0,20}", node.info.strip())
        self._count(node.content.count("\n"), node.info + node.content)
        return (node.content if is_language else f"{node.info}\n{node.content}").rstrip("\n")

    def _rows(self, table: SyntaxTreeNode) -> list[list[list[Node]]]:
        """Return a table's cells. The parser would split a row inside code, and drop surplus cells."""
        header, *body = (row for part in table.children for row in part.children)
        rows = [[self._spans(cell.children, self._indexes(table).start) for cell in header.children]]
        margin = " \t>" if ">" in self._lines[self._indexes(table).start + 1] else " \t"  # within a quote
        for row in body:
            line = self._lines[self._indexes(row).start].lstrip(margin).strip().removeprefix("|")
            cells = CELL.finditer(re.sub(r"(?<!\\)\|$", "", line) + " |")
            typed = (cell["cell"].strip().replace("\\|", "|") for cell in cells)
            rows.append([self._inline(cell, self._indexes(row).start) for cell in typed])
        width = max(map(len, rows))
        self._count(width * len(rows))
        return [row + [[]] * (width - len(row)) for row in rows]
