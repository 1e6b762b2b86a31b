"""The kernels in the output of `nsys stats` or `nsys profile --stats=true`, of any version."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.exports.numbers import AmbiguousNumber, Locale, base_unit
from gpt2_prof.exports.stats_tables import StatsTable, find_tables
from gpt2_prof.exports.text import NothingMeasured

REMEDY = "give the .sqlite export, or the output of `LC_ALL=C nsys stats --report cuda_gpu_kern_sum`"
SIGNS = re.compile(
    r"Executing '\w+' stats report|(?:Processing|Running) \[.*\.(?:py|sqlite)|SKIPPED: .* does not contain"
    r"|ERROR: Report '.*' could not be found|Generating '.*\.qdstrm'|No reports were generated"
)
NO_KERNELS = re.compile(r"does not contain CUDA (?:kernel|trace) data")
GRID, BLOCK = ("grdx", "grdy", "grdz"), ("blkx", "blky", "blkz")
TIMES = ("total time", "start", "duration")
NUMBERS = ("time", "avg", "average", "med", "stddev", "instances", *TIMES)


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

    @property
    def is_summary(self) -> bool:
        return self.kernels[0].start_ns is None

    def as_csv(self) -> str:
        """In nsys's own layout, without whatever else the log held."""
        rows: list[list[object]]
        if self.is_summary:
            rows = [["Total Time (ns)", "Instances", "GridXYZ", "BlockXYZ", "Name"]]
            rows += [[k.total_ns, k.count, k.blocks, k.threads, k.name] for k in self.kernels]
        else:
            rows = [["Start (ns)", "Duration (ns)", "GrdX", "BlkX", "Reg/Trd", "Name"]]
            rows += [[k.start_ns, k.total_ns, k.blocks, k.threads, k.registers, k.name] for k in self.kernels]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue()


def parse_stats(path: Path, lines: list[str]) -> NsysStats | None:
    """None if the lines are not from nsys."""
    tables = find_tables(lines)
    cells = (
        (key, row[key], table) for table in tables for row in table.rows for key in NUMBERS if key in row
    )
    locale = Locale({(cell, _is_whole(table, key)) for key, cell, table in cells})
    # Several reports list the same launches, so only the most telling kind counts.
    for columns in (
        {"start", "grdx", "name"},
        {"instances", "gridxyz", "name"},
        {"instances", "name"},
        {"category"},
    ):
        chosen = [table for table in tables if columns <= table.units.keys()]
        try:
            runs = list(dict.fromkeys(run for table in chosen if (run := tuple(_kernels(table, locale)))))
        except (AmbiguousNumber, Incomplete) as error:
            raise InputError(f"{path}: {error}; {REMEDY}") from error
        if runs:
            return NsysStats([kernel for run in runs for kernel in run], len(runs))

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


class Incomplete(ValueError):
    pass


def _is_whole(table: StatsTable, key: str) -> bool:
    return key not in ("time", "avg", "average", "med", "stddev") and table.units[key] in ("", "ns", "nsec")


def _kernels(table: StatsTable, locale: Locale) -> Iterator[StatsKernel]:
    def number(row: dict[str, str], key: str) -> int | None:
        value = locale.read(row[key], _is_whole(table, key)) if row.get(key) else None
        factor, unit = (
            base_unit(table.units[key] or "ns") if value is not None and key in TIMES else (1, "ns")
        )
        if unit != "ns" or abs((value or 0) * factor) > 1e18:
            raise Incomplete(f"{row[key]} {table.units[key]} is not a time that nsys prints")
        return None if value is None else round(value * factor)

    def size(row: dict[str, str], joined: str, apart: tuple[str, ...]) -> int | None:
        sizes = row[joined].split() if joined in row else [row[key] for key in apart if key in row]
        digits = [re.sub(r"\D", "", size)[:10] for size in sizes]
        return prod(map(int, digits)) if digits and all(digits) else None

    shares = []
    for row in table.rows:
        start, count = number(row, "start"), number(row, "instances") if "instances" in table.units else 1
        total = number(row, "duration" if "start" in table.units else "total time")
        if total is None or not count:
            continue
        if not (name := row.get("name") or row.get("operation")):
            raise Incomplete("the kernel table is cut off in the middle of a row")
        shares.append(locale.read(row.get("time", "").removesuffix("%").strip()))
        blocks, threads = size(row, "gridxyz", GRID), size(row, "blockxyz", BLOCK)
        if row.get("category", "CUDA_KERNEL") == "CUDA_KERNEL" and (start is None or blocks):
            yield StatsKernel(name, count, total, start, blocks, threads, number(row, "reg/trd"))

    # Each share is rounded to a tenth, and older versions round down.
    share = sum(share or 0 for share in shares)
    if shares and None not in shares and share < 100 - 0.1 * len(shares) - 0.05:
        raise Incomplete(f"the kernel table is cut off: its rows add up to {share:.1f} % of the time")
