"""The tables in what `nsys stats` prints, whatever its --format. Reports are told apart by their columns."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile

from gpt2_prof.exports.numbers import unambiguous
from gpt2_prof.exports.text import DELIMITERS, split_cells

HEADER = re.compile(r"(?i)total\s+time|start\s*\([^)]+\).*duration")
RULER = re.compile(r"\s*-{2,}(?:\s+-{2,})+\s*")
# nsys writes these to stderr, so in a job's log they can land in the middle of a row.
INTERRUPTION = re.compile(r"SKIPPED: .*\n")
NEXT_REPORT = re.compile(
    r"\s*(?:\*\* |\[\d+/\d+\] |Processing \[|Running \[|Generated:|.* Statistics\b.*:"
    r'|Section: |"(?:Process )?ID",)'  # ncu's
)
TITLE = re.compile(r"(?:Total Time|Num Calls|[^ (]+)(?: ?\([^)]*\))?")
AFTER_DEVICE = re.compile(r" \(\d+\)(?: \d\S*){2,3} (\D.*)")  # its contexts and stream, and then the name
WORDS_IN_COLUMN = {"GridXYZ": 3, "BlockXYZ": 3}
UNIT = re.compile(r"(.*?)\s*\((.*)\)")


@dataclass(frozen=True)
class StatsTable:
    units: dict[str, str]  # by column: its title in lower case, without the unit
    rows: list[dict[str, str]]  # lines that may be rows; the reader knows what a row must have
    lines: list[str]  # each row as it was printed


def find_tables(lines: list[str]) -> list[StatsTable]:
    text = INTERRUPTION.sub("", "\n".join(lines))
    lines = [line for line in text.split("\n") if line.strip()]
    starts = [at for at, line in enumerate(lines) if HEADER.search(line[:2000]) and '":' not in line]
    tables = _json_tables(text)
    for start, end in pairwise([*starts, len(lines)]):
        end = next((at for at in range(start + 1, end) if NEXT_REPORT.match(lines[at][:200])), end)
        header, *body = lines[start:end]
        if body and RULER.fullmatch(body[0]):
            spans = [dashes.span() for dashes in re.finditer("-+", body[0].expandtabs())]
            titles = TITLE.findall(" ".join(header.split()))
            if len(titles) != len(spans):
                titles = _by_gaps(header)
            tables.append(_table(body[1:], titles, *(_columns(line, titles, spans) for line in body[1:])))
        else:
            delimiter = max(DELIMITERS, key=header.count)
            rows = (
                split_cells(line, delimiter) if line.count('"') % 2 == 0 or delimiter == "|" else []
                for line in body
            )
            tables.append(_table(body, split_cells(header, delimiter), *rows))
    return tables


def _table(lines: list[str], header: list[str], *rows: list[str]) -> StatsTable:
    titles = [(match[1], match[2]) if (match := UNIT.fullmatch(title)) else (title, "") for title in header]
    keys = [title.lower() for title, _ in titles]
    units = {key: unit for key, (_, unit) in zip(keys, titles, strict=True)}
    return StatsTable(units, [dict(zip(keys, row, strict=False)) for row in rows], lines)


def _by_gaps(line: str) -> list[str]:
    return re.split(r"\s{2,}|\t", line.strip())


def _by_ruler(line: str, spans: list[tuple[int, int]]) -> list[str]:
    """Split a shifted row, whose first cell is at one side of its column. Return no cells if it isn't."""
    cells = line.expandtabs().strip()
    for indent in (spans[0][1] - len(_by_gaps(cells)[0]), spans[0][0]):
        row = " " * indent + cells
        gaps = (row[end:start] for (_, end), (start, _) in pairwise(spans))
        if len(row) > spans[1][0] and not any(map(str.strip, gaps)):
            return [*(row[start:end].strip() for start, end in spans[:-1]), row[spans[-1][0] :].strip()]
    return []


def _by_words(line: str, titles: list[str]) -> list[str]:
    """Split a row whose spacing is lost, or return no cells.

    A summary has no empty cell, and only its last has any number of words. A trace's row has no empty cell
    before the columns of a copy, unless it is a copy's.
    """
    words = re.findall(r"[^ \t]+", line)
    if "Instances" in titles:
        rest = iter(words)
        cells = [" ".join(islice(rest, WORDS_IN_COLUMN.get(title, 1))) for title in titles[:-1]]
        name = " ".join(rest)
        return [*cells, name] if re.match(r"[^\d.,#]", name) else []
    if not (match := AFTER_DEVICE.search(" ".join(words))):
        return []
    cells = list(takewhile(lambda word: word[0].isdigit(), words))
    if match[1].startswith("["):  # `[CUDA memset]`
        cells = cells[:2]
    elif not "".join(titles[len(cells) : len(cells) + 1]).startswith("Bytes"):
        return []
    return [*cells, *[""] * (len(titles) - len(cells) - 1), match[1]]


def _columns(line: str, titles: list[str], spans: list[tuple[int, int]]) -> list[str]:
    """Split a row into cells, though pasting may have shifted it, added tabs or narrowed its gaps."""
    cells = _by_gaps(line)
    fitting = cells if len(cells) == len(spans) else []
    if len(cells) == 1 or "\t" in line:
        return _by_words(line, titles) or fitting
    if fitting and WORDS_IN_COLUMN.keys().isdisjoint(titles):
        return fitting
    return _by_ruler(line, spans) or _by_words(line, titles)


def _json_tables(text: str) -> list[StatsTable]:
    tables = []
    for start in re.finditer(r'(?m)^\[\s*\{\s*"(?:Time|Start)', text):
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            rows, _ = json.JSONDecoder().raw_decode(text, start.start())
            cells = [[_json_cell(row.get(title)) for title in rows[0]] for row in rows]
            tables.append(_table(list(map(" ".join, cells)), list(rows[0]), *cells))
    return tables


def _json_cell(value: object) -> str:
    return "" if value is None else unambiguous(value) if isinstance(value, float) else str(value)
