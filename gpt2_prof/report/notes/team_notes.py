"""The team's own words, from a Markdown file whose headings name the report's sections."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpt2_prof.report.blocks import Block, Node, TeamText

NOTES_NAME = "report-notes.md"


class Passage(NamedTuple):
    """A paragraph or a table's row, for the check of its figures."""

    text: str
    lines: Sequence[int]  # the number of each of its lines in the file
    headings: Sequence[str] = ()  # that it stands under, outermost first


class ShownChart(NamedTuple):
    """A picture that a report has drawn."""

    line: int
    file: str
    run: str  # when its run was made


@dataclass
class TeamProposal:
    title: str
    replaces: str | None
    nodes: list[Node] = field(default_factory=list)
    line: int = 0


@dataclass
class OwnSection:
    title: str
    line: int
    hint: str | None  # if its title looks like a typo for a known one
    above: list[Node]  # the text of the section before it
    position: int  # of the heading in that text
    nodes: list[Node] = field(default_factory=list)


@dataclass
class Notes:
    sections: dict[str, list[Node]] = field(default_factory=dict)
    proposals: list[TeamProposal] = field(default_factory=list)
    own_sections: list[OwnSection] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # for the terminal
    written: set[tuple[str, str]] = field(default_factory=set)  # each variant and topic that has text
    lines: dict[tuple[str, str], int] = field(default_factory=dict)  # of headings, by section and any topic
    passages: list[Passage] = field(default_factory=list)
    charts: list[ShownChart] = field(default_factory=list)
    file: str | None = None  # as the user named it; None without a notes file

    def __bool__(self) -> bool:
        return bool(self.proposals or self.own_sections) or any(self.sections.values())

    def text(self, section: str) -> TeamText | None:
        nodes = self.sections.get(section.lower())
        return TeamText(nodes) if nodes else None

    def unshown(self, blocks: Sequence[Block]) -> list[str]:
        shown = {id(block.nodes) for block in blocks if isinstance(block, TeamText)}
        return [name for name, nodes in self.sections.items() if nodes and id(nodes) not in shown]
