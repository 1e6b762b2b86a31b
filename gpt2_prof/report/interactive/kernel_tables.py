"""Every op of every variant, with its time and its counters, in tables that can be sorted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpt2_prof.analysis.profile import PartKey, PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.units import MISSING, number, percent, times
from gpt2_prof.core.words import capital, sentences
from gpt2_prof.ops import label
from gpt2_prof.report.interactive.cases import (
    COUNTERS,
    ShownCase,
    limiter_text,
    measured_on,
    telling_counters,
)


class Value(NamedTuple):
    text: str
    number: float | None = None  # what it is sorted by


class SortableRow(NamedTuple):
    variant: str
    op: str
    kernel: str
    place: Place | None  # where the team defines the kernel
    values: Sequence[Value]
    part: PartKey


@dataclass(frozen=True)
class KernelTable:
    title: str
    caption: str
    header: Sequence[str]  # of the rows' values
    align: str
    rows: Sequence[SortableRow]
    names_kernels: bool = True


def _value(number: float | None, write: Callable[[float], str]) -> Value:
    return Value(MISSING) if number is None else Value(write(number), number)


def _row(part: PartProfile, case: ShownCase, values: Sequence[Value]) -> SortableRow:
    source = case.results.sources[part.variant]
    place = None if part.in_library else source.code.definition(part.main.kernel)
    place = place and source.own(place)
    return SortableRow(part.variant, label(part.name), part.main.kernel, place, values, case.key(part))


def _time_values(part: PartProfile, profile: Profile, results: Results) -> list[Value]:
    launches = _value(part.launches, "{:,.0f}".format)
    if part.wrong:
        return [Value("wrong"), Value(MISSING), Value(MISSING), launches, Value(MISSING)]
    return [
        _value(part.ms, number),
        _value(part.ms / profile.ms if profile.right else None, percent),
        _value(part.ms / part.floor_ms if part.floor_ms else None, times),
        launches,
        Value(limiter_text(part, results) or MISSING),
    ]


def _times(case: ShownCase) -> Iterator[KernelTable]:
    """Yield one table of times for each clock, so that sorting never mixes them."""
    for (clock, whole), profiles in grouped(case.profiles, lambda p: (p.clock, p.whole_pass)).items():
        parts = [
            (part, profile)
            for profile in profiles
            for part in sorted(profile.parts.values(), key=lambda part: (part.wrong, -part.ms))
        ]
        span = f"per {case.unit}" if whole else "of whatever launches each file holds"
        caption = sentences(
            f"GPU time {span}, by {clock} on "
            f"{measured_on(case.results)}. A row has all of an op's launches, and names the costliest "
            "kernel. Its share is of that variant's GPU time.",
            not all(case.results.comparable(profiles[0], other) for other in profiles)
            and "These variants' times can't be set against each other.",
            any(part.wrong for part, _ in parts)
            and "“wrong”: the op is not shown to be right at this shape.",
        )
        rows = [_row(part, case, _time_values(part, whose, case.results)) for part, whose in parts]
        header = ["ms", "Share", "Over floor", "Launches", "Limiter"]
        yield KernelTable(f"{capital(case.title)}: times ({clock})", caption, header, "rrrrl", rows)


def _counters(case: ShownCase) -> Iterator[KernelTable]:
    counted = [part for profile in case.profiles for part in profile.parts.values() if part.counters]
    rows = []
    for part in counted:
        if counters := telling_counters(part, case.results):
            stall = counters.main_stall
            waits = Value(f"{stall.reason} {percent(stall.share)}", stall.share) if stall else Value(MISSING)
            values = (_value(metric.of(counters), metric.write) for metric in COUNTERS)
            rows.append(_row(part, case, [*values, waits]))
    caption = sentences(
        f"Counters of one call, by ncu on {measured_on(case.results)}. A dash means that none were counted, "
        "or that no stall takes a fifth of a warp's time. FP32 kernels can show a little tensor activity.",
        len(rows) < len(counted)
        and "Wrong ops are left out, and so are kernels whose counters are `printf`'s.",
    )
    header = [*(metric.title for metric in COUNTERS), "Main stall"]
    if rows:
        yield KernelTable(
            f"{capital(case.title)}: counters", caption, header, "r" * len(header), rows, names_kernels=False
        )


def kernel_tables(cases: Sequence[ShownCase]) -> list[KernelTable]:
    return [table for case in cases for table in (*_times(case), *_counters(case))]
