"""Nodes to PDF. All text reaches typst as JSON data, so none of it can act as markup."""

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
from gpt2_prof.report.blocks import Drawing, Node
from gpt2_prof.report.render.fonts import chart_fonts
from gpt2_prof.report.render.nodes import Label, Title
from gpt2_prof.report.render.printed import are_spans, plain, within
from gpt2_prof.report.wrapping import LONGEST_IN_CELL, LONGEST_PIECE, text_with_breaks, with_breaks

TEMPLATE = Path(__file__).with_name("template.typ")
NEAR_FOOT_PT = 705  # from the top of a page of 792
LONGEST_GENERATED_WORD = 40  # in characters; such text has the page's whole width
UNBROKEN_ROWS, UNBROKEN_CHARACTERS = 20, 3000  # a longer table may run on to the next page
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
        if are_spans(value):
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
    for span in (item for item in within(node) if isinstance(item, dict) and "address" in item):
        entry = {"number": len(listed) + 1, "text": span["address"], "url": span["url"]}
        span["address"] = listed.setdefault(span["address"], entry)["number"]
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
            rows = node.get("rows", ())
            characters = sum(len(plain(cell["spans"])) for row in rows for cell in row)
            long = len(rows) > UNBROKEN_ROWS or characters > UNBROKEN_CHARACTERS
            row = {"name": node["name"], "order": order, "long": long, "floats": node["floats"] and not long}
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


def typeset(title: Title, nodes: Sequence[Node], labels: Mapping[str, Label]) -> Typeset:
    """Compile the nodes to a PDF. `labels` has the number of each chart, table and picture."""
    nodes = _in_rows(nodes)
    report = {
        **vars(title),
        "byline": title.byline,
        "footer": title.footer,
        "nodes": nodes,
        "labels": {name: str(label) for name, label in labels.items()},
    }
    with tempfile.TemporaryDirectory() as scratch, writing(scratch, reads_too=True):
        root = Path(scratch)
        data = json.dumps(report, ensure_ascii=False, default=partial(_stored, root))
        shutil.copyfile(TEMPLATE, root / TEMPLATE.name)
        fonts = chart_fonts(root)
        missing = missing_characters(data, fonts)
        data = data.translate({ord(character): f"[U+{ord(character):04X}]" for character in missing})
        report = json.loads(data)
        report["nodes"] = list(map(_with_addresses, report["nodes"]))
        (root / "report.json").write_text(
            json.dumps(_wrapped(report, LONGEST_GENERATED_WORD)), encoding="ascii"
        )
        may_float = [node["name"] for node in nodes if node.get("floats")]
        pdf, pages = _compile(root, fonts, may_float, NO_FONT if missing else "")
    return Typeset(pdf, pages, [f"{NO_FONT} Missing: {' '.join(missing[:20])}"] if missing else [])
