"""Blocks to PDF. All text reaches typst as JSON data, so none of it can act as markup."""

import json
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, cast

import typst

from gpt2_prof.core.writes import writing
from gpt2_prof.report.blocks import Block, Chart, Drawing, Exhibit, Node
from gpt2_prof.report.render.fonts import chart_fonts
from gpt2_prof.report.render.nodes import Title, citations_of, node_of
from gpt2_prof.report.wrapping import LONGEST_IN_CELL, LONGEST_PIECE, text_with_breaks, with_breaks

TEMPLATE = Path(__file__).with_name("template.typ")
NEAR_FOOT_PT = 705  # from the top of a page of 792
LONGEST_GENERATED_WORD = 40  # in characters; such text has the page's whole width
LONGEST_UNBROKEN_TABLE = 20  # in rows
CACHE_LIFE = 11  # in compilations
NO_FONT = "No installed font has some characters, which appear as [U+code]; install one, such as Noto."
SHOWN_TEXTS = ("text", "code", "team", "byline", "footer")  # the keys of text that is not in spans
NO_FONT_HAS = "\U0010fffd"
GLYPH_PROBE = b"""
#set page(width: 30pt, height: 30pt, margin: 2pt)
#json(bytes(sys.inputs.characters)).map(text).join(pagebreak())
"""


class Typeset(NamedTuple):
    pdf: bytes
    pages: int
    remarks: list[str]  # for the terminal


def _stored(root: Path, drawing: Drawing) -> Node:
    file = f"{sha256(drawing.data).hexdigest()}.{drawing.format}"
    (root / file).write_bytes(drawing.data)
    return {"file": file, "width": drawing.width_pt}


def missing_characters(text: str, fonts: typst.Fonts) -> list[str]:
    """Return the characters that typst would draw as an empty box, found by setting each alone."""
    unusual = sorted(c for c in set(text) if ord(c) > 0xFF and unicodedata.category(c)[0] not in "MZ")
    inputs = {"characters": json.dumps([NO_FONT_HAS, "a", *unusual], ensure_ascii=False)}
    empty_box, _, *pages = typst.compile(GLYPH_PROBE, format="svg", font_paths=fonts, sys_inputs=inputs)
    return [character for character, page in zip(unusual, pages, strict=True) if page == empty_box]


def _wrapped(value: Any, longest: int) -> Any:
    """Return the nodes with a mark wherever a line may break."""
    if isinstance(value, list):
        if value and all(isinstance(item, dict) and "style" in item for item in value):
            return with_breaks(value, longest)
        return [_wrapped(item, longest) for item in value]
    if not isinstance(value, dict):
        return value
    by_kind = {"grid": LONGEST_IN_CELL, "team": LONGEST_PIECE, "heading": LONGEST_PIECE}
    longest = by_kind.get(value.get("kind", ""), longest)
    if value.get("kind") == "table":
        longest = LONGEST_IN_CELL if value["narrow"] else LONGEST_PIECE
    return {
        key: text_with_breaks(item, longest) if key in SHOWN_TEXTS else _wrapped(item, longest)
        for key, item in value.items()
    }


def _with_addresses(node: Node) -> Node:
    """Paper can't be clicked, so the addresses that links hide are numbered, and listed below the text.

    As footnotes, each would make typst set that whole text anew.
    """
    listed: dict[str, Node] = {}

    def number(value: Any) -> None:
        if isinstance(value, dict) and "address" in value:
            entry = {"number": len(listed) + 1, "text": value["address"], "url": value["url"]}
            value["address"] = listed.setdefault(value["address"], entry)["number"]
        elif isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                number(item)

    number(node)
    return node | {"addresses": list(listed.values())}


def _in_rows(nodes: Sequence[Node]) -> list[Node]:
    """Put each exhibit in a row of the page. Two narrow ones that follow each other share theirs."""
    placed: list[Node] = []
    for order, node in enumerate(nodes):
        beside = placed[-1]["items"] if placed and placed[-1]["kind"] == "exhibits" else []
        if node["kind"] not in ("chart", "table"):
            placed.append(node)
        elif node["narrow"] and len(beside) == 1 and beside[0]["narrow"]:
            beside.append(node)
        else:
            long = len(node.get("rows", ())) > LONGEST_UNBROKEN_TABLE
            row = {"name": node["name"], "order": order, "long": long}
            placed.append({"kind": "exhibits", "items": [node], **row})
    return placed


def _free_layouts(fonts: typst.Fonts) -> None:
    """typst caches each layout for the whole process, and frees only those that it has not used of late."""
    for _ in range(CACHE_LIFE):
        typst.compile(b"", font_paths=fonts)


def _next_to_float(marks: Sequence[Node], may_float: Collection[str]) -> str | None:
    """Return the first exhibit that leaves much of a page empty, or has overtaken a floating one."""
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
        _free_layouts(fonts)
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
    """Compile the blocks to a PDF. `charts` holds each chart's SVG, by its file's name."""
    citations = citations_of(blocks)
    exhibits = [block for block in blocks if isinstance(block, Exhibit)]
    nodes = _in_rows([node_of(block, citations, colours) for block in blocks])
    report = {
        **vars(title),
        "byline": title.byline,
        "nodes": nodes,
        "labels": {name: str(label) for name, label in citations.items()},
    }
    with tempfile.TemporaryDirectory() as scratch, writing(scratch, reads_too=True):
        root = Path(scratch)
        for name in (f"{exhibit.name}.svg" for exhibit in exhibits if isinstance(exhibit, Chart)):
            (root / name).write_bytes(charts[name])
        data = json.dumps(report, ensure_ascii=False, default=partial(_stored, root))
        shutil.copyfile(TEMPLATE, root / TEMPLATE.name)
        fonts = chart_fonts(root)
        missing = missing_characters(data, fonts)
        data = data.translate({ord(character): f"[U+{ord(character):04X}]" for character in missing})
        report = json.loads(data)
        report["nodes"] = [_with_addresses(n) if n["kind"] == "team" else n for n in report["nodes"]]
        (root / "report.json").write_text(
            json.dumps(_wrapped(report, LONGEST_GENERATED_WORD)), encoding="ascii"
        )
        pdf, pages = _compile(root, fonts, [e.name for e in exhibits if e.floats], NO_FONT if missing else "")
    return Typeset(pdf, pages, [f"{NO_FONT} Missing: {' '.join(missing[:20])}"] if missing else [])
