"""Where one variant's GPU time goes at one shape, part by part."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.timeline import HostWork, Timeline
from gpt2_prof.core import Shape, Work
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import GROUPS, OTHER, PARTS, PRODUCTS, replaced_by
from gpt2_prof.ops.fused import RESTRUCTURED
from gpt2_prof.ops.op import Group
from gpt2_prof.workloads.forward import FORWARD

SLIGHT_OVERLAP = 0.01  # of a pass. The tracer's and the timer's lengths of it differ by more.
NOT_KERNELS = ("memcpy", "memset")  # how a trace's names for those begin
SPLIT_ATTENTION = ("qk", "softmax", "pv", "layout")


def steps_of(part: str) -> tuple[str, ...]:
    """Return the steps of GPT-2's order that one call of a part performs, or has a share in."""
    if part in (OTHER, RESTRUCTURED):
        return ()
    return ("attention",) if part in (*SPLIT_ATTENTION, "attention") else replaced_by(part) or (part,)


def _lies_within(part: str, fused: str) -> bool:
    inner, outer = steps_of(part), steps_of(fused)
    return any(outer[at : at + len(inner)] == inner for at in range(len(outer)))


class KernelConfig(NamedTuple):
    kernel: str
    kernel_full: str
    blocks: float | None
    threads: float | None
    registers: float | None


class HelperKernel(NamedTuple):
    """A launch beside a product's own: a conversion, a transpose, a copy, the adding of the bias."""

    config: KernelConfig
    ms: float


class KernelTotal(NamedTuple):
    """What one kernel does for a part, in a pass."""

    launches: float
    ms: float
    config: KernelConfig | None = None  # its costliest
    counters: Counters | None = None  # of its launches in one call
    in_library: bool = False


class AboveFloor(NamedTuple):
    group: Group
    ms: float


class PartKey(NamedTuple):
    variant: str
    name: str
    shape: Shape | None
    phase: str = ""  # of generation; none in a forward pass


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
    counters: Counters | None  # of one call, without its helpers. They may be several kernels': see `alone`.
    work: Work | None
    arithmetic: Arithmetic | None  # None for a product of which nothing shows it
    floor_ms: float | None
    helpers: Sequence[HelperKernel] = ()
    main_launches: float = 0  # of the main kernel, in a pass
    in_library: bool = False  # the main kernel is cuBLAS's
    wrong: bool = False  # its op fails verification at this shape
    steps: Mapping[str, float] = field(default_factory=dict)  # how often it performs each, in a pass
    pieces: Sequence[tuple["PartProfile", float]] = ()  # if it is a sum of parts: each, and its calls in that
    by_kernel: Mapping[str, KernelTotal] = field(default_factory=dict)  # empty in a sum of parts
    is_side_kernel: bool = False  # it stands for a kernel beside the part's main one
    ignores_mask: bool = False  # it is QK^T or PV by a library, over whole heads

    @property
    def key(self) -> PartKey:
        return PartKey(self.variant, self.name, self.shape)

    def share(self, calls: float) -> "PartProfile":
        """Return the part scaled to this number of calls."""
        scale = calls / (self.calls or calls)
        return replace(
            self,
            ms=self.ms * scale,
            calls=calls,
            launches=self.launches * scale,
            main_launches=self.main_launches * scale,
            floor_ms=self.floor_ms and self.floor_ms * scale,
            helpers=[helper._replace(ms=helper.ms * scale) for helper in self.helpers],
            steps={step: n * scale for step, n in self.steps.items()},
            by_kernel={
                kernel: own._replace(launches=own.launches * scale, ms=own.ms * scale)
                for kernel, own in self.by_kernel.items()
            },
        )

    def _only(self, config: KernelConfig) -> "PartProfile":
        own = self.by_kernel[config.kernel]
        alone = replace(
            self,
            ms=own.ms,
            launches=own.launches,
            main=config,
            signature=frozenset(other for other in self.signature if other.kernel == config.kernel),
            counters=own.counters,
            helpers=(),
            main_launches=own.launches,
            in_library=own.in_library,
            by_kernel={config.kernel: own},
        )
        if config.kernel == self.main.kernel:
            return alone
        return replace(alone, work=None, floor_ms=None, arithmetic=None, is_side_kernel=True)

    @cached_property
    def alone(self) -> "PartProfile":
        """The part with only its main kernel's time and counters, against the whole op's floor.

        Whatever names that kernel must rest on this.
        """
        others = self.by_kernel.keys() - {self.main.kernel, *(h.config.kernel for h in self.helpers)}
        return self._only(self.main) if others else self

    @cached_property
    def side_kernels(self) -> list["PartProfile"]:
        """Each of its other kernels by itself, the costliest first. They have no floor."""
        configs = (own.config for kernel, own in self.by_kernel.items() if kernel != self.main.kernel)
        own = (
            self._only(config) for config in configs if config and not config.kernel.startswith(NOT_KERNELS)
        )
        return sorted(own, key=lambda part: -part.ms)

    @property
    def kernels(self) -> list["PartProfile"]:
        """Each of its kernels by itself, the main one first."""
        return [self.alone, *self.side_kernels]

    @property
    def tensor(self) -> bool:
        return self.arithmetic not in (None, Arithmetic.FP32)

    @property
    def kernel_ms(self) -> float:
        """Its time without the helper kernels."""
        return self.ms - sum(helper.ms for helper in self.helpers)

    @property
    def main_ms(self) -> float:
        """The time of its main kernel alone, where that is known."""
        return self.by_kernel[self.main.kernel].ms if self.main.kernel in self.by_kernel else self.kernel_ms

    @property
    def own_helpers(self) -> list[HelperKernel]:
        """Its helper kernels, without the memsets by which cuBLAS clears its workspace."""
        return [helper for helper in self.helpers if helper.config.blocks or not self.in_library]

    @property
    def above_floor_ms(self) -> float:
        return max(0.0, self.ms - (self.floor_ms or 0))

    @property
    def blocks(self) -> float | None:
        return self.main.blocks

    @property
    def of_floor(self) -> float | None:
        """Its speed as a share of the floor's. That exceeds 1 only where the data stays in L2."""
        return ratio(self.floor_ms, self.kernel_ms)

    @property
    def flops_per_s(self) -> float | None:
        return self.work.flops * self.calls / self.kernel_ms * 1000 if self.work and self.calls else None

    @property
    def bytes_per_s(self) -> float | None:
        """The rate for the bytes that it needs to move, whatever it does move."""
        return self.work.bytes * self.calls / self.kernel_ms * 1000 if self.work and self.calls else None


def _summed(pieces: Sequence[tuple[PartProfile, float]], like: PartProfile) -> PartProfile:
    """Return several parts as one that does the work of `like`. The costliest gives it its kernel."""
    shares = [part.share(calls) for part, calls in pieces]
    floors = [part.floor_ms for part in shares if part.name != "layout"]
    return replace(
        max(shares, key=lambda part: part.ms),
        name=like.name,
        ms=sum(part.ms for part in shares),
        calls=like.calls,
        launches=sum(part.launches for part in shares),
        signature=frozenset().union(*(part.signature for part in shares)),
        counters=None,
        work=like.work,
        floor_ms=sum(filter(None, floors)) if all(floors) else None,
        helpers=[helper for part in shares for helper in part.helpers],
        wrong=any(part.wrong for part in shares),
        steps=like.steps,
        pieces=pieces,
        by_kernel={},
    )


@dataclass(frozen=True)
class Profile:
    variant: str
    shape: Shape | None
    clock: Literal["nsys", "ncu"]  # ncu only where there is no trace
    parts: Mapping[str, PartProfile]
    timeline: Timeline | None = None  # of the median pass
    whole_pass: bool = True  # otherwise the times are of whatever an imported file holds
    timed_ms: float | None = None  # the pass without a profiler
    right: bool = True  # nothing shows its logits to be wrong at this shape
    printed_lines: int | None = None  # in a pass
    phase: str = FORWARD

    @property
    def launches(self) -> dict[str, float]:
        """The number of launches in each part."""
        return {name: part.launches for name, part in self.parts.items()}

    @property
    def ms(self) -> float:
        return sum(part.ms for part in self.parts.values())

    @property
    def by_cost(self) -> list[PartProfile]:
        """Its parts, costliest first."""
        return sorted(self.parts.values(), key=lambda part: -part.ms)

    @property
    def busy_ms(self) -> float:
        """The time with a launch running, which is less than `ms` where launches run side by side."""
        overlap = self.timeline.overlap_ms if self.timeline else 0.0
        return self.ms - overlap if overlap > SLIGHT_OVERLAP * self.ms else self.ms

    @property
    def overlaps(self) -> bool:
        """Whether launches share the GPU, so that each takes longer although nothing got slower."""
        return self.busy_ms < 0.95 * self.ms

    @property
    def idle_ms(self) -> float:
        """The gaps between launches. A tracer lengthens them, so the timer has the last word."""
        traced = self.timeline.idle_ms if self.timeline else 0.0
        return min(traced, max(0.0, self.timed_ms - self.busy_ms)) if self.timed_ms else traced

    def idle_ms_in(self, work: HostWork) -> float:
        traced = self.timeline.idle_ms if self.timeline else 0
        return self.idle_ms * work.traced_idle_ms / traced if traced else 0

    @property
    def pass_ms(self) -> float:
        """The one length that is ever quoted for this pass."""
        return self.timed_ms or self.busy_ms + self.idle_ms

    def within_pass(self, ms: float) -> float:
        """Return a saving from the profiler's times, cut down if those are longer than the timer allows."""
        scale = self.pass_ms / self.ms
        return min(ms * scale if scale < 0.98 else ms, 0.99 * self.pass_ms)

    @property
    def has_floors(self) -> bool:
        floors = [part.floor_ms for part in self.parts.values() if part.name not in ("layout", OTHER)]
        return bool(floors) and all(floors)

    @property
    def arithmetic(self) -> list[Arithmetic]:
        """The kinds of arithmetic that its matrix products use."""
        return [kind for kind in Arithmetic if any(part.arithmetic is kind for part in self.among(PRODUCTS))]

    def launches_kernel(self, kernel: str) -> bool:
        return any(kernel in part.by_kernel for part in self.parts.values())

    def among(self, names: Iterable[str]) -> list[PartProfile]:
        return [self.parts[name] for name in names if name in self.parts]

    def ms_of(self, names: Iterable[str]) -> float:
        return sum(part.ms for part in self.among(names))

    def counterpart(self, new: PartProfile) -> PartProfile | None:
        """Return what this pass spends on the work that `new` does in another, if that can be told."""
        same = self.parts.get(new.name)
        if same and (same.steps == new.steps or not (same.steps and new.steps)):
            return same
        if same and new.name != RESTRUCTURED and new.calls:  # the other calls are fused in one of the two
            return same.share(new.calls)
        if new.name in SPLIT_ATTENTION or not new.steps:
            return None
        wanted, pieces = dict(new.steps), []
        # The widest first, since single steps can make up whatever they leave.
        for part in sorted(self.parts.values(), key=lambda part: -len(part.steps)):
            fits = part.name == RESTRUCTURED or new.name == RESTRUCTURED or _lies_within(part.name, new.name)
            if not (fits and part.steps and part.calls):
                continue
            share = min(1.0, *(wanted.get(step, 0) / n for step, n in part.steps.items()))
            if share > 0.99 or (share > 0 and part.name != RESTRUCTURED):
                pieces.append((part, share * part.calls))
                if part.name not in SPLIT_ATTENTION:
                    wanted |= {step: wanted[step] - share * n for step, n in part.steps.items()}
        if "attention" in wanted:
            wanted["attention"] -= sum(calls for part, calls in pieces if part.name == "softmax")
        return _summed(pieces, new) if pieces and max(wanted.values()) < 0.01 else None

    def above_floor_ms(self, group: Group) -> float:
        """The permutes around attention's products are no product, and have no floor."""
        return sum(part.above_floor_ms for part in self.among(GROUPS[group]) if part.name != "layout")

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

    @property
    def most_above_floor(self) -> AboveFloor | None:
        """Where tuning has the most to gain, which need not be where the most time goes."""
        group = max(self.groups, key=self.above_floor_ms)
        ms = self.within_pass(self.above_floor_ms(group))
        return AboveFloor(group, ms) if self.has_floors and ms else None

    @property
    def host_work(self) -> list[HostWork]:
        """The costly calls that its ops make, the costliest first."""
        return self.timeline.host_work if self.timeline else []

    @property
    def main_host_calls(self) -> list[str]:
        """The call that most of the idle time surrounds, with the one that undoes it. Empty if none does."""
        work = self.host_work
        return work[0].calls if work and self.idle_ms_in(work[0]) > 0.5 * self.idle_ms else []

    def share_of(self, group: Group) -> float:
        return self.ms_of(GROUPS[group]) / self.ms
