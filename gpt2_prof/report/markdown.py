"""Markdown to the report's nodes. What could be either markup or code stays as it was typed."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from gpt2_prof.report.blocks import Node

# Whatever a report can't show, such as HTML, links and images, stays the text that was typed.
SYNTAX = ["heading", "list", "fence", "code", "table", "backticks", "emphasis", "newline"]
MARKDOWN = MarkdownIt("zero").enable(SYNTAX)

CODE_SPAN = r"(?<!`)(?P<ticks>`+)(?!`)[^\n]*?[^`\n](?P=ticks)(?!`)"
FENCE = r"^[ \t]*(?P<fence>```|~~~)[^`\n]*$.*?^[ \t]*(?P=fence)"
# One that is never closed is text. So is one that opens within a line and runs past its paragraph.
COMMENT = r"^[ \t]*<!--(?:(?!<!--).)*?-->|<!--(?:(?!<!--|\n[ \t]*\n|\n#+ ).)*?-->"
CODE_OR_COMMENT = re.compile(f"{FENCE}|{CODE_SPAN}|(?P<comment>{COMMENT})", re.DOTALL | re.MULTILINE)
CELL = re.compile(rf"(?P<cell>(?:{CODE_SPAN}|\\\||[^|])*)\|")
C_TYPE = r"(?:float\d?|double|half2?|int\d?|char|void|long|bool|const|auto|\w+_t)"
NOT_SET = re.compile(r"!\[.{0,200}\]\(|<img\b|\$\$|\$[^$]{0,200}\\[a-z][^$]{0,200}\$|\\[(\[].{0,200}\\[)\]]")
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


def _spans(nodes: Sequence[SyntaxTreeNode], style: str = "", line_end: str = " ") -> list[Node]:
    spans: list[Node] = []
    texts = ["", *(node.content if node.type == "text" else "" for node in nodes), ""]
    for before, node, after in zip(texts, nodes, texts[2:], strict=False):
        if node.type in ("em", "strong") and not _is_emphasis(before, node, after):
            mark = {"text": node.markup, "style": style}
            spans += [mark, *_spans(node.children, style, line_end), mark]
        elif node.type in ("em", "strong", "inline"):
            spans += _spans(node.children, style if node.type == "inline" else node.type, line_end)
        elif text := {"softbreak": line_end, "hardbreak": "\n"}.get(node.type, node.content):
            spans.append({"text": text, "style": "code" if node.type == "code_inline" else style})
    return spans


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield value.get("text", "")
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)


class Markdown:
    """A text without its comments. `remarks` name each line that does not come out as meant."""

    def __init__(self, text: str) -> None:
        self.remarks: list[str] = []
        self._joined: list[int] = []  # for each line break within a comment, the line that it leaves
        self._typed = re.sub(r"\r\n?", "\n", text)
        self._counted = self._line = 0
        kept = CODE_OR_COMMENT.sub(self._without_comment, self._typed)
        self._lines = kept.split("\n")
        self.nodes = SyntaxTreeNode(MARKDOWN.parse(kept)).children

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

    def _indexes(self, node: SyntaxTreeNode) -> range:
        return range(*node.map) if node.map else range(0)

    def block(self, node: SyntaxTreeNode) -> Node:
        block = self._block(node)
        shown = "".join(WORD.findall("".join(_texts(block))))
        for index in self._indexes(node):
            line = re.sub(r"^(?:\s*(?:[-+*]|\d+[.)])(?!\S))*\s*(?:(?:```|~~~).*)?", "", self._lines[index])
            if any(word not in shown for word in WORD.findall(line)):
                self._remark(index, "can't be set in full; write it more plainly, such as with less nesting")
            elif block["kind"] != "code" and NOT_SET.search(re.sub(CODE_SPAN, "", line)):
                self._remark(index, "has a picture or a formula, which comes out as typed")
        return block

    def _block(self, node: SyntaxTreeNode) -> Node:
        if node.type in ("bullet_list", "ordered_list"):
            items = [[self._block(child) for child in item.children] for item in node.children]
            numbers = [int(item.info) for item in node.children if item.info]
            if len(set(numbers)) == 1:  # Markdown counts on from a number that is repeated
                numbers = list(range(numbers[0], numbers[0] + len(items)))
            return {"kind": "list", "items": items, "numbers": numbers}
        if node.type in ("fence", "code_block"):
            return {"kind": "code", "text": self._code(node)}
        if node.type == "table":
            return {"kind": "grid", "rows": self._rows(node)}
        text = node.children[0].content
        holds_code = len(re.findall(r"[;{}] *$", text, re.MULTILINE)) > 1 or re.search(
            r"\n(?: {4}|\t|#\w)", text
        )
        style = "strong" if node.type == "heading" else ""
        return {"kind": "paragraph", "spans": _spans(node.children, style, "\n" if holds_code else " ")}

    def _code(self, node: SyntaxTreeNode) -> str:
        indexes = self._indexes(node)
        if node.type == "fence" and not self._lines[indexes[-1]].strip().startswith(node.markup):
            self._remark(indexes.start, f"opens code that no {node.markup} closes")
        is_language = re.fullmatch(r"\s*[\w+#-]*\s*", node.info)
        return (node.content if is_language else f"{node.info}\n{node.content}").rstrip("\n")

    def _rows(self, table: SyntaxTreeNode) -> list[list[list[Node]]]:
        """The parser would split a row inside code, and drop the cells that have no heading."""
        header, *body = (row for part in table.children for row in part.children)
        rows = [[_spans(cell.children) for cell in header.children]]
        for row in body:
            line = self._lines[self._indexes(row).start].strip().removeprefix("|")
            cells = CELL.finditer(re.sub(r"(?<!\\)\|$", "", line) + " |")
            typed = (cell["cell"].strip().replace("\\|", "|") for cell in cells)
            rows.append([_spans(SyntaxTreeNode(MARKDOWN.parseInline(cell)).children) for cell in typed])
        width = max(map(len, rows))
        return [row + [[]] * (width - len(row)) for row in rows]
