"""ncu's counters for each line of one op's kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.diagnoses.lines import LEAST_SHARE
from gpt2_prof.exports.ncu_source import LineCounters

LEAST_EXCESS = 1.05
# The fields of LineCounters that have an ideal.
TRAFFIC = {"loads": "load_sectors", "stores": "store_sectors", "shared": "wavefronts"}


class Excess(NamedTuple):
    access: str  # one of TRAFFIC
    ratio: float  # to the line's ideal
    is_costly: bool  # it is a notable share of the kernel's traffic of that kind


class LineCount(NamedTuple):
    warp_time: float  # as a share of the kernel's
    excesses: Sequence[Excess]


@dataclass(frozen=True)
class LineCounts:
    by_place: Mapping[Place, LineCount]
    samples: int
    elsewhere: float  # the share of the warps' time outside the team's files


def _sum(lines: Sequence[LineCounters], field: str) -> int:
    return sum(max(0, getattr(line, field)) for line in lines)


def _excesses(own: Sequence[LineCounters], totals: Mapping[str, int]) -> list[Excess]:
    counts = {access: (_sum(own, field), _sum(own, f"ideal_{field}")) for access, field in TRAFFIC.items()}
    return [
        Excess(access, actual / ideal, actual - ideal >= LEAST_SHARE * totals[access])
        for access, (actual, ideal) in counts.items()
        if ideal and actual >= LEAST_EXCESS * ideal
    ]


def counts_by_line(counters: Counters) -> LineCounts:
    """Return each line's figures. Code outside the team's files counts in the totals, as in the advice."""
    lines = counters.lines_without_copies
    samples, totals = _sum(lines, "samples"), {access: _sum(lines, name) for access, name in TRAFFIC.items()}
    places = grouped(lines, lambda n: Place(n.file, n.line) if n.file and n.line else None)
    counts = {
        place: LineCount(_sum(own, "samples") / (samples or 1), _excesses(own, totals))
        for place, own in places.items()
        if place
    }
    telling = {place: count for place, count in counts.items() if any(count)}
    return LineCounts(telling, samples, _sum(places[None], "samples") / (samples or 1))
