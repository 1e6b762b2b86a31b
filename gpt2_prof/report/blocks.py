"""What a report is made of. Sections return these; render/ turns them into pages."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gpt2_prof.core import Shape
from gpt2_prof.core.units import FAULT_MARK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gpt2_prof.analysis.profile import PartKey

Cell = str | float | Shape | None
Node = dict[str, Any]  # a block or a span as the templates read it

TEXT_WIDTH_PT = 465  # of the team's text in the PDF

FINDINGS = "Findings"
FINDINGS_SECTION = "#{Findings}"  # in a text, this becomes the number of the section with that heading


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 1
    variant: str | None = None  # whose colour marks it
    numbered: bool = True
    by_team: bool = False  # so it does not count towards the limit of pages


@dataclass(frozen=True)
class Paragraph:
    """Generated text. Backticks set code, and `@{name}` cites that chart or table, if the report has it."""

    text: str
    lead: str = ""  # run in, in bold


@dataclass(frozen=True)
class Bullets:
    lead: str
    items: Sequence[str]


@dataclass(frozen=True)
class Notice:
    """What a reader must not miss."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str  # l or r for each column
    spanners: Sequence[tuple[str, int]] = ()  # titles above the header, and how many columns each covers
    rule_above: Sequence[int] = ()  # rows that start a new group
    floats: bool = True
    dense: bool = False  # in smaller type, for many rows on page 1


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    figure: "Figure"
    header: Sequence[str]  # of the plotted numbers
    rows: Sequence[Sequence[Cell]]
    floats: bool = True


@dataclass(frozen=True)
class Terms:
    entries: Sequence[tuple[str, str]]


class ListedLine(NamedTuple):
    place: str
    code: str
    remark: str
    part: "PartKey | None" = None  # whose counters the remark quotes


@dataclass(frozen=True)
class SourceListing:
    """Lines of the team's source."""

    lines: Sequence[ListedLine]


@dataclass(frozen=True)
class Drawing:
    """A picture or a formula within the team's text."""

    data: bytes = field(repr=False)
    format: str  # png, jpeg or svg
    width_pt: float


@dataclass(frozen=True)
class TeamText:
    nodes: Sequence[Node]


Block = Heading | Paragraph | Bullets | Notice | Table | Chart | SourceListing | Terms | TeamText


def present(*blocks: Block | None) -> list[Block]:
    """Without the blocks that the data gave nothing for."""
    return [block for block in blocks if block and not (isinstance(block, Paragraph) and not block.text)]


def marked(text: str, flagged: Sequence[str]) -> str:
    """With the mark after each name of a faulty variant, except inside code."""
    names = "|".join(map(re.escape, flagged))
    pattern = rf"`[^`]*`|@\{{[^}}]*\}}|(?<![\w+])({names})(?![\w+]|\.\w)"
    return re.sub(pattern, lambda match: match[0] + FAULT_MARK * bool(match[1]), text) if flagged else text


def reworded(block: Block, change: Callable[[str], str]) -> Block:
    """With `change` applied to all its generated text. A chart's labels and the team's own text stay."""
    match block:
        case Heading():
            return replace(block, text=change(block.text))
        case Paragraph():
            return Paragraph(change(block.text), change(block.lead))
        case Bullets():
            return Bullets(change(block.lead), list(map(change, block.items)))
        case Table():
            rows = [list(map(change, row)) for row in block.rows]
            return replace(
                block, caption=change(block.caption), header=list(map(change, block.header)), rows=rows
            )
        case Chart():
            return replace(block, caption=change(block.caption))
        case SourceListing():
            return SourceListing([line._replace(remark=change(line.remark)) for line in block.lines])
    return block
