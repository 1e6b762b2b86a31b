"""An edited draft to the PDF's nodes. Its references are filled in later, by numbering.py."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from markdown_it.tree import SyntaxTreeNode

from gpt2_prof.core import InputError
from gpt2_prof.report.blocks import Drawing, Node
from gpt2_prof.report.draft.facts import IN_LISTING, SOURCE, UNDER_SPANNER, DraftFacts, digest
from gpt2_prof.report.draft.syntax import DraftParser
from gpt2_prof.report.notes.markdown import NOT_SET, Markdown, taken_pictures
from gpt2_prof.report.notes.pictures import MAX_FILE_BYTES, Pictures, run_of
from gpt2_prof.report.notes.team_notes import ShownChart
from gpt2_prof.report.render.printed import plain, span
from gpt2_prof.report.wrapping import Row, divided

# What pandoc or GitHub would set, and a draft does not.
NOT_IN_DRAFTS = {
    r"\$(?=[^\s\d$])[^$\\]{0,200}(?<!\s)\$(?!\$)": (
        "has a formula within its text, which comes out as typed; put it between two lines of $$"
    ),
    r"\[\^\w+\]": "has a footnote, which comes out as typed; put its text in brackets",
    r"</(?:[biup]|em|strong|su[bp]|div|span|center|table)>|&(?:nbsp|times|amp|[lg]t);|<!--": (
        "has HTML or an unclosed comment, which comes out as typed; write the text itself"
    ),
    r"@(?:fig|tbl|sec):|\\ref\{": "has a reference that comes out as typed; write [Figure](#fig:its-name)",
    r"\{ *#\w+:": "has an identifier that comes out as typed; it belongs after a heading, picture or caption",
    r"^:::": "comes out as typed; write `::: team` and `:::`, each on a line of its own",
    r"^(?:={3,}|-{3,}|\\newpage|\\pagebreak)$": (
        "comes out as typed, as a draft has no rules or page breaks; delete it, and start a heading with #"
    ),
    r"^<{7} ": "starts a conflict that git has marked, and both versions come out; keep one of them",
}


def _listing(code: str) -> Node:
    lines = []
    for line in code.split("\n"):
        label, text, *remarks = line.split(IN_LISTING) if IN_LISTING in line else ("", f" {line}")
        remarks = [remark.strip() for remark in remarks]
        lines.append({"label": label.strip(), "code": text.removeprefix(" ").rstrip(), "remarks": remarks})
    return {"kind": "listing", "lines": lines}


def _under_spanner(cell: Sequence[Node]) -> tuple[str, Sequence[Node]]:
    title, mark, rest = (cell[0]["text"] if cell else "").partition(UNDER_SPANNER.rstrip())
    return (title, [cell[0] | {"text": rest.lstrip()}, *cell[1:]]) if mark else ("", cell)


def _with_bold_space(node: Node) -> Node:
    """Set the space after a lead in bold too, as generated text has it."""
    match node.get("spans"):
        case [{"style": "strong"} as lead, {"style": ""} as text, *rest] if text["text"].startswith(" "):
            lead, text = lead | {"text": lead["text"] + " "}, text | {"text": text["text"][1:]}
            return node | {"spans": [lead, text, *rest]}
    return node


class DraftReader(Markdown):
    """Reads a draft's text. A node that can be referred to has its identifier as `name`, and its `line`."""

    parser = DraftParser()
    source = SOURCE
    not_set = NOT_SET | NOT_IN_DRAFTS

    def __init__(self, text: str, facts: DraftFacts, folder: Path, pictures: Pictures) -> None:
        super().__init__(text, (), pictures)
        self._facts, self._folder, self._names = facts, folder, set[str]()
        self.figures_edited = False
        for node in self.nodes:
            node.meta["variant"] = facts.headings.get(node.meta.get("attributes", {}).get("id"), "")

    def _name(self, wanted: object, index: int) -> str:
        if wanted in self._names:
            self._remark(index, f"uses #{wanted} again, so references lead to the first; rename one")
        name = str(wanted) if wanted and wanted not in self._names else f"unnamed {len(self._names)}"
        self._names.add(name)
        return name

    def _is_emphasis(self, before: str, node: SyntaxTreeNode, after: str) -> bool:
        stands_alone = not before[-1:].strip() and not after[:1].isalnum()
        return (stands_alone and node.markup in ("**", "_")) or super()._is_emphasis(before, node, after)

    def _leaf(self, node: SyntaxTreeNode, index: int, style: str) -> list[Node]:
        if node.type != "reference":
            return super()._leaf(node, index, style)
        line = self._number(index + node.meta["lines_above"])
        words = self._inline(node.content, index)
        style = words[0]["style"] if len(words) == 1 and words[0]["style"] else style
        return [self._span(plain(words) or " ", style) | {"refers": node.meta["target"], "line": line}]

    def _unchanged_chart(self, target: str) -> bytes | None:
        """Return a chart that is as `--draft` wrote it, and so needs none of the checks of a picture."""
        path = self._folder / target
        known = self._facts.file_hashes.get(path.name)
        if not (known and path.is_file() and path.stat().st_size <= MAX_FILE_BYTES):
            return None
        data = path.read_bytes()
        self.figures_edited |= digest(data) != known
        return data if digest(data) == known and path.suffix == ".svg" else None

    def _picture(self, named: SyntaxTreeNode, index: int, style: str) -> list[Node]:
        target, wanted = str(named.attrs["src"]), named.attrs.get("id")
        drafted = self._facts.exhibits.get(str(wanted))
        if (data := self._unchanged_chart(target)) and drafted and "width" not in named.attrs:
            self.charts += [ShownChart(self._number(index), target, run)] if (run := run_of(data)) else []
            caption = self._inline(named.content, index)
            node = {"kind": "picture", "caption": caption, "printed": Drawing(data, "svg", drafted.width_pt)}
        elif node := (spans := super()._picture(named, index, style))[0].get("picture", {}):
            del node["on_screen"]
        elif drafted:
            raise InputError(self.remarks[-1].replace(" comes out as typed:", " can't be set:"))
        else:
            return spans
        name = self._name(wanted, index)
        node |= {"name": name, "narrow": "narrow" in named.attrs, "floats": not drafted or drafted.floats}
        return [{"text": "", "style": style, "cites": name, "picture": node}]

    def _heading(self, node: SyntaxTreeNode) -> list[Node]:
        attributes, index = node.meta.get("attributes", {}), self._indexes(node).start
        spans = self._spans(node.children, index)
        pictures = taken_pictures(spans)
        # As pandoc names a heading that has no identifier.
        implicit = re.sub(r"[^\w.\s-]", "", plain(spans).lower()).strip().replace(" ", "-")
        name = attributes.get("id") or (implicit not in self._names and implicit)
        if "unnumbered" not in attributes and re.match(r"\d+\.\d* ", plain(spans)):
            self._remark(index, "has a number in its heading, which is numbered anyway; delete it")
        heading = {
            "kind": "heading",
            "name": self._name(name, index),
            "spans": spans,
            "level": int(node.tag[1]),
            "numbered": "unnumbered" not in attributes,
            "colour": self._facts.colours.get(node.meta["variant"]),
        }
        return [heading, *pictures]

    def _cells(self, row: Row) -> list[Node]:
        return [{"spans": list(cell), "colour": self._facts.colours.get(plain(cell))} for cell in row]

    def _table(self, table: SyntaxTreeNode, title: SyntaxTreeNode) -> list[Node]:
        attributes, index = title.meta.get("attributes", {}), self._indexes(title).start
        drafted = self._facts.exhibits.get(attributes.get("id"))
        caption, cells = self._spans(title.children, index), self._rows(table)
        pictures = taken_pictures([*caption, *(item for row in cells for cell in row for item in cell)])
        (header, *body), *too_wide = [list[Row](cells)] if drafted else divided(cells)
        spanners, titles = zip(*map(_under_spanner, header), strict=True)
        sides = [str(cell.attrs.get("style", "")) for cell in table.children[0].children[0].children]
        sides += [""] * len(header)
        rows, lines, rule_above = list[list[Node]](), list[int](), list[int]()
        for line, row in enumerate(body, self._indexes(table).start + 2):
            if any(row):
                rows.append(self._cells(row))
                lines.append(self._number(line))
            else:
                rule_above.append(len(rows))
        node = {
            "kind": "table",
            "name": self._name(attributes.get("id"), index),
            "caption": caption,
            "header": self._cells(titles),
            "rows": rows,
            "row_lines": lines,
            "align": ["r" if side.endswith("right") else "l" for side in sides[: len(header)]],
            "spanners": [(text, len([*same])) for text, same in groupby(spanners) if any(spanners)],
            "rule_above": rule_above,
            "narrow": "narrow" in attributes,
            "dense": bool(drafted and drafted.dense),
            "floats": not drafted or drafted.floats,
        }
        return [node, *({"kind": "grid", "rows": part} for part in too_wide), *pictures]

    def _with_captions(self) -> Iterator[tuple[SyntaxTreeNode, SyntaxTreeNode | None]]:
        """Yield each block. A table comes with its caption, which stands above it or else below."""
        left = self.nodes[::-1]
        while left:
            node, following = left.pop(), left[-1] if left else None
            if following and "caption" in node.meta and following.type == "table":
                yield left.pop(), node
            elif following and node.type == "table" and "caption" in following.meta:
                is_next_tables = len(left) > 1 and left[-2].type == "table"
                yield node, None if is_next_tables else left.pop()
            else:
                yield node, None

    def _converted(self, node: SyntaxTreeNode, caption: SyntaxTreeNode | None) -> list[Node]:
        if caption:
            return self._table(node, caption)
        if node.type == "heading" and node.tag in ("h1", "h2"):
            return self._heading(node)
        if node.type == "fence" and node.info.strip() == "listing":
            return [_listing(self._code(node))]
        blocks = self.blocks(node)
        name = node.type == "heading" and node.meta.get("attributes", {}).get("id")
        if name and blocks and blocks[0]["kind"] == "paragraph":  # a deeper heading is a line in bold
            blocks[0] |= {"name": self._name(name, self._indexes(node).start), "numbered": False}
        if "caption" in node.meta:
            self._remark(self._indexes(node).start, "is a caption without a table; delete it, or move it")
            blocks[0].get("spans", []).insert(0, span(node.meta["caption"]))
        return blocks

    def document(self) -> list[Node]:
        nodes: list[Node] = []
        div: Node = {}
        for node, caption in self._with_captions():
            if node.type == "div":
                div = {"kind": node.info, "nodes": [], "lines": [], "line": self.line_of(node)}
                nodes += [div] if node.info else []
                continue
            for block in self._converted(node, caption):
                if block["kind"] == "heading" and div.get("kind"):
                    self._remark(
                        self._indexes(node).start, f"ends the `::: {div['kind']}` above; add its `:::`"
                    )
                    div = {}
                if div.get("kind") == "team":
                    div["nodes"].append(block)
                elif div.get("kind") == "notice" and block["kind"] == "paragraph":
                    div["lines"].append(block["spans"])
                else:
                    nodes.append(
                        block | {"kind": "chart"} if block["kind"] == "picture" else _with_bold_space(block)
                    )
        return [
            node for node in nodes if node["kind"] not in ("team", "notice") or node["nodes"] or node["lines"]
        ]
