"""Blocks to the plain data that both templates read: numbered, with their citations filled in."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpt2_prof.core.units import FAULT_MARK, NBSP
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


@dataclass(frozen=True)
class Title:
    title: str
    team: str
    context: str
    footer: str


def _curled(text: str) -> str:
    return re.sub(rf"(?<=[\w{FAULT_MARK}])'", "’", text)


def spans_of(text: str, citations: Mapping[str, str]) -> list[Node]:
    text = re.sub(r" ?@\{([\w+.-]+)\}", lambda m: f" ({citations[m[1]]})" if m[1] in citations else "", text)
    pieces = re.split(r"`([^`]+)`", text)
    return [
        {"text": piece, "style": "code"} if i % 2 else {"text": _curled(piece), "style": ""}
        for i, piece in enumerate(pieces)
        if piece
    ]


def pictures_in(nodes: Sequence[Node]) -> Iterator[Node]:
    """Of the team's text, in their order on the page."""
    for node in nodes:
        if node["kind"] == "picture":
            yield node
        for item in node.get("items", ()):
            yield from pictures_in(item)


def citations_of(blocks: Sequence[Block]) -> dict[str, str]:
    """Each chart's, picture's and table's number, by its name. Charts and pictures are counted together."""
    names: dict[str, list[str]] = {"Figure": [], "Table": []}
    for block in blocks:
        if isinstance(block, TeamText):
            names["Figure"] += [picture["name"] for picture in pictures_in(block.nodes)]
        elif isinstance(block, Chart | Table):
            names["Figure" if isinstance(block, Chart) else "Table"].append(block.name)
    return {name: f"{word}{NBSP}{n}" for word, own in names.items() for n, name in enumerate(own, 1)}


def node_of(block: Block, citations: Mapping[str, str], colours: Mapping[str, str]) -> Node:
    """An exhibit that has no number gets an empty label."""
    match block:
        case Heading():
            colour = colours.get(block.variant or "")
            return {"kind": "heading", **vars(block), "colour": colour}
        case Paragraph():
            lead = [{"text": f"{_curled(block.lead)} ", "style": "strong"}] if block.lead else []
            return {"kind": "paragraph", "spans": lead + spans_of(block.text, citations)}
        case Bullets():
            items = [spans_of(item, citations) for item in block.items]
            return {"kind": "bullets", "lead": block.lead, "items": items}
        case Notice():
            return {"kind": "notice", "lines": [spans_of(line, citations) for line in block.lines]}
        case SourceListing():
            lines = [{"place": line.place, "code": line.code, "remark": line.remark} for line in block.lines]
            return {"kind": "listing", "lines": lines}
        case Terms():
            return {
                "kind": "terms",
                "entries": [[_curled(term), spans_of(text, {})] for term, text in block.entries],
            }
        case TeamText():
            return {"kind": "team", "nodes": block.nodes}
    label, name = citations.get(block.name, ""), block.name
    caption = {"label": label, "caption": spans_of(block.caption, citations), "name": name}
    if isinstance(block, Chart):
        return {"kind": "chart", "file": f"{block.name}.svg", **caption}
    header, *rows = (
        [{"spans": spans_of(cell, {}), "colour": colours.get(cell)} for cell in row]
        for row in (block.header, *block.rows)
    )
    layout = {"align": list(block.align), "spanners": block.spanners, "rule_above": block.rule_above}
    return {"kind": "table", "header": header, "rows": rows, "dense": block.dense, **layout, **caption}
