"""A question with its answer, and the lines to point at."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core.places import Place
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.report.blocks import ListedLine
from gpt2_prof.report.places import listed_lines

MOST_LINES = 6


@dataclass(frozen=True)
class Question:
    text: str
    answer: str  # both have a paragraph's inline markup
    lines: Sequence[ListedLine] = ()


def lines_at(source: TeamSource, places: Iterable[Place | None]) -> list[ListedLine]:
    """Return the first few of these lines, in the order of their files."""
    return listed_lines(map(Spot, list(dict.fromkeys(filter(None, places)))[:MOST_LINES]), source)


def quoted(names: Iterable[str]) -> list[str]:
    """Return each name once, as code."""
    return [f"`{name}`" for name in dict.fromkeys(names)]
