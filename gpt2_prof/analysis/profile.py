"""Where one variant's GPU time goes at one shape, part by part."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpt2_prof.analysis.counters import Counters, ratio
from gpt2_prof.analysis.timeline import Timeline
from gpt2_prof.core import Shape, Work
from gpt2_prof.ops import GROUPS, PARTS
from gpt2_prof.ops.op import Group


class KernelConfig(NamedTuple):
    kernel: str
    kernel_full: str
    blocks: float | None
    threads: float | None
    registers: float | None


@dataclass(frozen=True)
class PartProfile:
    """One part in one variant at one shape. Times are per pass, in the profile's clock."""

    name: str
    variant: str
    shape: Shape | None
    ms: float
    calls: float | None
    launches: float
    main: KernelConfig  # the costliest, if there are several
    signature: frozenset[KernelConfig]
    counters: Counters | None  # of one call
    work: Work | None
    tensor: bool
    floor_ms: float | None

    @property
    def blocks(self) -> float | None:
        return self.main.blocks

    @property
    def of_floor(self) -> float | None:
        """1 at the floor; above it only where the data stays in L2."""
        return ratio(self.floor_ms, self.ms)

    @property
    def flops_per_s(self) -> float | None:
        return self.work.flops * self.calls / self.ms * 1000 if self.work and self.calls else None

    @property
    def bytes_per_s(self) -> float | None:
        """Of the bytes that it needs to move, whatever it does move."""
        return self.work.bytes * self.calls / self.ms * 1000 if self.work and self.calls else None


@dataclass(frozen=True)
class Profile:
    variant: str
    shape: Shape | None
    clock: Literal["nsys", "ncu"]  # ncu only where there is no trace
    parts: Mapping[str, PartProfile]
    timeline: Timeline | None = None  # of the median pass
    whole_pass: bool = True  # otherwise the times are of whatever an imported file holds

    def comparable(self, other: "Profile") -> bool:
        """On one clock, and of the same work."""
        if (self.clock, self.shape, self.whole_pass) != (other.clock, other.shape, other.whole_pass):
            return False
        launches = [{name: part.launches for name, part in p.parts.items()} for p in (self, other)]
        return self.whole_pass or launches[0] == launches[1]

    @property
    def ms(self) -> float:
        return sum(part.ms for part in self.parts.values())

    @property
    def pass_ms(self) -> float:
        """With the gaps between launches, where a trace shows them."""
        return self.ms + (self.timeline.idle_ms if self.timeline else 0)

    def among(self, names: Iterable[str]) -> list[PartProfile]:
        return [self.parts[name] for name in names if name in self.parts]

    def ms_of(self, names: Iterable[str]) -> float:
        return sum(part.ms for part in self.among(names))

    def costliest(self, names: Iterable[str] = PARTS) -> PartProfile | None:
        return max(self.among(names), key=lambda part: part.ms, default=None)

    @property
    def groups(self) -> dict[Group, float]:
        return {group: ms for group, names in GROUPS.items() if (ms := self.ms_of(names))}

    @property
    def groups_by_cost(self) -> list[Group]:
        return sorted(self.groups, key=self.share_of, reverse=True)

    @property
    def largest_group(self) -> Group:
        return self.groups_by_cost[0]

    def share_of(self, group: Group) -> float:
        return self.ms_of(GROUPS[group]) / self.ms
