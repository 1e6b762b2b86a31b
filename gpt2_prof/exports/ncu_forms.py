"""The forms of ncu's CSV, each brought to one list of launches whose values are still text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise, repeat

from gpt2_prof.exports.numbers import base_unit
from gpt2_prof.exports.text import DELIMITERS, split_cells

KERNEL_FIELDS = ("kernel name", "demangled name", "function name", "mangled name")
LAUNCH_FIELDS = (*KERNEL_FIELDS, "id", "process id", "device", "cc", "grid size", "block size", "invocations")
ROW_NUMBER = re.compile(r"\d+(?:[., ]\d{3})*(?:[.,]0)?")  # pandas writes an ID column with a gap as floats
LETTER = re.compile(r"[^\W\d]")
HEADER = re.compile(r"(?i)(?:kernel|function|demangled|mangled)[ _]name")
GLUED_HEADER = re.compile(r'"ID","Process ID"|"Process ID","Process Name"')
TRANSPOSED = re.compile(rf'(?i)\s*"?ID"?([{DELIMITERS}])\s*"?\d')
UNIT_IN_NAME = re.compile(r"(.*?)\s*\[([^\[\]]*)\]")


class CutOff(ValueError):
    """Output that ends too early. The message says where."""


@dataclass
class Printed:
    """One launch as ncu printed it or, in a summary, several that are alike."""

    fields: dict[str, str]  # by column name in lower case
    cells: list[tuple[str, str, str]] = field(default_factory=list)  # label, unit, value
    extremes: dict[tuple[str, str, str], list[str]] = field(default_factory=dict)  # of a summary's cells

    def add(self, label: str, unit: str, *values: str) -> None:
        """Add a metric's value or, in a summary, its minimum, maximum and average."""
        self.cells.append((label, unit, values[-1]))
        if len(values) == 3:
            self.extremes[self.cells[-1]] = list(values[:2])

    @property
    def kernel(self) -> str:
        return next((self.fields[name] for name in KERNEL_FIELDS if self.fields.get(name)), "")


@dataclass
class Run:
    """What one ncu command printed."""

    launches: list[Printed] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # damaged rows


@dataclass
class CsvLine:
    number: int
    cells: list[str]
    open_quote: bool


def csv_runs(lines: list[str]) -> list[Run]:
    """Return each run of ncu whose CSV table is among the lines."""
    headers = [(at, *found) for at, line in enumerate(lines) if (found := _header(line))]
    if not headers:
        return _transposed(lines)
    runs: list[Run] = []
    ends = [*(at for at, _, _ in headers[1:]), len(lines)]
    for (at, delimiter, header), end in zip(headers, ends, strict=True):
        rows = [
            CsvLine(number, split_cells(line, delimiter), line.count('"') % 2 == 1)
            for number, line in enumerate(lines[at + 1 : end], at + 2)
            if line.strip(f'{delimiter}" ')
        ]
        read = _long if "metric name" in map(_key, header) else _wide
        skipped: list[str] = []
        runs += _runs(read(header, rows, skipped), skipped)
    return runs


def _runs(launches: list[Printed], skipped: list[str]) -> list[Run]:
    """Split the launches into runs where an ID repeats, since tables may be joined under one header."""
    runs, seen = [Run(skipped=skipped)], set[str | None]()
    for launch in launches:
        if (number := launch.fields.get("id")) and number in seen:
            runs.append(Run())
            seen.clear()
        seen.add(number)
        runs[-1].launches.append(launch)
    return runs


def _key(title: str) -> str:
    return _label_and_unit(title)[0].lower().replace("_", " ") if "__" not in title else title.lower()


def _label_and_unit(title: str) -> tuple[str, str]:
    """Split a title such as the GUI's `gpu__time_duration.sum [us]`."""
    match = UNIT_IN_NAME.fullmatch(title) if title.endswith("]") else None
    return (match[1], match[2]) if match else (title, "")


def _header(line: str) -> tuple[str, list[str]] | None:
    if not HEADER.search(line):
        return None
    if not line.startswith('"') and (glued := GLUED_HEADER.search(line)):
        line = line[glued.start() :]
    for delimiter in DELIMITERS:
        cells = split_cells(line, delimiter)
        keys = set(map(_key, cells))
        measures = keys & {"id", "process id", "metric name"} or any("__" in cell for cell in cells)
        if (
            keys & set(KERNEL_FIELDS)
            and measures
            and keys - {*KERNEL_FIELDS, ""}
            and not _is_transposed(cells)
        ):
            while not cells[-1]:
                cells.pop()
            return delimiter, cells
    return None


def _is_transposed(cells: list[str]) -> bool:
    """Whether the cells are a row of the GUI's form, such as `Function Name,my__kernel`, and no header."""
    return _key(cells[0]) in KERNEL_FIELDS and not any(
        "." in cell or _key(cell) == "metric name" for cell in cells
    )


def _data_rows(keys: list[str], rows: list[CsvLine], needed: int, skipped: list[str]) -> Iterator[CsvLine]:
    """Yield the table's rows of `needed` cells or more, without the program's output among them."""
    kernel = next(keys.index(name) for name in KERNEL_FIELDS if name in keys)
    numbered = next((keys.index(name) for name in ("id", "process id") if name in keys), None)
    process = keys.index("process id") if "process id" in keys else kernel
    previous = None
    for row in rows:
        is_numbered = numbered is None or ROW_NUMBER.fullmatch("".join(row.cells[numbered : numbered + 1]))
        if len(row.cells) >= (needed + 1 if row.open_quote and is_numbered else needed):
            is_named = LETTER.search(row.cells[kernel])
            if is_numbered and is_named:
                previous = row
                yield row
            elif (is_named or (is_numbered and numbered is not None and not row.cells[kernel])) and (
                process == kernel or ROW_NUMBER.fullmatch(row.cells[process])
            ):
                skipped.append(f"{row.cells[0]} {row.cells[kernel]}")
        elif is_numbered and numbered is not None and (row.open_quote or len(row.cells) > process):
            # Output of the program's, or another table of ncu's, may start with a number too.
            foreign = previous and process != kernel and row.cells[process:][:1] != [previous.cells[process]]
            if row.open_quote or not foreign:
                raise CutOff(f"line {row.number} ends in the middle of a row")


def _long(header: list[str], rows: list[CsvLine], skipped: list[str]) -> list[Printed]:
    """Read the details page or the per-kernel summary: a row per metric, with rows of rules among them."""
    keys = [_key(title) for title in header]
    value = next((keys.index(name) for name in ("metric value", "average") if name in keys), None)
    if value is None or "metric unit" not in keys:
        raise CutOff("its header lacks Metric Unit or Metric Value")
    label, unit = keys.index("metric name"), keys.index("metric unit")
    described = [at for at, key in enumerate(keys) if key in LAUNCH_FIELDS or "push/pop" in key]
    identity = [at for at in described if keys[at] in ("id", "process id") or "id" not in keys]
    naming = [at for at, key in enumerate(keys) if key in ("section name", "metric name", "body item label")]
    values = [*(keys.index(name) for name in ("minimum", "maximum") if name in keys), value]
    launches: list[Printed] = []
    latest: dict[tuple[str, ...], tuple[Printed, list[str]]] = {}  # with its first metric
    for row in _data_rows(keys, rows, max(*values, label, unit, *described, *naming) + 1, skipped):
        same = tuple(row.cells[at] for at in identity)
        metric = [*(row.cells[at] for at in naming), base_unit(row.cells[unit])[1]]
        if same not in latest or (row.cells[label] and metric == latest[same][1]):
            launches.append(Printed({keys[at]: row.cells[at] for at in described}))
            latest[same] = launches[-1], metric
        if row.cells[label]:
            latest[same][0].add(*(row.cells[at] for at in (label, unit, *values)))
    return launches


def require_whole(launches: list[Printed]) -> None:
    """Raise CutOff if the last launch has only the first of the others' metrics."""
    if len(launches) > 1:
        *others, last = ([label for label, _, _ in launch.cells] for launch in launches)
        if all(len(last) < len(other) and other[: len(last)] == last for other in others):
            raise CutOff(f"its last launch has only {len(last)} of {len(others[-1])} metrics")


def _wide(header: list[str], rows: list[CsvLine], skipped: list[str]) -> list[Printed]:
    """Read the raw page: a row per launch, under a row of units unless the titles hold them."""
    keys = [_key(title) for title in header]
    kernel = next(keys.index(name) for name in KERNEL_FIELDS if name in keys)
    nameless = [row.cells for row in rows if row.cells[kernel : kernel + 1] == [""]]
    units = max(nameless, key=lambda cells: sum(any(map(str.isalpha, cell)) for cell in cells), default=[])
    titles = [
        (label, unit or below)
        for (label, unit), below in zip(map(_label_and_unit, header), chain(units, repeat("")), strict=False)
    ]
    return [_from_columns(keys, titles, row.cells) for row in _data_rows(keys, rows, len(header), skipped)]


def _from_columns(keys: list[str], titles: list[tuple[str, str]], values: list[str]) -> Printed:
    cells = [(label, unit, value) for (label, unit), value in zip(titles, values, strict=False)]
    return Printed(dict(zip(keys, values, strict=False)), cells)


def _transposed(lines: list[str]) -> list[Run]:
    """Read the GUI's export: a row per metric and a column per launch."""
    starts = [(at, match[1]) for at, line in enumerate(lines) if (match := TRANSPOSED.match(line))]
    launches = []
    for (start, delimiter), (end, _) in pairwise([*starts, (len(lines), "")]):
        block = [line for line in lines[start:end] if line.strip(f'{delimiter}" ')]
        rows = [cells for line in block if len(cells := split_cells(line, delimiter)) > 1]
        keys, titles = [_key(row[0]) for row in rows], [_label_and_unit(row[0]) for row in rows]
        if not set(keys) & set(KERNEL_FIELDS):
            continue
        columns = [at for at, cell in enumerate(rows[0]) if cell.isdecimal()]
        if block[-1].count('"') % 2 or len(rows[-1]) <= max(columns, default=0):
            raise CutOff("its last line ends in the middle of a row")
        launches += [
            _from_columns(keys, titles, ["".join(row[at : at + 1]) for row in rows]) for at in columns
        ]
    return _runs(launches, []) if launches else []
