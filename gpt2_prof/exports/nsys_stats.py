"""The kernels in the output of `nsys stats` or `nsys profile --stats=true`, of any version."""

import re
from dataclasses import dataclass
from math import inf, isclose, prod
from pathlib import Path
from typing import NamedTuple

from gpt2_prof.core import InputError
from gpt2_prof.exports.left_out import REPEATED, Row, labelled_totals, left_out
from gpt2_prof.exports.numbers import AmbiguousNumber, Contradiction, Locale, Rounded, base_unit, in_order
from gpt2_prof.exports.stats_tables import StatsTable, find_tables
from gpt2_prof.exports.text import NothingMeasured, csv_text, printable

REMEDY = "give the .sqlite export, or the output of `LC_ALL=C nsys stats --report cuda_gpu_kern_sum`"
SIGNS = re.compile(
    r"Executing '\w+' stats report|(?:Processing|Running) \[.*\.(?:py|sqlite)|SKIPPED: .* does not contain"
    r"|ERROR: Report '.*' could not be found|Generating '.*\.qdstrm'|No reports were generated"
)
NO_KERNELS = re.compile(r"does not contain CUDA (?:kernel|trace) data")
GRID, BLOCK = ("grdx", "grdy", "grdz"), ("blkx", "blky", "blkz")
TIMES = ("total time", "start", "duration")
FRACTIONS = ("time", "avg", "average", "med", "stddev")  # also where the unit is ns
NUMBERS = (*FRACTIONS, "min", "minimum", "max", "maximum", "instances", *TIMES)
# Several reports list the same launches. These are their columns, the most telling first.
REPORTS = ({"start", "grdx", "name"}, {"instances", "gridxyz", "name"}, {"instances", "name"}, {"category"})
CLIPPED = ("…", "...")
LIKE_A_ROW = re.compile(r"\W*\d[\d.,]*\W+[\d#].*\d.*[A-Za-z]")


@dataclass(frozen=True)
class StatsKernel:
    name: str  # the text format cuts it at 100 characters
    count: int
    total_ns: int
    start_ns: int | None = None
    blocks: int | None = None
    threads: int | None = None
    registers: int | None = None


@dataclass(frozen=True)
class NsysStats:
    kernels: list[StatsKernel]  # in order of launch, unless it is a summary
    runs: int  # how many different tables were added up
    warnings: list[str]

    @property
    def is_summary(self) -> bool:
        return self.kernels[0].start_ns is None

    def as_csv(self) -> str:
        """Return the kernel table in nsys's own layout, without whatever else the log held."""
        if self.is_summary:
            totals = ([k.total_ns, k.count, k.blocks, k.threads, k.name] for k in self.kernels)
            return csv_text([["Total Time (ns)", "Instances", "GridXYZ", "BlockXYZ", "Name"], *totals])
        launches = ([k.start_ns, k.total_ns, k.blocks, k.threads, k.registers, k.name] for k in self.kernels)
        return csv_text([["Start (ns)", "Duration (ns)", "GrdX", "BlkX", "Reg/Trd", "Name"], *launches])


def parse_stats(path: Path, lines: list[str]) -> NsysStats | None:
    """Parse the kernel tables of nsys. Return None if the lines are not from nsys."""
    tables = find_tables(lines)
    cells = (
        (key, row[key], table) for table in tables for row in table.rows for key in NUMBERS if key in row
    )
    locale = Locale({(cell, _is_whole(table, key)) for key, cell, table in cells})
    read: list[_Listing] = []
    warnings = []
    for report, table in sorted(((_report(table), table) for table in tables), key=lambda pair: pair[0]):
        try:
            listing = _listing(report, table, locale) if report < len(REPORTS) else None
        except (AmbiguousNumber, Contradiction) as error:
            if not read or report == read[0].report:
                raise InputError(f"{path}: {error}; {REMEDY}") from error
            warnings.append(f"Left out another of the file's kernel tables: {error}.")
            continue
        if not (listing and listing.kernels):
            continue
        if same := next(filter(listing.repeats, read), None):
            warnings += [REPEATED] if same.report == report else []
        else:
            read.append(listing)
    if read:
        if any(listing.report == 0 and listing.kernels[0].start_ns is None for listing in read):
            warnings.append(
                "nsys clipped the trace's start times, so it is read as a summary of its kernels."
            )
        return NsysStats(
            kernels=[kernel for listing in read for kernel in listing.kernels],
            runs=sum(listing.runs for listing in read),
            warnings=[
                *left_out([line for listing in read for line in listing.skipped]),
                *dict.fromkeys(warnings),
            ],
        )

    if any(map(NO_KERNELS.search, lines)):
        raise NothingMeasured(
            "nsys",
            f"{path} has no kernel table, as no GPU work was captured (nsys found no CUDA kernel data); "
            "profile again on a GPU node with `-t cuda,nvtx`",
        )
    if any(
        "total time" in table.units and table.units.keys() & {"avg", "average"} for table in tables
    ) or any(map(SIGNS.search, lines)):
        raise NothingMeasured("nsys", f"{path} comes from nsys, but has no kernel table; {REMEDY}")
    return None


class _Entry(NamedTuple):
    """A row that has a time: a kernel's, a copy's or a total."""

    kernel: StatsKernel
    share: float | None  # in per cent
    cells: dict[str, str]
    line: str


@dataclass(frozen=True)
class _Listing:
    """The kernels of one table."""

    report: int  # an index of REPORTS
    kernels: list[StatsKernel]
    runs: int
    skipped: list[str]
    is_rounded: bool  # its times are in a larger unit than ns

    def repeats(self, other: "_Listing") -> bool:
        if self.report == other.report:
            return self.kernels == other.kernels
        counts, ns = (
            [sum(getattr(kernel, field) for kernel in listing.kernels) for listing in (self, other)]
            for field in ("count", "total_ns")
        )
        return counts[0] == counts[1] and isclose(
            *ns, rel_tol=0.05 if self.is_rounded or other.is_rounded else 0
        )


def _report(table: StatsTable) -> int:
    return next((at for at, columns in enumerate(REPORTS) if columns <= table.units.keys()), len(REPORTS))


def _is_whole(table: StatsTable, key: str) -> bool:
    return key not in FRACTIONS and table.units[key] in ("", "ns", "nsec")


def _listing(report: int, table: StatsTable, locale: Locale) -> _Listing:
    def number(row: dict[str, str], key: str) -> int | None:
        value = locale.read(row[key], _is_whole(table, key)) if row.get(key) else None
        factor, unit = (
            base_unit(table.units[key] or "ns") if value is not None and key in TIMES else (1, "ns")
        )
        if unit != "ns" or abs((value or 0) * factor) > 1e18:
            raise Contradiction(f"{row[key]} {table.units[key]} is not a time that nsys prints")
        if value and _is_whole(table, key) and not value.is_integer():
            raise Contradiction(f"{row[key]!r} in the column {key!r} is not a whole number")
        return None if value is None else round(value * factor)

    def size(row: dict[str, str], joined: str, apart: tuple[str, ...]) -> int | None:
        if any(row.get(key, "").endswith(CLIPPED) for key in (joined, *apart)):
            return None
        sizes = row[joined].split() if joined in row else [row[key] for key in apart if key in row]
        digits = [re.sub(r"\D", "", size)[:10] for size in sizes]
        return prod(map(int, digits)) if digits and all(digits) else None

    is_trace = "start" in table.units
    time = "duration" if is_trace else "total time"
    # nsys sizes the columns by the first rows, and clips a later start that is longer.
    has_starts = is_trace and not any(row.get("start", "").endswith(CLIPPED) for row in table.rows)
    entries, skipped = [], []
    for row, line in zip(table.rows, table.lines, strict=True):
        if clipped := [row[key] for key in (time, "instances") if row.get(key, "").endswith(CLIPPED)]:
            raise Contradiction(f"nsys clipped the number {printable(clipped[0], 40)} to fit its column")
        start = number(row, "start") if has_starts else None
        count = number(row, "instances") if "instances" in table.units else 1
        if (total := number(row, time)) is None or not count or (has_starts and start is None):
            skipped += [line] if total or LIKE_A_ROW.match(line[:300]) else []
            continue
        sizes = size(row, "gridxyz", GRID), size(row, "blockxyz", BLOCK), number(row, "reg/trd")
        kernel = StatsKernel(row.get("name") or row.get("operation", ""), count, total, start, *sizes)
        entries.append(_Entry(kernel, locale.read(row.get("time", "").removesuffix("%").strip()), row, line))

    # A trace has no shares to show how much is missing, so it may lose only a stray row.
    if len(skipped) > (1 + len(entries) // 1000 if entries else 0) and (is_trace or not entries):
        raise Contradiction(
            f"rows don't fit the kernel table's columns, such as: {printable(skipped[0], 80)}"
        )
    totals = _totals(entries)
    skipped += [entries[at].line for at in sorted(totals)]
    entries = [entry for at, entry in enumerate(entries) if at not in totals]
    if not all(entry.kernel.name for entry in entries):
        raise Contradiction("the kernel table is cut off in the middle of a row")
    kernels = []
    for kernel, _, row, line in entries:
        if row.get("category", "CUDA_KERNEL") == "CUDA_KERNEL" and (row.get("grdx") or not is_trace):
            kernels.append(kernel)
        elif is_trace and not kernel.name.startswith("["):  # `[CUDA memset]`
            skipped.append(line)
    kernels.sort(key=lambda kernel: kernel.start_ns or 0)
    runs = _runs(entries)
    if not is_trace:
        _check_summary(entries, runs, table, locale)
    return _Listing(report, kernels, runs, skipped, table.units.get(time) not in ("", "ns", "nsec"))


def _check_summary(entries: list[_Entry], runs: int, table: StatsTable, locale: Locale) -> None:
    """Raise a Contradiction if a summary's totals, averages, extremes and shares disagree."""

    def time(entry: _Entry, *keys: str) -> Rounded | None:
        key = next((key for key in keys if key in entry.cells), "")
        printed = locale.rounded(entry.cells[key], _is_whole(table, key)) if key else None
        return printed and printed.times(base_unit(table.units[key] or "ns")[0])

    wholes, summed = [], Rounded(0, 0)  # the time of all rows, by each row's share and by adding them up
    for entry in entries:
        if not (total := time(entry, "total time")):
            continue
        summed = Rounded(summed.least + total.least, summed.most + total.most)
        name, each = printable(entry.kernel.name, 60), total.times(1 / entry.kernel.count)
        least, most = time(entry, "min", "minimum"), time(entry, "max", "maximum")
        average = time(entry, "avg", "average")
        if not in_order(each, average, each):
            raise Contradiction(f"the total time of {name} is not its average times its launches")
        if not all(in_order(least, middle, most) for middle in (each, time(entry, "med"))):
            raise Contradiction(f"the times of {name} are not between its minimum and its maximum")
        if entry.share is not None and entry.share >= 0:
            error = 1 if entry.share.is_integer() and "." not in entry.cells["time"] else 0.11
            longest = 100 * total.most / (entry.share - error) if entry.share > error else inf
            wholes.append(Rounded(100 * total.least / (entry.share + error), longest))
    if runs == 1 and wholes and not all(in_order(whole, summed, whole) for whole in wholes):
        raise Contradiction("the kernels' total times don't match their shares, so a row may be missing")


def _totals(entries: list[_Entry]) -> set[int]:
    """Return the indexes of the rows that are totals.

    Whatever its label, such a row has half of all launches and time, but not half as its share.
    """
    rows = [
        Row([e.kernel.name, e.cells.get("time", "")], e.kernel.total_ns, sum(map(bool, e.cells.values())))
        for e in entries
    ]
    count, ns = sum(e.kernel.count for e in entries), sum(e.kernel.total_ns for e in entries)
    fullest = max((row.filled for row in rows), default=0)
    halves = {at for at, entry in enumerate(entries) if isclose(entry.share or 0, 50, abs_tol=1)}
    unlabelled = {
        at
        for at, (kernel, share, cells, _) in enumerate(entries)
        if 2 * kernel.count == count
        and isclose(2 * kernel.total_ns, ns, rel_tol=0.002)
        and "start" not in cells
        and ((share or 0) > 99 or rows[at].filled < fullest)
        and not any(kernel.name == other.kernel.name for other in entries if other.kernel is not kernel)
    }
    return (labelled_totals(rows) or unlabelled) - halves


def _runs(entries: list[_Entry]) -> int:
    """Return how many runs a table holds, since one run's shares add up to 100%.

    Each share is rounded to a tenth, and older versions round down.
    """
    shares = [entry.share for entry in entries if entry.share is not None]
    if not shares or len(shares) < len(entries):
        return 1
    share, slack = sum(shares), 0.1 * len(shares) + 0.05
    # Where a comma is the decimal mark, nsys loses the tenths and prints 37,0 for 37.9.
    lacks_tenths = all(re.search(r"[,\u066b]0$", entry.cells["time"]) for entry in entries)
    if share < 100 - (len(shares) if lacks_tenths else slack):
        raise Contradiction(f"the kernel table is cut off: its rows add up to {share:.1f} % of the time")
    if share <= 100 + (0.5 * len(shares) if all(map(float.is_integer, shares)) else slack):
        return 1
    if abs(share - 100 * round(share / 100)) > slack:
        raise Contradiction(f"the kernel table has rows too many: they add up to {share:.1f} % of the time")
    return round(share / 100)
