"""What ncu prints without --csv: a line for each kernel, then its metrics between rulers."""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

from gpt2_prof.exports.ncu_forms import CutOff, Printed, Run
from gpt2_prof.exports.ncu_labels import metric_name
from gpt2_prof.exports.numbers import Contradiction, base_unit
from gpt2_prof.exports.text import printable

UNNAMED = "unnamed"
# After the name, since 2022.3: `(9, 4, 1)x(32, 8, 1), Context 1, Stream 7, Device 0, CC 8.6`.
# Before: `, 2022-Mar-01 10:00:00, Context 1, Stream 7`. The line may be wrapped at any space.
AFTER_NAME = re.compile(
    r"(?:(?P<grid>\([\d,\s]{5,40}\))\s?x\s?(?P<block>\([\d,\s]{5,40}\))|,\s\d{4}-\w+-\d+\s[\d:]+)"
    r"(?P<rest>(?:,\s(?:Context|Stream|Device|CC|Invocations)\s\d+(?:[.,' \u202f]\d+)*)+)"
)
DETAIL = re.compile(r"(CC|Invocations)\s([\d.,' \u202f]*\d)")
PROCESS = re.compile(r"\s*\[(\d+)\]\s.*@")
CONNECTED = re.compile(r"==PROF== Connected to process (\d+)")
RULER = re.compile(r"\s*-{3,}(?:\s+-+){2,4}\s*")
HEADER = re.compile(r"\s*Metric\s+Name(?:\s*$|\s+M(?!etric\s+Type))")
WHOLE_HEADER = re.compile(r"Unit\s.*(?:Value|Average)")
OLD_WIDTHS = [70, 15, 30]  # of the columns before 2022.3, which have no header
NUMBER = re.compile(r"[-+]?(?:\d[^A-Za-z;(){}]*(?:[eE][-+]?\d+)?|nan|inf)|n/a")
INSTANCES = re.compile(r"(?<=\d)[ \t]+[({][-+\d].*")
MOST_NAME_LINES = 200
CLIPPED = "its lines are clipped or wrapped within the column of values"


class _Reader:
    def __init__(self) -> None:
        self.runs: list[Run] = [Run()]
        self.process = ""
        self.awaited: set[str] = set()  # processes of this run whose results are still to come
        self.loose: list[str] = []  # the lines since the last table, among them any kernel's
        self.sections: set[str] = set()  # of the current launch. The raw page has none.
        self.section = ""  # whose table has yet to begin
        self.launch: Printed | None = None
        self.spans: list[tuple[int, int]] = []  # of the columns, while within a table
        self.in_header = False
        self.has_headers = False
        self.may_have_ended = False  # the table

    def read(self, line: str) -> None:
        if RULER.fullmatch(line):
            # A ruler closes a table, unless it is the one under the table's header.
            opens = self.in_header or not self.spans
            self.take_launches()
            self.spans = _spans(line) if opens and self.launch else []
            self.in_header = self.may_have_ended = False
        elif HEADER.match(line):
            if not WHOLE_HEADER.search(line):
                raise CutOff(CLIPPED)
            self._begin_table()
        elif line.split()[:1] == ["Section:"]:
            self.take_launches()
            self.section, self.spans = " ".join(line.split()), []
        elif match := CONNECTED.search(line):
            self._end_run()
            self.awaited.add(match[1])
        elif match := PROCESS.match(line):
            self.take_launches()
            if match[1] not in self.awaited:
                self._end_run()
            self.awaited.discard(match[1])
            self.process = match[1]
        elif not line.strip():
            # The raw page has no sections, and no ruler under its table.
            self.may_have_ended = bool(
                self.launch and self.launch.cells and not (self.sections or self.section)
            )
        elif not self._take_row(line):
            self.loose.append(re.sub(r"[ \t]+", " ", line))

    def take_launches(self) -> None:
        for fields in _kernel_lines(self.loose):
            self._begin_launch(fields)
        self.loose = []

    def _begin_launch(self, fields: dict[str, str]) -> None:
        self.launch, self.sections, self.spans = Printed(fields | {"process id": self.process}), set(), []
        self.runs[-1].launches.append(self.launch)

    def _begin_table(self) -> None:
        """Begin a table. If the current launch has had it already, it belongs to one whose line is lost."""
        self.take_launches()
        if not self.launch or self.section in self.sections or (self.launch.cells and not self.sections):
            self._begin_launch({"kernel name": UNNAMED})
        self.sections |= {self.section} - {""}
        self.section, self.in_header, self.has_headers = "", True, True

    def _end_run(self) -> None:
        self.take_launches()
        if self.launch:
            self.runs.append(Run())
            self.launch, self.awaited, self.spans = None, set(), []

    def _take_row(self, line: str) -> bool:
        if not (self.launch and self.spans) or "==" in line or AFTER_NAME.search(line):
            return False
        cells = _by_ruler(line.strip(), self.spans)
        if not cells and ("__" in line or not self.may_have_ended):  # or else it may be the program's output
            cells = _by_words(line.strip(), self.spans)
        if not cells:
            return False
        widths = [end - start for start, end in self.spans]
        if not self.has_headers and widths[:2] == OLD_WIDTHS[:2] and widths < OLD_WIDTHS:
            raise CutOff(CLIPPED)
        self.launch.add(*cells)
        return True


def _spans(ruler: str) -> list[tuple[int, int]]:
    """Return where each column starts and ends, counted from the first, with one space between them."""
    return [dashes.span() for dashes in re.finditer("-+", " ".join(ruler.split()))]


def _by_ruler(row: str, spans: list[tuple[int, int]]) -> list[str]:
    """Split a row that is as wide as the ruler, whatever its indent. Return no cells for any other."""
    gaps = (row[end:start] for (_, end), (start, _) in pairwise(spans))
    if len(row) != spans[-1][1] or "\t" in row or any(map(str.strip, gaps)):
        return []
    cells = [row[start:end].strip() for start, end in spans]
    return [] if any("  " in cell for cell in cells) else cells


def _by_words(row: str, spans: list[tuple[int, int]]) -> list[str]:
    """Split a row whose spacing has changed. Return no cells unless it has a value and a known label."""
    words = re.findall(r"[^ \t]+", INSTANCES.sub("", row).replace("(!)", ""))
    values = list(takewhile(NUMBER.fullmatch, reversed(words)))[::-1]
    words = words[: len(words) - len(values)]
    if not (words and values):
        return []
    label, unit = " ".join(words), ""
    if not metric_name(label, unit):
        label, unit = " ".join(words[:-1]), words[-1]
    if not metric_name(label, base_unit(unit)[1]):
        return []
    if "  " in row and "\t" not in row and spans[-1][0] < len(row) < spans[-1][1]:
        raise CutOff(f"the value of {label} ends before its column does, so it may lack digits")
    if len(spans) == 3:
        return [label, unit, " ".join(values)]  # spaces may group its digits
    if len(values) != len(spans) - 2:
        raise Contradiction(f"this row does not fit its table's columns: {printable(row, 100)}")
    return [label, unit, *values]


def text_runs(lines: list[str]) -> list[Run]:
    """Return each run of ncu whose plain text is among the lines."""
    if not any(map(RULER.fullmatch, lines)):
        return []
    reader = _Reader()
    for line in lines:
        reader.read(line)
    if (reader.spans and not reader.may_have_ended) or reader.in_header:
        raise CutOff("it ends within a table")
    reader.take_launches()
    return [run for run in reader.runs if any(launch.cells for launch in run.launches)]


def _kernel_lines(lines: list[str]) -> Iterator[dict[str, str]]:
    """Yield each kernel's name, sizes and details from lines that may be wrapped.

    ncu wraps a line at a space and indents the rest. A terminal wraps it anywhere, and does not.
    """
    pieces = (
        line if before.startswith(" ") and not line.startswith((" ", "=")) else f"\n{line}"
        for before, line in pairwise(["", *lines])
    )
    text, start = "\n".join(line.strip() for line in "".join(pieces).split("\n")), 0
    for match in AFTER_NAME.finditer(text):
        details = {name.lower(): value for name, value in DETAIL.findall(match["rest"])}
        sizes = {"grid size": match["grid"] or "", "block size": match["block"] or ""}
        yield {"kernel name": _name(text[start : match.start()])} | sizes | details
        start = match.end()


def _name(text: str) -> str:
    """Return a kernel's name: the fewest last lines of the text whose brackets are all opened."""
    name = ""
    for line in reversed(text.strip().split("\n")[-MOST_NAME_LINES:]):
        name = f"{line} {name}".strip()
        opened, closed = (sum(map(name.count, brackets)) for brackets in ("(<", ")>"))
        if opened >= closed and not name.startswith(("(", "<")):
            break
    return name or UNNAMED
