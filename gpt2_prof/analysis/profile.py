"""Where one variant's GPU time goes at one shape: nsys's launches joined to ncu's counters, part by part."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from gpt2_prof.analysis.counters import Counters, ratio
from gpt2_prof.analysis.timeline import Event, Timeline
from gpt2_prof.analysis.work import GROUPS, PARTS, PRODUCTS, Ceilings, Work, calls_per_pass, work_of
from gpt2_prof.core.model import ModelConfig, Shape

Row = Mapping[str, Any]

SOFTMAX = re.compile("softmax", re.IGNORECASE)
TENSOR_NAME = re.compile("tf32|tensorop|wg?mma")
FP32_NAME = re.compile("sgemm|ffma|simt")  # as cuBLAS names its kernels
LAYOUT = re.compile("permute|split_heads|merge_heads", re.IGNORECASE)


@dataclass(frozen=True)
class Part:
    """One of work.PARTS in one variant at one shape. Times are per pass, in the profile's clock."""

    name: str
    variant: str
    shape: str | None
    ms: float
    calls: float | None
    launches: float
    kernel: str  # the costliest, if there are several
    kernel_full: str
    blocks: float | None
    threads: float | None
    signature: frozenset[tuple[Any, ...]]  # its kernels and their launch configurations
    counters: Counters | None  # of one call
    work: Work | None
    tensor: bool
    floor_ms: float | None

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
    shape: str | None
    clock: Literal["nsys", "ncu"]  # ncu only where there is no trace
    parts: Mapping[str, Part]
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

    def among(self, names: Iterable[str]) -> list[Part]:
        return [self.parts[name] for name in names if name in self.parts]

    def ms_of(self, names: Iterable[str]) -> float:
        return sum(part.ms for part in self.among(names))

    def costliest(self, names: Iterable[str] = PARTS) -> Part | None:
        return max(self.among(names), key=lambda part: part.ms, default=None)

    @property
    def groups(self) -> dict[str, float]:
        return {group: ms for group, names in GROUPS.items() if (ms := self.ms_of(names))}

    @property
    def largest_group(self) -> str:
        groups = self.groups
        return max(groups, key=groups.__getitem__)


def attention_roles(kernels: Sequence[str]) -> list[str]:
    """The parts of one attention call: products before its softmax are QK^T, those after it PV."""
    softmax = [i for i, name in enumerate(kernels) if SOFTMAX.search(name)]
    roles = [
        "layout" if LAYOUT.search(name) else "softmax" if i in softmax else "qk" if i < softmax[0] else "pv"
        for i, name in enumerate(kernels if softmax else [])
    ]
    return roles if {"qk", "pv"} <= set(roles) else ["attention"] * len(kernels)


def _part_of(row: Row) -> str:
    return str(row["site"]) if row["site"] in PARTS else str(row["op"]) if row["op"] in PARTS else "other"


def _launch_parts(launches: Sequence[Row]) -> list[str]:
    parts: list[str] = []
    for (_, call, op), group in groupby(
        launches, lambda row: (row["pass_index"], row["call_index"], row["op"])
    ):
        rows = list(group)
        splits = op == "attention" and call is not None
        parts += attention_roles([row["kernel"] or "" for row in rows]) if splits else map(_part_of, rows)
    return parts


def _profiled_by_part(
    profiled: Sequence[tuple[Row, Counters]], split: bool, first_calls_only: bool
) -> dict[str, list[Counters]]:
    """The launches of each part's first call. An import may have profiled every call."""
    attention = [counters for row, counters in profiled if row["op"] == "attention"]
    calls = 1 if first_calls_only else max(1, sum(bool(SOFTMAX.search(c.kernel)) for c in attention))
    first_call = attention[: len(attention) // calls] if len(attention) % calls == 0 else []
    roles = attention_roles([c.kernel for c in first_call]) if split else ["attention"] * len(first_call)
    found: dict[str, list[Counters]] = defaultdict(list)
    for role, counters in zip(roles, first_call, strict=True):
        found[role].append(counters)
    seen = set()
    for row, counters in profiled:
        key = (_part_of(row), row["kernel_full"], counters.blocks)
        if (first_calls_only or key not in seen) and not (row["op"] == "attention" and first_call):
            seen.add(key)
            found[key[0]].append(counters)
    return found


def _median_pass(launches: Sequence[Row], parts: Sequence[str], api_calls: Sequence[Row]) -> Timeline | None:
    if any(row["start_ns"] is None for row in launches):
        return None
    on_gpu: dict[int | None, list[Event]] = defaultdict(list)
    on_host: dict[int | None, list[Event]] = defaultdict(list)
    for row, part in zip(launches, parts, strict=True):
        event = Event(
            row["kernel"] or row["kind"], part, row["call_index"], row["start_ns"], row["duration_ns"]
        )
        on_gpu[row["pass_index"]].append(event)
    for row in api_calls:
        if row["start_ns"] is not None:
            event = Event(row["name"], _part_of(row), row["call_index"], row["start_ns"], row["duration_ns"])
            on_host[row["pass_index"]].append(event)
    passes = sorted(
        (Timeline(events, on_host[index]) for index, events in on_gpu.items()), key=lambda t: t.span_ms
    )
    return passes[(len(passes) - 1) // 2]


@dataclass(frozen=True)
class Profiler:
    """Makes the profiles of one variant at one shape."""

    variant: str
    shape: str | None
    model: ModelConfig
    ceilings: Ceilings | None
    tf32: bool | None  # what the build says of the variant, where there was one
    first_calls_only: bool  # ncu saw one call of each part, as in our own runs

    def from_trace(
        self, launches: Sequence[Row], api_calls: Sequence[Row], profiled: Sequence[tuple[Row, Counters]]
    ) -> Profile:
        """Launches and calls come in order of their start. Times are means over the passes."""
        names = _launch_parts(launches)
        counters = _profiled_by_part(profiled, "attention" not in names, self.first_calls_only)
        marked = {row["pass_index"] for row in launches} - {None}
        encoders = sum(row["count"] for row in launches if (row["op"], row["kind"]) == ("encoder", "kernel"))
        passes = len(marked) or encoders or 1
        by_part: dict[str, list[Row]] = defaultdict(list)
        for name, row in zip(names, launches, strict=True):
            by_part[name].append(row)
        parts = {}
        for name in (name for name in PARTS if name in by_part):
            by_kernel: dict[tuple[Any, ...], float] = defaultdict(float)
            for row in by_part[name]:
                key = (
                    row["kernel"] or row["kind"],
                    row["blocks"],
                    row["threads"],
                    row["registers"],
                    row["kernel_full"],
                )
                by_kernel[key] += row["duration_ns"]
            calls = {
                (row["pass_index"], row["call_index"])
                for row in by_part[name]
                if row["call_index"] is not None
            }
            count = sum(row["count"] for row in by_part[name]) / passes
            ms = {key: ns / 1e6 / passes for key, ns in by_kernel.items()}
            parts[name] = self._part(name, ms, len(calls) / passes or None, count, counters.get(name, []))
        timeline = _median_pass(launches, names, api_calls) if marked else None
        return Profile(self.variant, self.shape, "nsys", parts, timeline, bool(marked or encoders))

    def from_counters(self, profiled: Sequence[tuple[Row, Counters]]) -> Profile | None:
        """Without a trace: ncu's own durations, scaled to a pass where the number of calls is known."""
        timed = [(row, counters) for row, counters in profiled if counters.ms]
        first_calls = _profiled_by_part(timed, self.first_calls_only, self.first_calls_only)
        seen = Counter(_part_of(row) for row, _ in timed)
        passes = seen["encoder"] if seen["logits"] >= seen["encoder"] and not self.first_calls_only else 0
        parts = {}
        for name in (name for name in PARTS if name in first_calls):
            calls = calls_per_pass(name, self.model) if self.first_calls_only else None
            launches = first_calls[name] if calls else [c for row, c in timed if _part_of(row) == name]
            scale = calls or 1 / (passes or 1)
            ms: dict[tuple[Any, ...], float] = defaultdict(float)
            for c in launches:
                ms[c.kernel, c.blocks, c.threads, c.registers, c.kernel] += (c.ms or 0) * scale
            parts[name] = self._part(name, ms, calls, len(launches) * scale, first_calls[name])
        whole_pass = self.first_calls_only or passes > 0
        return Profile(self.variant, self.shape, "ncu", parts, None, whole_pass) if parts else None

    def _on_tensor_cores(self, kernel: str, counters: Counters | None, flops_per_s: float) -> bool | None:
        """By the best evidence at hand. Without any, a product has no floor."""
        if counters and counters.uses_tensor_cores is not None:
            return counters.uses_tensor_cores
        if TENSOR_NAME.search(kernel) or (self.ceilings and flops_per_s > self.ceilings.fp32):
            return True
        return False if FP32_NAME.search(kernel) else self.tf32

    def _part(
        self,
        name: str,
        ms_by_kernel: Mapping[tuple[Any, ...], float],
        calls: float | None,
        launches: float,
        profiled: Sequence[Counters],
    ) -> Part:
        kernel, blocks, threads, _, kernel_full = max(ms_by_kernel, key=ms_by_kernel.__getitem__)
        work = work_of(name, Shape.parse(self.shape), self.model) if self.shape else None
        counters = Counters.merged(profiled) if profiled else None
        ms = sum(ms_by_kernel.values())
        rate = 1000 * work.flops * calls / ms if work and calls else 0
        tensor = name in PRODUCTS and self._on_tensor_cores(kernel_full or kernel, counters, rate)
        floor = (
            self.ceilings.floor_ms(work, tensor) if work and self.ceilings and tensor is not None else None
        )
        return Part(
            name,
            self.variant,
            self.shape,
            ms,
            calls,
            launches,
            kernel,
            kernel_full or kernel,
            blocks,
            threads,
            frozenset(ms_by_kernel),
            counters,
            work,
            bool(tensor),
            floor * calls if floor and calls else None,
        )
