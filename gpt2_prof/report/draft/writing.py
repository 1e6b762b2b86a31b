"""The PDF's nodes as Markdown, in the part of pandoc's dialect that reading.py reads back."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from textwrap import indent

from gpt2_prof.core.units import NBSP
from gpt2_prof.report.blocks import Drawing, Node
from gpt2_prof.report.draft.facts import IN_LISTING, UNDER_SPANNER, DraftedExhibit
from gpt2_prof.report.notes.pictures import PT_PER_PIXEL
from gpt2_prof.report.render.nodes import Label
from gpt2_prof.report.render.printed import plain

HELP = """\
<!-- Cut, reword and reorder anything, and then run:  gpt2prof report --from THIS-FILE
     Sections, figures and tables are numbered anew, and a link to one of them follows.
     Your own picture:  ![Its caption](file.png){#fig:mine}   and a reference:  [Figure](#fig:mine)
     Your own table is numbered if a line "Table: Its caption []{#tbl:mine}" stands above it.
     A formula is LaTeX between two lines of $$. Comments such as this one are left out. -->"""
SECTION_NUMBER = "\ue000{}\ue001"  # stands in generated text for a reference to that section
WIDEST_PADDED_CELL = 40
MARKS = {"strong": "**", "em": "*", "": ""}
# What either reader could take for markup. Other punctuation stays as it is, to keep the text readable.
SPECIAL = re.compile(
    r"[\\`*$]|(?<![^\W_])_|_(?![^\W_])|<(?=[A-Za-z/!?])|(?<!\w)@(?=\w)|&(?=#?\w+;)|\{(?=[#.-])"
    r"|[~^](?=\S*[~^])|\](?=[(\[{:])|\[(?=\^|[^\[\]]*\][(\[{:])|(?<=-)-"
)
STARTS_BLOCK = re.compile(r"^(?:(\d+|[A-Za-z]|Table)(?=[.):](?: |$))|(?=[#>+:|~=%-]))", re.MULTILINE)


def _escaped(text: str) -> str:
    return SPECIAL.sub(r"\\\g<0>", text)


def _code(text: str) -> str:
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text or (text.startswith(" ") and text.endswith(" ")) else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _fenced(text: str, language: str = "") -> str:
    fence = "~" * max(3, 1 + max(map(len, re.findall("~+", text)), default=0)) if "```" in text else "```"
    return f"{fence}{language}\n{text}\n{fence}"


def _div(name: str, body: str) -> str:
    return f"::: {name}\n\n{body}\n\n:::"


def _pipe_table(rows: Sequence[Sequence[str]], align: Sequence[str]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    widths = [min(max(3, *map(len, column)), WIDEST_PADDED_CELL) for column in zip(*cells, strict=True)]
    rule = [
        "-" * (width - 1) + (":" if side == "r" else "-") for width, side in zip(widths, align, strict=True)
    ]
    padded = (
        (c.rjust(w) if side == "r" else c.ljust(w) for c, w, side in zip(row, widths, align, strict=True))
        for row in (cells[0], rule, *cells[1:])
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


class DraftWriter:
    """Writes the nodes of one report, and gathers the files and facts that the text refers to."""

    def __init__(self, nodes: Sequence[Node], labels: Mapping[str, Label], folder: str) -> None:
        self._labels, self._folder, self._taken = labels, folder, set[str]()
        self._ids = {
            name: self._identifier("fig" if label.kind == "Figure" else "tbl", name)
            for name, label in labels.items()
        }
        headings = [node for node in nodes if node["kind"] == "heading"]
        self._heading_ids = {
            id(node): self._identifier("sec", node["variant"] or " ".join(node["text"].lower().split()[:4]))
            for node in headings
        }
        self._sections = [self._heading_ids[id(n)] for n in headings if n["level"] == 1 and n["numbered"]]
        self.headings = {self._heading_ids[id(node)]: node["variant"] for node in headings if node["variant"]}
        self.files: dict[str, bytes] = {}
        self.exhibits: dict[str, DraftedExhibit] = {}

    def _identifier(self, kind: str, name: str) -> str:
        wanted = f"{kind}:{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-') or 'own'}"
        while wanted in self._taken:
            wanted += "-2"
        self._taken.add(wanted)
        return wanted

    def _styled(self, span: Node) -> str:
        if "cites" in span:
            return f"[{str(self._labels[span['cites']]).replace(NBSP, ' ')}](#{self._ids[span['cites']]})"
        if span["style"] == "code":
            return _code(span["text"])
        return re.sub(
            SECTION_NUMBER.format(r"(\d+)"),
            lambda number: f"[{number[1]}](#{self._sections[int(number[1]) - 1]})",
            _escaped(span["text"]),
        )

    def _emphasized(self, spans: Iterable[Node]) -> str:
        written = []
        for mark, alike in groupby(spans, lambda span: MARKS.get(span["style"], "")):
            text = "".join(map(self._styled, alike))
            written.append(re.sub(r"\S(?:.*\S)?", rf"{mark}\g<0>{mark}", text, count=1, flags=re.DOTALL))
        return "".join(written)

    def inline(self, spans: Sequence[Node], line_break: str = "<br>") -> str:
        written = []
        for url, group in groupby(spans, lambda span: span.get("url")):
            linked = list(group)
            if not url:
                written.append(self._emphasized(linked))
            elif "address" in linked[-1]:
                target = linked[-1]["address"]
                target = f"<{target}>" if re.search("[()]", target) else target
                written.append(f"[{self._emphasized(linked)}]({target})")
            else:
                written.append(re.sub(r"\S+", r"<\g<0>>", plain(linked)))
        return "".join(written).strip().replace("\n", line_break)

    def _paragraph(self, spans: Sequence[Node]) -> str:
        text = self.inline(spans, "\\\n")
        return STARTS_BLOCK.sub(lambda start: f"{start[1] or ''}\\", text)

    def _attributes(self, node: Node, *more: str) -> str:
        return f"{{{' '.join(['#' + self._ids[node['name']], *['.narrow'] * node.get('narrow', 0), *more])}}}"

    def _figure(self, node: Node) -> str:
        drawing: Drawing = node["printed"]
        name = self._ids[node["name"]]
        file = f"{name.partition(':')[2]}.{drawing.format}"
        self.files[file] = drawing.data
        if node["kind"] == "chart":
            self.exhibits[name] = DraftedExhibit(node["floats"], False, drawing.width_pt, [])
        width = [] if node["kind"] == "chart" else [f"width={round(drawing.width_pt / PT_PER_PIXEL)}px"]
        return f"![{self.inline(node['caption'])}]({self._folder}/{file}){self._attributes(node, *width)}"

    def _table(self, node: Node) -> str:
        header, *body = ([self.inline(c["spans"]) for c in row] for row in (node["header"], *node["rows"]))
        above = [_escaped(title) for title, width in node["spanners"] for _ in range(width)]
        for column, title in enumerate(above):
            header[column] = (title and title + UNDER_SPANNER) + header[column]
        for start in sorted({*node["rule_above"]}, reverse=True):
            body.insert(start, [""] * len(header))
        cells = [[plain(cell["spans"]) for cell in row] for row in node["rows"]]
        self.exhibits[self._ids[node["name"]]] = DraftedExhibit(node["floats"], node["dense"], 0, cells)
        caption = f"Table: {self.inline(node['caption'])} []{self._attributes(node)}"
        return f"{caption}\n\n{_pipe_table([header, *body], node['align'])}"

    def _listing(self, lines: Sequence[Node]) -> str:
        width = max((len(line["label"]) for line in lines), default=0)
        rows = ((line["label"].ljust(width), line["code"], *line["remarks"]) for line in lines)
        return _fenced("\n".join(f" {IN_LISTING} ".join(row).replace("\n", " ") for row in rows), "listing")

    def _list(self, node: Node) -> str:
        marks = [f"{number}. " for number in node["numbers"]] or ["- "] * len(node["items"])
        items = [
            mark + indent(self.blocks(item), " " * len(mark)).lstrip()
            for mark, item in zip(marks, node["items"], strict=True)
        ]
        return ("\n\n" if any("\n" in item for item in items) else "\n").join(items)

    def block(self, node: Node) -> str:
        match node["kind"]:
            case "heading":
                attributes = f"#{self._heading_ids[id(node)]}" + ("" if node["numbered"] else " .unnumbered")
                return f"{'#' * node['level']} {self.inline(node['spans'])} {{{attributes}}}"
            case "paragraph":
                return self._paragraph(node["spans"])
            case "list":
                return self._list(node)
            case "chart" | "picture":
                return self._figure(node)
            case "table":
                return self._table(node)
            case "grid":
                rows = [list(map(self.inline, row)) for row in node["rows"]]
                return _pipe_table(rows, "l" * len(rows[0]))
            case "listing":
                return self._listing(node["lines"])
            case "code":
                return _fenced(node["text"])
            case "formula":
                return f"$$\n{node['text'].strip().strip('$').strip()}\n$$"
            case "quote":
                return indent(self.blocks(node["items"][0]), "> ", lambda _: True)
            case "notice":
                return _div("notice", "\n\n".join(map(self._paragraph, node["lines"])))
        assert node["kind"] == "team", node["kind"]
        return _div("team", self.blocks(node["nodes"]))

    def blocks(self, nodes: Sequence[Node]) -> str:
        return "\n\n".join(map(self.block, nodes))
