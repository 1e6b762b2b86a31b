"""One pass as nsys traced it: when the GPU sat idle, and what the host was doing meanwhile."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

# Calls that make the host wait or the driver work, none of which a forward pass needs.
HOST_WORK = re.compile(
    r"cu(da)?(Malloc|MemAlloc|HostAlloc|Free|MemFree|\w*Synchronize|\w*Create|GetDeviceProp)"
)


@dataclass(frozen=True)
class Event:
    """A launch on the GPU or an API call on the host."""

    name: str
    part: str
    call_index: int | None
    start_ns: float
    duration_ns: float

    @property
    def end_ns(self) -> float:
        return self.start_ns + self.duration_ns


@dataclass(frozen=True)
class HostWork:
    calls: dict[str, int]  # by name, commonest first
    parts: list[str]  # where they are made
    idle_ms: float  # the GPU's idle gaps that such a call overlaps


@dataclass(frozen=True)
class Timeline:
    launches: Sequence[Event]  # by start
    api_calls: Sequence[Event]

    @cached_property
    def gaps(self) -> list[tuple[float, float]]:
        busy_until = accumulate((launch.end_ns for launch in self.launches), max)
        pairs = zip(busy_until, self.launches[1:], strict=False)
        return [(end, following.start_ns) for end, following in pairs if following.start_ns > end]

    @cached_property
    def span_ms(self) -> float:
        return (max(launch.end_ns for launch in self.launches) - self.launches[0].start_ns) / 1e6

    @cached_property
    def idle_ms(self) -> float:
        return sum(end - start for start, end in self.gaps) / 1e6

    @property
    def idle_share(self) -> float:
        return self.idle_ms / self.span_ms

    @cached_property
    def host_work(self) -> HostWork | None:
        """Only calls inside an op count: the pass's closing synchronize is the tool's own."""
        calls = [c for c in self.api_calls if c.call_index is not None and HOST_WORK.match(c.name)]
        if not calls:
            return None
        starts = [call.start_ns for call in calls]
        latest_end = list(accumulate((call.end_ns for call in calls), max))
        idle_ns = sum(
            end - start
            for start, end in self.gaps
            if (begun := bisect_left(starts, end)) and latest_end[begun - 1] > start
        )
        names = dict(Counter(call.name for call in calls).most_common())
        return HostWork(names, list(dict.fromkeys(call.part for call in calls)), idle_ns / 1e6)

    def middle_layer(self) -> "Timeline | None":
        """From one layer's first layernorm up to the next layer's."""
        norms = list(dict.fromkeys(e.call_index for e in self.launches if e.part == "layernorm"))
        calls = [index for index in norms if index is not None]
        if len(calls) < 3:
            return None
        first = (len(calls) - 1) // 4 * 2
        inside = range(calls[first], calls[first + 2])
        return Timeline(
            [e for e in self.launches if e.call_index in inside],
            [e for e in self.api_calls if e.call_index in inside],
        )
