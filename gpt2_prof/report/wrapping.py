"""Keeping text within the page's width: where its lines may break, and where a wide table is divided."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpt2_prof.report.blocks import Node

BREAK = "\u200b"  # the templates set a chance to break in its place, so it is not copied with the text
# In characters. A longer word may break after its punctuation, or else after LONGEST_PIECE.
LONGEST_PIECE = 24
LONGEST_IN_CELL = 12
TABLE_WIDTH, CELL_PADDING = 96, 2
LONGEST_ROW_TITLE = 100

AFTER_PUNCTUATION = r"(?:(?<=[_/\\=&;)>])|(?<=[.,:-])(?!\d))(?![_/.,:;)>])"
# Unicode's rules allow no break at a space within brackets or before punctuation.
BOUND_SPACE = re.compile(r"(?<=[(\[{]) +|(?<=\S) +(?=[)\]}!?,.:;/])|(?<=[^\w\s]) +(?=[^\w\s])")

Row = Sequence[Sequence[Node]]


def break_offsets(text: str, longest: int = LONGEST_PIECE) -> Iterator[int]:
    """Yield the offsets, other than plain spaces, at which a line may break."""
    yield from (space.end() for space in BOUND_SPACE.finditer(text))
    piece = re.compile(
        rf".{{1,{longest}}}(?:$|{AFTER_PUNCTUATION})|.{{1,{LONGEST_PIECE}}}?{AFTER_PUNCTUATION}"
        rf"|.{{1,{LONGEST_PIECE}}}[\u0300-\u036f]*"
    )
    for word in re.finditer(rf"[^ \n]{{{longest + 1},}}", text):
        yield from [match.end() for match in piece.finditer(text, *word.span())][:-1]


def with_breaks(spans: Sequence[Node], longest: int = LONGEST_PIECE) -> list[Node]:
    """Return the spans with BREAK wherever a line may break. A word may run through several spans."""
    offsets = sorted(break_offsets("".join(span["text"] for span in spans), longest))
    broken, start = [], 0
    for span in spans:
        text, end = span["text"], start + len(span["text"])
        within = offsets[bisect_right(offsets, start) : bisect_right(offsets, end)]
        cuts = pairwise([start, *within, end])
        broken.append(span | {"text": BREAK.join(text[left - start : right - start] for left, right in cuts)})
        start = end
    return broken


def text_with_breaks(text: str, longest: int = LONGEST_PIECE) -> str:
    return str(with_breaks([{"text": text}], longest)[0]["text"])


def _least_width(cells: Sequence[str]) -> int:
    pieces = re.split(f"[ \n{BREAK}]", text_with_breaks("\n".join(cells), LONGEST_IN_CELL))
    # Long cells need more than their longest word, or each row would fill a page.
    return max(*map(len, pieces), min(max(map(len, cells)) // 8, LONGEST_PIECE)) + CELL_PADDING


def divided(rows: Sequence[Row]) -> list[list[Row]]:
    """Split a table into several that fit the page. Each repeats the first column, unless that is long."""
    columns = [
        ["".join(span["text"] or "Figure 10" for span in cell) for cell in column]
        for column in zip(*rows, strict=True)
    ]
    widths = [_least_width(cells) for cells in columns]
    repeated = [0] if max(map(len, columns[0])) <= LONGEST_ROW_TITLE else []
    groups = [[0]]
    for column in range(1, len(columns)):
        if sum(widths[index] for index in groups[-1]) + widths[column] > TABLE_WIDTH:
            groups.append([*repeated])
        groups[-1].append(column)
    return [[[row[index] for index in group] for row in rows] for group in groups]
