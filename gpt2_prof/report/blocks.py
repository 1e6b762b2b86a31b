"""What a report is made of. Sections return these; render/ turns them into pages."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gpt2_prof.core import Shape
from gpt2_prof.core.places import Place
from gpt2_prof.core.units import FAULT_MARK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gpt2_prof.analysis.profile import PartKey

Cell = str | float | Shape | None
Node = dict[str, Any]  # a block or a span as the templates read it

TEXT_WIDTH_PT = 465  # of the team's text in the PDF

FINDINGS_SECTION = "#{findings}"  # in generated text, `#{key}` becomes the number of that section


@dataclass(frozen=True, kw_only=True)
class Block:
    in_pdf: bool = True  # the HTML page has every block


@dataclass(frozen=True)
class Heading(Block):
    text: str
    level: int = 1
    variant: str | None = None  # whose colour marks it
    numbered: bool = True
    by_team: bool = False


@dataclass(frozen=True)
class Paragraph(Block):
    """Generated text, in our inline markup.

    Backticks set code, and link to the source if they hold `file:line`. `@{name}` cites that chart or
    table, if the report has it.
    """

    text: str
    lead: str = ""  # run in, in bold


@dataclass(frozen=True)
class Bullets(Block):
    lead: str
    items: Sequence[str]


@dataclass(frozen=True)
class Notice(Block):
    """What a reader must not miss."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Exhibit(Block):
    """What is numbered, can be cited by its name, and has its numbers written to a CSV file."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    floats: bool = field(default=True, kw_only=True)
    narrow: bool = field(default=False, kw_only=True)  # half the width; two in a row stand side by side


@dataclass(frozen=True)
class Table(Exhibit):
    rows: Sequence[Sequence[str]]
    align: str  # l or r for each column
    spanners: Sequence[tuple[str, int]] = ()  # titles above the header, and how many columns each covers
    rule_above: Sequence[int] = ()  # rows that start a new group
    dense: bool = False  # in smaller type, for many rows on page 1


@dataclass(frozen=True)
class Chart(Exhibit):
    figure: "Figure"  # of the numbers in the rows


@dataclass(frozen=True)
class Terms(Block):
    entries: Sequence[tuple[str, str]]


class ListedLine(NamedTuple):
    place: Place  # in the team's own folders
    code: str
    remarks: Sequence[str]
    part: "PartKey | None" = None  # whose counters the remarks quote

    @property
    def label(self) -> str:
        return f"{self.place.file.rpartition('/')[2]}:{self.place.line}"


@dataclass(frozen=True)
class SourceListing(Block):
    """Lines of the team's source."""

    lines: Sequence[ListedLine]


@dataclass(frozen=True)
class Drawing:
    """A picture or a formula within the team's text."""

    data: bytes = field(repr=False)
    format: str  # png, jpeg or svg
    width_pt: float


@dataclass(frozen=True)
class TeamText(Block):
    nodes: Sequence[Node]


Content = Sequence[Block | None]  # of a section; None is a block that the data gave nothing for
NOTES_GO_HERE = TeamText(())  # in a section's content; without it, the team's text comes last


def html_only(*blocks: Block | None) -> list[Block]:
    """Return the blocks as detail that the PDF leaves to the HTML page."""
    return [replace(block, in_pdf=False) for block in present(*blocks)]


def citing(text: str | None, exhibit: Exhibit | None) -> str | None:
    """Cite an exhibit at the end of a text's first sentence, unless the text has chosen a better place."""
    if not (text and exhibit) or (citation := f" @{{{exhibit.name}}}") in text:
        return text
    return re.sub(r"\.(?= |$)", f"{citation}.", text, count=1)


def grouped_rows(groups: Iterable[tuple[str, Iterable[list[str]]]]) -> tuple[list[list[str]], list[int]]:
    """Return a table's rows, with each group's title on its first, and where each later group starts."""
    rows: list[list[str]] = []
    starts = []
    for title, group in groups:
        starts.append(len(rows))
        rows += (["" if n else title, *row] for n, row in enumerate(group))
    return rows, starts[1:]


def present(*blocks: Block | None) -> list[Block]:
    """Return the blocks, without those that the data gave nothing for."""
    return [b for b in blocks if b and (not isinstance(b, Paragraph) or b.text)]


def marked(text: str, flagged: Sequence[str]) -> str:
    """Return the text with FAULT_MARK after each name of a faulty variant, except inside code."""
    names = "|".join(map(re.escape, flagged))
    pattern = rf"`[^`]*`|@\{{[^}}]*\}}|(?<![\w+])({names})(?![\w+]|\.\w)"
    return (
        re.sub(pattern, lambda match: match[0] + FAULT_MARK if match[1] else match[0], text)
        if flagged
        else text
    )


def reworded(block: Block, change: Callable[[str], str]) -> Block:
    """Apply `change` to all of a block's generated text, but not to a chart's labels or the team's text."""
    match block:
        case Heading():
            return replace(block, text=change(block.text))
        case Paragraph():
            return replace(block, text=change(block.text), lead=change(block.lead))
        case Bullets():
            return replace(block, lead=change(block.lead), items=list(map(change, block.items)))
        case Table():
            rows = [list(map(change, row)) for row in block.rows]
            return replace(
                block, caption=change(block.caption), header=list(map(change, block.header)), rows=rows
            )
        case Chart():
            return replace(block, caption=change(block.caption))
        case SourceListing():
            lines = [line._replace(remarks=list(map(change, line.remarks))) for line in block.lines]
            return replace(block, lines=lines)
    return block
