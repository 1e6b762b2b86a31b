"""Nsight Compute's exports, as launches with metrics under ncu's own names and in base units."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from math import isclose, prod
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.metrics import DURATION
from gpt2_prof.core.occupancy import MOST_THREADS
from gpt2_prof.exports.left_out import REPEATED, Row, labelled_totals, left_out
from gpt2_prof.exports.ncu_forms import CutOff, Printed, Run, csv_runs, require_whole
from gpt2_prof.exports.ncu_labels import metric_name
from gpt2_prof.exports.ncu_messages import EXPORT_AGAIN, errors_in, launches_announced, why_no_launch
from gpt2_prof.exports.ncu_text import UNNAMED, text_runs
from gpt2_prof.exports.numbers import AmbiguousNumber, Contradiction, Locale, base_unit, in_order, unambiguous
from gpt2_prof.exports.text import NothingMeasured, csv_text, printable, read_lines

RANGES_COLUMN = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
DEVICE_NAME = "device__attribute_display_name"
INVOCATIONS = "invocations"  # stored among the metrics of a summary's kernel
CAPABILITY = "device__attribute_compute_capability_"
INSTANCES = re.compile(r"\s*[({].*[)};]$")  # `27770 {929}`, `12 (4; 8)`, `7.1 (+3%)`, and wrapped, `12 (4;`
WHOLE = re.compile(
    r"device__attribute_\w+|launch__(?:(?:grid|block)_size|thread_count)|gpc__cycles_elapsed\.max"
    r"|(?!derived)\w+__\w+\.sum"
)
ONLY_DIGITS = re.compile(r"\d[\d.,' ]*")
# What stands for a number that went unmeasured. Any other text is a setting, such as `CachePreferNone`.
UNMEASURED = re.compile(r"(?i)[-+]?(?:nan|inf)\S*|(?:\(!\) *)?n/a|no data|-|#.*")
BYTE_UNITS = {"byte", "byte/block"}


@dataclass(frozen=True)
class Launch:
    kernel: str  # the whole name
    process: int  # numbered from 0
    count: int  # over 1 in a summary, whose metrics are averages
    ranges: tuple[str, ...]  # NVTX push/pop ranges, outermost first
    metrics: dict[str, float | None]

    @property
    def duration_ns(self) -> float | None:
        return self.metrics.get(DURATION)


@dataclass(frozen=True)
class NcuExport:
    launches: list[Launch]
    units: dict[str, str]
    gpu_name: str | None
    compute_capability: str | None
    is_summary: bool  # the order of launches is lost
    runs: int  # how many different ones were added up
    warnings: list[str]  # what was left out, and what ncu reported beside its table

    @property
    def launch_count(self) -> int:
        return sum(launch.count for launch in self.launches)

    @property
    def gpu(self) -> Gpu | None:
        if not (self.gpu_name or self.compute_capability):
            return None
        metrics = self.launches[0].metrics

        def attribute(name: str) -> int | None:
            return int(metrics.get(f"device__attribute_{name}") or 0) or None

        return Gpu(
            name=self.gpu_name or f"unnamed GPU of compute capability {self.compute_capability}",
            unnamed=not self.gpu_name,
            compute_capability=self.compute_capability,
            sm_count=attribute("multiprocessor_count") or int(metrics.get("launch__sm_count") or 0) or None,
            memory_bytes=attribute("total_memory"),
            l2_bytes=attribute("l2_cache_size"),
            shared_bytes_per_sm=attribute("max_shared_memory_per_multiprocessor"),
            max_sm_clock_mhz=(attribute("clock_rate") or 0) / 1e3 or None,
            max_memory_clock_mhz=(attribute("memory_clock_rate") or 0) / 1e3 or None,
        )

    def as_csv(self) -> str:
        """Return the raw page in base units, without host details. `read_ncu` gives the same values back."""
        fields = ["ID", "Process ID", RANGES_COLUMN, "Kernel Name", "CC", DEVICE_NAME]
        fields += ["Invocations"] if self.is_summary else []
        rows: list[Sequence[object]] = [[*fields, *self.units], [*[""] * len(fields), *self.units.values()]]
        for number, launch in enumerate(self.launches):
            ranges = "  ".join(f'"<default domain>:{name}{":none" * 6}"' for name in launch.ranges)
            row = [number, launch.process, ranges, launch.kernel, self.compute_capability, self.gpu_name]
            values = (launch.metrics.get(name, "") for name in self.units)
            cells = ("n/a" if v is None else v if isinstance(v, str) else unambiguous(v) for v in values)
            rows.append([*row, launch.count, *cells] if self.is_summary else [*row, *cells])
        return csv_text(rows, quote_all=True)


def read_ncu(path: Path) -> NcuExport:
    lines = read_lines(path)
    if export := parse_ncu(path, lines):
        return export
    cause = "holds no table of ncu's" if any(map(str.strip, lines)) else "is empty"
    raise InputError(f"{path} {cause}; {EXPORT_AGAIN}")


def parse_ncu(path: Path, lines: list[str]) -> NcuExport | None:
    """Parse any form of ncu's output. Return None if the lines are not ncu's."""
    try:
        printed = [*csv_runs(lines), *text_runs(lines)]
        if runs := [run for run in printed if run.launches]:
            return _export(runs, lines)
    except CutOff as error:
        raise InputError(f"{path} is cut off: {error}; {EXPORT_AGAIN}") from error
    except (AmbiguousNumber, Contradiction) as error:
        raise InputError(f"{path}: {error}; {EXPORT_AGAIN}") from error

    if cause := why_no_launch(lines, has_header=bool(printed)):
        raise NothingMeasured("ncu", f"{path} {cause}")
    return None


@cache
def _column(label: str, unit: str) -> tuple[str, float, str, bool] | None:
    """Return a metric's name, the factor to its base unit, that unit, and whether its values are whole."""
    factor, base = base_unit(unit)
    name = metric_name(label, base)
    if name is None:
        return None
    whole = bool(WHOLE.fullmatch(name)) or (base in BYTE_UNITS and name.startswith("launch__"))
    return name, factor, base, whole and factor == 1


def _launches(printed: list[Printed], units: dict[str, str]) -> list[Launch]:
    """Turn the printed values into numbers, and add each metric's unit to `units`."""
    distinct = {cell for launch in printed for cell in launch.cells}
    numbers = {
        cell: (column, INSTANCES.sub("", cell[2]).removesuffix("%").strip())
        for cell in distinct
        if cell[2] and (column := _column(cell[0], cell[1]))
    }
    locale = Locale((text, column[3]) for column, text in numbers.values())
    values: dict[tuple[str, str, str], float | None] = {}
    launches = []
    processes: dict[str, int] = {}
    for launch in printed:
        metrics: dict[str, float | None] = {}
        for cell in launch.cells:
            if cell not in numbers:
                continue
            (name, factor, unit, whole), text = numbers[cell]
            if cell not in values:
                values[cell] = _value(locale, name, text, factor, unit, whole)
            if metrics.get(name) is None and (values[cell] is not None or UNMEASURED.fullmatch(text)):
                metrics[name] = values[cell]
                units[name] = units.get(name) or unit
        for cell, (least, most) in launch.extremes.items():
            if cell in numbers:
                (name, _, _, whole), average = numbers[cell]
                if not in_order(*(locale.rounded(text, whole) for text in (least, average, most))):
                    raise Contradiction(f"the average of {name} is not between its minimum and its maximum")
        _add_launch_size(launch, metrics, units)
        process = processes.setdefault(launch.fields.get("process id", ""), len(processes))
        count = round(locale.read(launch.fields.get("invocations", ""), whole=True) or 1)
        launches.append(Launch(launch.kernel, process, count, _ranges(launch), metrics))
    return launches


def _export(runs: list[Run], lines: list[str]) -> NcuExport:
    units: dict[str, str] = {}
    read = iter(_launches([launch for run in runs for launch in run.launches], units))
    distinct: list[list[Launch]] = []
    skipped = [row for run in runs for row in run.skipped]
    for run in runs:
        own = list(islice(read, len(run.launches)))
        totals = labelled_totals(list(map(_row, own, run.launches)))
        require_whole([printed for at, printed in enumerate(run.launches) if at not in totals])
        skipped += [own[at].kernel for at in sorted(totals)]
        own = [launch for at, launch in enumerate(own) if at not in totals]
        for launch in own:
            _check(launch)
        if own not in distinct:
            distinct.append(own)
    launches = [launch for own in distinct for launch in own]
    warnings = left_out(skipped) + ([REPEATED] if len(distinct) < len(runs) else [])
    warnings += [*_gaps(runs, launches, lines), *(f"ncu reported: {error}" for error in errors_in(lines)[:3])]
    if len(distinct) == 1 and (processes := len({launch.process for launch in launches})) > 1:
        warnings.append(f"The totals add up {processes} processes.")

    first = runs[0].launches[0].fields
    name = first.get(DEVICE_NAME) or first.get("device name") or first.get("device", "")
    major, minor = (launches[0].metrics.get(CAPABILITY + part) for part in ("major", "minor"))
    capability = first.get("cc", "").replace(",", ".") or (f"{major:g}.{minor or 0:g}" if major else "")
    capability += ".0" if capability.isdecimal() else ""
    gpu_name = printable(name) if re.search(r"[A-Za-z]{3}", name) else None
    is_summary = any("invocations" in launch.fields for run in runs for launch in run.launches)
    return NcuExport(launches, units, gpu_name, capability or None, is_summary, len(distinct), warnings)


def _check(launch: Launch) -> None:
    """Raise a Contradiction if metrics that follow from each other disagree. A summary's averages may."""
    metrics, kernel = launch.metrics, printable(launch.kernel, 60)
    grid, block, threads = (metrics.get(f"launch__{n}") for n in ("grid_size", "block_size", "thread_count"))
    if block and block > MOST_THREADS:
        raise Contradiction(f"{kernel} has a block of {block:g} threads, which no GPU runs")
    if launch.count > 1:
        return
    if grid and block and threads and not isclose(grid * block, threads, rel_tol=0.02):
        raise Contradiction(f"{kernel} has {threads:.0f} threads, but {grid:g} blocks of {block:g}")
    cycles, hz = (metrics.get(f"gpc__cycles_elapsed.{n}") for n in ("max", "avg.per_second"))
    # They come from different replays, so only a wrong unit or a misread number is certain to show.
    if cycles and hz and (ns := launch.duration_ns) and not 0.01 < cycles / hz * 1e9 / ns < 100:
        raise Contradiction(f"{kernel} can't take {cycles:.0f} cycles at {hz / 1e6:g} MHz in {ns:g} ns")


def _row(launch: Launch, printed: Printed) -> Row:
    printed_by_ncu = launch.kernel.islower() and (printed.fields.get("cc") or printed.fields.get("grid size"))
    ns, filled = (launch.duration_ns or 0) * launch.count, sum(map(bool, printed.fields.values()))
    return Row([] if printed_by_ncu else [launch.kernel], ns, filled)


def _gaps(runs: list[Run], launches: list[Launch], lines: list[str]) -> Iterator[str]:
    """Yield a warning for each sign that the file lacks launches, or their names or times."""
    total = sum(launch.count for launch in launches)
    if unnamed := sum(launch.kernel == UNNAMED for launch in launches):
        yield f"Metrics without a readable kernel line count as launches of `{UNNAMED}`: {unnamed}."
    numbers = (
        {int(n) for launch in run.launches if (n := launch.fields.get("id", "")[:9]).isdecimal()}
        for run in runs
    )
    if missing := sum(max(own) - min(own) + 1 - len(own) for own in numbers if own):
        yield f"Gaps in the IDs show that the file lacks {missing} of {total + missing} launches."
    elif (announced := launches_announced(lines)) > total:
        yield f"ncu profiled {announced} launches, but the file has the results of only {total}."
    if not (timed := sum(launch.count for launch in launches if launch.duration_ns)):
        yield f"No duration was measured; add {DURATION} to the metrics."
    elif timed < total:
        yield f"Only {timed} of {total} launches have a duration."


def _value(locale: Locale, name: str, text: str, factor: float, unit: str, whole: bool) -> float | None:
    try:
        value = locale.read(text, whole)
    except AmbiguousNumber as error:
        raise AmbiguousNumber(f"in {name}, {error}") from error
    if value is None and unit and not name.startswith("launch__") and ONLY_DIGITS.fullmatch(text):
        raise AmbiguousNumber(f"in {name}, the digits of {printable(text, 40)!r} are grouped in no known way")
    if name == DURATION and value is not None:
        if unit != "ns":
            raise AmbiguousNumber(
                f"the duration {text} has {f'the unknown unit {unit!r}' if unit else 'no unit'}"
            )
        if value <= 0:  # what ncu prints for a launch that failed
            return None
    if value is None or factor == 1:
        return value
    return float(f"{value * factor:.15g}")  # 1.76 us is 1760 ns, not 1760.0000000000002


def _add_launch_size(launch: Printed, metrics: dict[str, float | None], units: dict[str, str]) -> None:
    """Add or check the grid's and the block's size, which every form prints as `(32, 8, 1)`."""
    for part in ("grid", "block"):
        name, sizes = f"launch__{part}_size", re.findall(r"\d{1,10}", launch.fields.get(f"{part} size", ""))
        if len(sizes) != 3 or not (size := prod(map(int, sizes))):
            continue
        if (stated := metrics.get(name)) is None:
            metrics[name] = float(size)
            units.setdefault(name, "")
        elif not isclose(stated, size, rel_tol=0.01):
            kernel = printable(launch.kernel, 60)
            raise Contradiction(
                f"{kernel} has a {part} of {' x '.join(sizes)}, but a {part} size of {stated:g}"
            )


def _ranges(launch: Printed) -> tuple[str, ...]:
    """Return a launch's NVTX ranges. Each reads `"domain:name:six more fields"`; a name may hold colons."""
    cell = next((value for title, value in launch.fields.items() if "push/pop" in title), "")
    return tuple(level.partition(":")[2].rsplit(":", 6)[0] for level in re.findall(r'"([^"]*)"', cell))
