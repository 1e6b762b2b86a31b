"""Blocks to the plain data that both templates read: numbered, with their citations filled in."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpt2_prof.core import InputError
from gpt2_prof.core.places import Place
from gpt2_prof.core.units import FAULT_MARK, NBSP
from gpt2_prof.report.blocks import (
    Block,
    Bullets,
    Chart,
    Exhibit,
    Heading,
    Node,
    Notice,
    Paragraph,
    SourceListing,
    Table,
    TeamText,
    Terms,
)

MAX_TEAM_BYTES = 200  # a file's name may have 255
# Plain text, and then code, a citation or the end.
INLINE_MARKUP = re.compile(r"(.*?)(?:`([^`]+)`| ?@\{([\w+.-]+)\}|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Title:
    title: str
    team: str
    context: str
    origin: str  # of the measurements, for the foot of each page
    authorship: str
    author: str = ""  # in place of the team's name on page 1

    @property
    def byline(self) -> str:
        says_team = re.search(r"\bteam(?![a-z])", self.team, re.IGNORECASE)
        return self.author or (self.team if says_team else f"Team {self.team}")

    @property
    def footer(self) -> str:
        return " · ".join(filter(None, [self.team, self.origin]))


class Label(NamedTuple):
    """The number of an exhibit, such as Figure 3."""

    kind: str
    number: int

    def __str__(self) -> str:
        return f"{self.kind}{NBSP}{self.number}"


def checked_team(team: str) -> str:
    name = team.strip()
    if not name or any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InputError("the team's name is empty, or is not one line of UTF-8 text; give --team NAME")
    if len(name.encode()) > MAX_TEAM_BYTES:
        raise InputError(f"the team's name is over {MAX_TEAM_BYTES} bytes; give a shorter one")
    return name


def curled(text: str) -> str:
    return re.sub(rf"(?<=[\w{FAULT_MARK}])'", "’", text)


def place_in(code: str) -> Place | None:
    """Return the line that inline code such as `kernels/gelu.cuh:9` refers to."""
    match = re.fullmatch(r"(.+):([1-9]\d{0,8})", code)
    return Place(match[1], int(match[2])) if match else None


def spans_of(text: str, citations: Mapping[str, Label]) -> list[Node]:
    """Parse our inline markup. A citation of an exhibit that has no number is left out."""
    spans: list[Node] = []
    for plain, code, name in INLINE_MARKUP.findall(text):
        spans.append({"text": curled(plain), "style": ""})
        if code:
            spans.append({"text": code, "style": "code", "place": place_in(code)})
        elif name in citations:
            label = {"text": str(citations[name]), "style": "", "cites": name}
            spans += [{"text": " (", "style": ""}, label, {"text": ")", "style": ""}]
    return [span for span in spans if span["text"]]


def pictures_in(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yield the pictures in the team's text, in their order on the page."""
    for node in nodes:
        if node["kind"] == "picture":
            yield node
        for item in node.get("items", ()):
            yield from pictures_in(item)


def citations_of(blocks: Sequence[Block]) -> dict[str, Label]:
    """Return each exhibit's label by its name. Charts and pictures are numbered together."""
    names: dict[str, list[str]] = {"Figure": [], "Table": []}
    for block in blocks:
        if isinstance(block, TeamText):
            names["Figure"] += [picture["name"] for picture in pictures_in(block.nodes)]
        elif isinstance(block, Exhibit):
            names["Figure" if isinstance(block, Chart) else "Table"].append(block.name)
    return {name: Label(word, n) for word, own in names.items() for n, name in enumerate(own, 1)}


def node_of(block: Block, citations: Mapping[str, Label], colours: Mapping[str, str]) -> Node:
    """Return a block as the templates read it. An exhibit that has no number gets an empty label."""
    match block:
        case Heading():
            return {"kind": "heading", **vars(block), "colour": colours.get(block.variant or "")}
        case Paragraph():
            lead = [{"text": f"{curled(block.lead)} ", "style": "strong"}] if block.lead else []
            return {"kind": "paragraph", "spans": lead + spans_of(block.text, citations)}
        case Bullets():
            items = [spans_of(item, citations) for item in block.items]
            return {"kind": "bullets", "lead": block.lead, "items": items}
        case Notice():
            return {"kind": "notice", "lines": [spans_of(line, citations) for line in block.lines]}
        case SourceListing():
            lines = [
                {"label": line.label, "code": line.code, "remarks": line.remarks} for line in block.lines
            ]
            return {"kind": "listing", "lines": lines}
        case Terms():
            return {
                "kind": "terms",
                "entries": [[curled(term), spans_of(text, {})] for term, text in block.entries],
            }
        case TeamText():
            return {"kind": "team", "nodes": block.nodes}
    assert isinstance(block, Chart | Table)
    caption = {
        "label": str(citations.get(block.name, "")),
        "caption": spans_of(block.caption, citations),
        "name": block.name,
        "narrow": block.narrow,
    }
    if isinstance(block, Chart):
        return {"kind": "chart", "file": f"{block.name}.svg", **caption}
    header, *rows = (
        [{"spans": spans_of(cell, {}), "colour": colours.get(cell)} for cell in row]
        for row in (block.header, *block.rows)
    )
    layout = {"align": list(block.align), "spanners": block.spanners, "rule_above": block.rule_above}
    return {"kind": "table", "header": header, "rows": rows, "dense": block.dense, **layout, **caption}
