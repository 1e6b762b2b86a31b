"""The tables in what `nsys stats` prints, whatever its --format. Reports are told apart by their columns."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from gpt2_prof.exports.text import DELIMITERS, split_cells

HEADER = re.compile(r"(?i)total time|start ?\([^)]+\).*duration")
RULER = re.compile(r"\s*-{2,}(?:\s+-{2,})+\s*")
# nsys writes these to stderr, so in a job's log they can land in the middle of a row.
INTERRUPTION = re.compile(r"SKIPPED: .*\n")
NEXT_REPORT = re.compile(
    r"\s*(?:\*\* |\[\d+/\d+\] |Processing \[|Running \[|Generated:|.* Statistics\b.*:"
    r'|Section: |"(?:Process )?ID",)'  # ncu's
)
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
            spans = [dashes.span() for dashes in re.finditer("-+", body[0])]
            tables.append(_table(body[1:], *(_columns(line, spans) for line in (header, *body[1:]))))
        else:
            delimiter = max(DELIMITERS, key=header.count)
            rows = (
                split_cells(line, delimiter) * (line.count('"') % 2 == 0 or delimiter == "|") for line in body
            )
            tables.append(_table(body, split_cells(header, delimiter), *rows))
    return tables


def _table(lines: list[str], header: list[str], *rows: list[str]) -> StatsTable:
    titles = [(match[1], match[2]) if (match := UNIT.fullmatch(title)) else (title, "") for title in header]
    keys = [title.lower() for title, _ in titles]
    units = {key: unit for key, (_, unit) in zip(keys, titles, strict=True)}
    return StatsTable(units, [dict(zip(keys, row, strict=False)) for row in rows], lines)


def _columns(line: str, spans: list[tuple[int, int]]) -> list[str]:
    """By the gaps where no cell is empty, which survives a lost indent; otherwise by the ruler."""
    cells = re.split(r"\s{2,}|\t", line.strip())
    if len(cells) == len(spans):
        return cells
    if any(line[end:start].strip() for (_, end), (start, _) in pairwise(spans)):
        return []
    return [*(line[start:end].strip() for start, end in spans[:-1]), line[spans[-1][0] :].strip()]


def _json_tables(text: str) -> list[StatsTable]:
    tables = []
    for start in re.finditer(r'(?m)^\[\s*\{\s*"(?:Time|Start)', text):
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            rows, _ = json.JSONDecoder().raw_decode(text, start.start())
            cells = [[_json_cell(row.get(title)) for title in rows[0]] for row in rows]
            tables.append(_table(list(map(" ".join, cells)), list(rows[0]), *cells))
    return tables


def _json_cell(value: object) -> str:
    return "" if value is None else f"{value:.9f}" if isinstance(value, float) else str(value)
