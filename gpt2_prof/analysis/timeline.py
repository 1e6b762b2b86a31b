"""One pass as nsys traced it: when the GPU sat idle, and what the host was doing meanwhile."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate

from gpt2_prof.core.containers import grouped

# Calls that make the host wait or the driver work, none of which a forward pass needs. Each has a letter.
LETTERS = {
    "E": re.compile("cudaEventCreateWithFlags"),
    "D": re.compile("cudaEventDestroy"),
    "M": re.compile(r"cu(da)?(Malloc|MemAlloc|HostAlloc)(?!\w*Async)"),
    "F": re.compile(r"cu(da)?(Free|MemFree)(?!\w*Async)"),
    "S": re.compile(r"cu\w*Synchronize"),
    "X": re.compile(r"cu(da)?(\w*Create|GetDeviceProp|Memcpy(ToSymbol)?$)"),
    ".": re.compile(r"cu\w*Launch"),
}
# A trace shows no cuBLAS call, only what cublasCreate and cublasDestroy ask of the runtime.
NEW_HANDLE, END_OF_HANDLE = re.compile("F?(?:M*E){16,}"), re.compile("(?:S+D+F+)+S?")
HANDLE = "cublasCreate"


@dataclass(frozen=True, slots=True)
class Event:
    """A launch on the GPU or an API call on the host."""

    name: str
    part: str
    call_index: int | None
    start_ns: int
    duration_ns: int

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.duration_ns


@dataclass(frozen=True)
class HostWork:
    """One call that the team's ops repeat. Freeing counts with allocating, and destroying with creating."""

    call: str
    count: int  # in a pass
    parts: list[str]  # where it is made
    traced_idle_ms: float  # the gaps in which it is the host's main work. The tracer lengthens them.
    release: str | None  # the call that undoes it, if the ops make that too
    by_part: Mapping[str, int] = field(default_factory=dict)  # its count in each

    @property
    def calls(self) -> list[str]:
        return [self.call, self.release] if self.release else [self.call]


@cache
def _letter(call: str) -> str:
    return next((letter for letter, pattern in LETTERS.items() if pattern.match(call)), "")


def _as_written(op_call: Sequence[Event]) -> Iterator[tuple[str, int, Event]]:
    """Yield each costly runtime call, under the name that the team wrote, with 1 where such a call begins."""
    calls = [call for call in op_call if _letter(call.name)]
    letters = "".join(_letter(call.name) for call in calls)
    made = list(NEW_HANDLE.finditer(letters))
    handles = [*made, *END_OF_HANDLE.finditer(letters)] if made else []
    inside = {at for match in handles for at in range(*match.span())}
    starts, allocation = {match.start() for match in made}, letters.find("M")
    for at, (letter, call) in enumerate(zip(letters, calls, strict=True)):
        if at in inside:
            yield HANDLE, at in starts, call
        elif letter == "F" and allocation >= 0:
            yield calls[allocation].name, 0, call
        elif letter not in "D.":
            yield call.name, 1, call


def _release(name: str, calls: Sequence[Event]) -> str | None:
    if name == HANDLE:
        return "cublasDestroy" if any(_letter(call.name) == "D" for call in calls) else None
    return next((call.name for call in calls if call.name != name and _letter(call.name) == "F"), None)


@dataclass(frozen=True)
class Timeline:
    launches: Sequence[Event]  # by start
    api_calls: Sequence[Event]

    @property
    def _handovers(self) -> Iterator[tuple[float, Event]]:
        """Each launch after the first, with the time at which all the earlier ones have ended."""
        busy_until = accumulate((launch.end_ns for launch in self.launches), max)
        return zip(busy_until, self.launches[1:], strict=False)

    @cached_property
    def gaps(self) -> list[tuple[float, float]]:
        return [(end, later.start_ns) for end, later in self._handovers if later.start_ns > end]

    @cached_property
    def span_ms(self) -> float:
        return (max(launch.end_ns for launch in self.launches) - self.launches[0].start_ns) / 1e6

    @cached_property
    def idle_ms(self) -> float:
        return sum(end - start for start, end in self.gaps) / 1e6

    @cached_property
    def overlap_ms(self) -> float:
        """The launches' times less the GPU's busy time, which differ if some ran side by side."""
        return sum(max(0.0, min(end, later.end_ns) - later.start_ns) for end, later in self._handovers) / 1e6

    @property
    def graph_launches(self) -> int:
        return sum("GraphLaunch" in call.name for call in self.api_calls)

    @cached_property
    def host_work(self) -> list[HostWork]:
        """The ops' costly calls, costliest first. The closing synchronize is the tool's, and is left out."""
        by_op = grouped((c for c in self.api_calls if c.call_index is not None), lambda c: c.call_index)
        calls = [written for op_call in by_op.values() for written in _as_written(op_call)]
        ends = [end for _, end in self.gaps]
        overlaps: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for name, _, call in calls:
            for gap in range(bisect_right(ends, call.start_ns), len(ends)):
                if self.gaps[gap][0] >= call.end_ns:
                    break
                overlaps[gap][name] += min(ends[gap], call.end_ns) - max(self.gaps[gap][0], call.start_ns)
        idle_ns: dict[str, float] = defaultdict(float)
        for gap, by_name in overlaps.items():
            idle_ns[max(by_name, key=by_name.__getitem__)] += ends[gap] - self.gaps[gap][0]
        found = (
            HostWork(
                name,
                sum(n for _, n, _ in own),
                list(dict.fromkeys(c.part for *_, c in own)),
                idle_ns[name] / 1e6,
                _release(name, [call for *_, call in own]),
                Counter(call.part for _, begins, call in own if begins),
            )
            for name, own in grouped(calls, lambda written: written[0]).items()
        )
        return sorted((work for work in found if work.count), key=lambda work: -work.traced_idle_ms)

    def middle_layer(self) -> "Timeline | None":
        """Return the events from the middle layer's first layernorm up to the next layer's."""
        norms = (e.call_index for e in self.launches if "layernorm" in e.part.split("+"))
        calls = [index for index in dict.fromkeys(norms) if index is not None]
        if len(calls) < 3:
            return None
        first = (len(calls) - 1) // 4 * 2
        inside = range(calls[first], calls[first + 2])
        return Timeline(
            [e for e in self.launches if e.call_index in inside],
            [e for e in self.api_calls if e.call_index in inside],
        )
