"""Blocks to PDF. All text reaches typst as JSON data, so none of it can act as markup."""

import json
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

import matplotlib
import typst

from gpt2_prof.core.units import FAULT_MARK
from gpt2_prof.core.writes import writing
from gpt2_prof.report.blocks import (
    Block,
    Bullets,
    Chart,
    Heading,
    Node,
    Notice,
    Paragraph,
    SourceListing,
    Table,
    TeamText,
    Terms,
)

TEMPLATE = Path(__file__).with_name("template.typ")
# Not their whole folder: it has a font of placeholders, which would hide that a character is missing.
FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
CHART_FONTS = [FONTS / "DejaVuSans.ttf", FONTS / "DejaVuSans-Bold.ttf"]
NEAR_FOOT_PT = 680  # from the top of a page of 792
NO_FONT = "No installed font has some characters, which appear as [U+code]; install one, such as Noto."
NO_FONT_HAS = "\U0010fffd"
GLYPH_PROBE = b"""
#set page(width: 30pt, height: 30pt, margin: 2pt)
#json(bytes(sys.inputs.characters)).map(text).join(pagebreak())
"""


@dataclass(frozen=True)
class Title:
    title: str
    team: str
    context: str
    footer: str


class Typeset(NamedTuple):
    pdf: bytes
    pages: int
    remarks: list[str]  # for the terminal


def _curled(text: str) -> str:
    return re.sub(rf"(?<=[\w{FAULT_MARK}])'", "’", text)


def _spans(text: str, citations: Mapping[str, str]) -> list[Node]:
    text = re.sub(r" ?@\{([\w+.-]+)\}", lambda m: f" ({citations[m[1]]})" if m[1] in citations else "", text)
    pieces = re.split(r"`([^`]+)`", text)
    return [
        {"text": piece, "style": "code"} if i % 2 else {"text": _curled(piece), "style": ""}
        for i, piece in enumerate(pieces)
        if piece
    ]


def citations_of(blocks: Sequence[Block]) -> dict[str, str]:
    """Each chart's and table's number, by its name."""
    numbered: dict[str, str] = {}
    for word, kind in (("Figure", Chart), ("Table", Table)):
        names = [b.name for b in blocks if isinstance(b, Chart | Table) and isinstance(b, kind)]
        numbered |= {name: f"{word}\u00a0{number}" for number, name in enumerate(names, 1)}
    return numbered


def _node(block: Block, citations: Mapping[str, str], colours: Mapping[str, str]) -> Node:
    match block:
        case Heading():
            colour = colours.get(block.variant or "")
            return {"kind": "heading", **vars(block), "colour": colour}
        case Paragraph():
            lead = [{"text": f"{_curled(block.lead)} ", "style": "strong"}] if block.lead else []
            return {"kind": "paragraph", "spans": lead + _spans(block.text, citations)}
        case Bullets():
            items = [_spans(item, citations) for item in block.items]
            return {"kind": "bullets", "lead": block.lead, "items": items}
        case Notice():
            return {"kind": "notice", "lines": [_spans(line, citations) for line in block.lines]}
        case SourceListing():
            return {"kind": "listing", "lines": [line._asdict() for line in block.lines]}
        case Terms():
            return {
                "kind": "terms",
                "entries": [[_curled(term), _spans(text, {})] for term, text in block.entries],
            }
        case TeamText():
            return {"kind": "team", "nodes": block.nodes}
    label, name = citations[block.name], block.name
    caption = {"label": label, "caption": _spans(block.caption, citations), "name": name}
    if isinstance(block, Chart):
        return {"kind": "chart", "file": f"{block.name}.svg", **caption}
    rows = [[{"spans": _spans(cell, {}), "colour": colours.get(cell)} for cell in row] for row in block.rows]
    header = [{"spans": _spans(cell, {}), "colour": colours.get(cell)} for cell in block.header]
    layout = {"align": list(block.align), "spanners": block.spanners, "rule_above": block.rule_above}
    return {"kind": "table", "header": header, "rows": rows, "dense": block.dense, **layout, **caption}


def missing_characters(text: str, fonts: typst.Fonts) -> list[str]:
    """Those that typst would draw as an empty box: each is set alone, and compared with such a box."""
    unusual = sorted(c for c in set(text) if ord(c) > 0xFF and unicodedata.category(c)[0] not in "MZ")
    inputs = {"characters": json.dumps([NO_FONT_HAS, "a", *unusual], ensure_ascii=False)}
    empty_box, _, *pages = typst.compile(GLYPH_PROBE, format="svg", font_paths=fonts, sys_inputs=inputs)
    return [character for character, page in zip(unusual, pages, strict=True) if page == empty_box]


def _next_to_float(marks: Sequence[Node], may_float: Collection[str]) -> str | None:
    """The first exhibit that leaves much of a page empty, or that has overtaken a floating one."""
    latest_page = 0
    for cited, placed in zip(marks[::2], marks[1::2], strict=True):
        leaves_gap = placed["page"] > cited["page"] and cited["y"] < NEAR_FOOT_PT
        if cited["name"] in may_float and (leaves_gap or placed["page"] < latest_page):
            return str(cited["name"])
        latest_page = max(latest_page, placed["page"])
    return None


def _compile(root: Path, fonts: typst.Fonts, may_float: Collection[str], remark: str) -> tuple[bytes, int]:
    floating: list[str] = []
    while True:
        inputs = {"remark": remark, "floating": json.dumps(floating)}
        compiler = typst.Compiler(root / TEMPLATE.name, root=root, font_paths=fonts, sys_inputs=inputs)
        marks = json.loads(compiler.query("<mark>", field="value"))
        marks.sort(key=lambda mark: (mark["order"], mark["placed"]))
        if not (name := _next_to_float(marks, {*may_float} - {*floating})):
            pages = int(compiler.query("<end>", field="value", one=True))
            return cast(bytes, compiler.compile(format="pdf")), pages
        floating.append(name)


def typeset(
    title: Title, blocks: Sequence[Block], colours: Mapping[str, str], charts: Mapping[str, bytes]
) -> Typeset:
    """`charts` holds each chart's SVG, by its file's name."""
    citations = citations_of(blocks)
    exhibits = [block for block in blocks if isinstance(block, Chart | Table)]
    nodes = [_node(block, citations, colours) | {"order": order} for order, block in enumerate(blocks)]
    data = json.dumps({**vars(title), "nodes": nodes}, ensure_ascii=False)
    with tempfile.TemporaryDirectory() as scratch, writing(scratch, reads_too=True):
        root = Path(scratch)
        for name in (f"{exhibit.name}.svg" for exhibit in exhibits if isinstance(exhibit, Chart)):
            (root / name).write_bytes(charts[name])
        for path in (TEMPLATE, *CHART_FONTS):
            shutil.copyfile(path, root / path.name)
        fonts = typst.Fonts(font_paths=[root])
        missing = missing_characters(data, fonts)
        data = data.translate({ord(character): f"[U+{ord(character):04X}]" for character in missing})
        (root / "report.json").write_text(data, encoding="utf-8")
        pdf, pages = _compile(root, fonts, [e.name for e in exhibits if e.floats], NO_FONT if missing else "")
    return Typeset(pdf, pages, [f"{NO_FONT} Missing: {' '.join(missing[:20])}"] if missing else [])
