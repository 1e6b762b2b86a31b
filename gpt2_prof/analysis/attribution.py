"""Making a profile: nsys's launches are assigned to parts, and joined to ncu's counters."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import KernelConfig, PartProfile, Profile
from gpt2_prof.analysis.timeline import Event, Timeline
from gpt2_prof.core import Ceilings, ModelConfig, Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.ops import OTHER, PARTS

SOFTMAX = re.compile("softmax", re.IGNORECASE)
TENSOR_NAME = re.compile("tf32|tensorop|wg?mma")
FP32_NAME = re.compile("sgemm|ffma|simt")  # as cuBLAS names its kernels
LAYOUT = re.compile("permute|split_heads|merge_heads", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Traced:
    """A row of `launches`, or of `api_calls`, which has only the first few fields."""

    op: str
    site: str
    pass_index: int | None
    call_index: int | None
    name: str
    start_ns: int  # unknown, and never used, in an imported summary
    duration_ns: int
    kind: str = ""
    kernel_full: str | None = None
    count: int = 1
    blocks: int | None = None
    threads: int | None = None
    registers: int | None = None


@dataclass(frozen=True)
class Profiled:
    """A launch that ncu profiled."""

    op: str
    site: str
    kernel_full: str
    counters: Counters


def attention_roles(kernels: Sequence[str]) -> list[str]:
    """The parts of one attention call: products before its softmax are QK^T, those after it PV."""
    softmax = [i for i, name in enumerate(kernels) if SOFTMAX.search(name)]
    roles = [
        "layout" if LAYOUT.search(name) else "softmax" if i in softmax else "qk" if i < softmax[0] else "pv"
        for i, name in enumerate(kernels if softmax else [])
    ]
    return roles if {"qk", "pv"} <= set(roles) else ["attention"] * len(kernels)


def _part_of(row: Traced | Profiled) -> str:
    return next((name for name in (row.site, row.op) if name in PARTS), OTHER)


def _launch_parts(launches: Sequence[Traced]) -> list[str]:
    parts: list[str] = []
    for (_, call, op), group in groupby(launches, lambda row: (row.pass_index, row.call_index, row.op)):
        rows = list(group)
        splits = op == "attention" and call is not None
        parts += attention_roles([row.name for row in rows]) if splits else map(_part_of, rows)
    return parts


def _profiled_by_part(
    profiled: Sequence[Profiled], split: bool, first_calls_only: bool
) -> dict[str, list[Counters]]:
    """The launches of each part's first call. An import may have profiled every call."""
    attention = [row.counters for row in profiled if row.op == "attention"]
    calls = 1 if first_calls_only else max(1, sum(bool(SOFTMAX.search(c.kernel)) for c in attention))
    first_call = attention[: len(attention) // calls] if len(attention) % calls == 0 else []
    roles = attention_roles([c.kernel for c in first_call]) if split else ["attention"] * len(first_call)
    found: dict[str, list[Counters]] = defaultdict(list)
    for role, counters in zip(roles, first_call, strict=True):
        found[role].append(counters)
    seen = set()
    for row in profiled:
        key = (_part_of(row), row.kernel_full, row.counters.blocks)
        if (first_calls_only or key not in seen) and not (row.op == "attention" and first_call):
            seen.add(key)
            found[_part_of(row)].append(row.counters)
    return found


def _median_pass(launches: Sequence[Traced], parts: Sequence[str], api_calls: Sequence[Traced]) -> Timeline:
    def by_pass(rows: Sequence[Traced], own_parts: Iterable[str]) -> dict[int | None, list[Event]]:
        pairs = grouped(zip(rows, own_parts, strict=True), lambda pair: pair[0].pass_index)
        return {
            index: [Event(row.name, part, row.call_index, row.start_ns, row.duration_ns) for row, part in own]
            for index, own in pairs.items()
        }

    on_host = by_pass(api_calls, map(_part_of, api_calls))
    passes = [Timeline(events, on_host.get(n, [])) for n, events in by_pass(launches, parts).items()]
    return sorted(passes, key=lambda timeline: timeline.span_ms)[(len(passes) - 1) // 2]


@dataclass(frozen=True)
class Profiler:
    """Makes the profile of one variant at one shape."""

    variant: str
    shape: Shape | None
    model: ModelConfig
    ceilings: Ceilings | None
    tf32: bool | None  # what the build says of the variant, where there was one
    first_calls_only: bool  # ncu saw one call of each part, as in our own runs
    is_forward: bool  # a part's `work` is that of a forward pass, so other phases have no floors

    def from_trace(
        self, launches: Sequence[Traced], api_calls: Sequence[Traced], profiled: Sequence[Profiled]
    ) -> Profile:
        """Launches and calls come in order of their start. Times are means over the passes."""
        names = _launch_parts(launches)
        counters = _profiled_by_part(profiled, "attention" not in names, self.first_calls_only)
        marked = {row.pass_index for row in launches} - {None}
        encoders = sum(row.count for row in launches if (row.op, row.kind) == ("encoder", "kernel"))
        passes = len(marked) or encoders or 1
        by_part: dict[str, list[Traced]] = defaultdict(list)
        for name, row in zip(names, launches, strict=True):
            by_part[name].append(row)
        parts = {}
        for name in (name for name in PARTS if name in by_part):
            ns: Counter[KernelConfig] = Counter()
            for row in by_part[name]:
                kernel = row.name, row.kernel_full or row.name
                ns[KernelConfig(*kernel, row.blocks, row.threads, row.registers)] += row.duration_ns
            calls = {(row.pass_index, row.call_index) for row in by_part[name] if row.call_index is not None}
            count = sum(row.count for row in by_part[name]) / passes
            ms = {config: total / 1e6 / passes for config, total in ns.items()}
            parts[name] = self._part(name, ms, len(calls) / passes or None, count, counters.get(name, []))
        timeline = _median_pass(launches, names, api_calls) if marked else None
        return Profile(self.variant, self.shape, "nsys", parts, timeline, bool(marked or encoders))

    def from_counters(self, profiled: Sequence[Profiled]) -> Profile | None:
        """Without a trace: ncu's own durations, scaled to a pass where the number of calls is known."""
        timed = [row for row in profiled if row.counters.ms]
        first_calls = _profiled_by_part(timed, self.first_calls_only, self.first_calls_only)
        seen = Counter(map(_part_of, timed))
        passes = seen["encoder"] if seen["logits"] >= seen["encoder"] and not self.first_calls_only else 0
        parts = {}
        for name in (name for name in PARTS if name in first_calls):
            calls = PARTS[name].calls(self.model) if self.first_calls_only else None
            launches = first_calls[name] if calls else [r.counters for r in timed if _part_of(r) == name]
            scale = calls or 1 / (passes or 1)
            ms: dict[KernelConfig, float] = defaultdict(float)
            for c in launches:
                ms[KernelConfig(c.kernel, c.kernel, c.blocks, c.threads, c.registers)] += (c.ms or 0) * scale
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
        ms_by_kernel: Mapping[KernelConfig, float],
        calls: float | None,
        launches: float,
        profiled: Sequence[Counters],
    ) -> PartProfile:
        main, ms = max(ms_by_kernel, key=ms_by_kernel.__getitem__), sum(ms_by_kernel.values())
        work = PARTS[name].work(self.shape, self.model) if self.shape and self.is_forward else None
        counters = Counters.merged(profiled) if profiled else None
        rate = 1000 * work.flops * calls / ms if work and calls else 0
        tensor = PARTS[name].is_product and self._on_tensor_cores(main.kernel_full, counters, rate)
        floor = work and self.ceilings and tensor is not None and self.ceilings.floor_ms(work, tensor)
        floor_ms = floor * calls if floor and calls else None
        place, signature = (name, self.variant, self.shape), frozenset(ms_by_kernel)
        return PartProfile(
            *place, ms, calls, launches, main, signature, counters, work, bool(tensor), floor_ms
        )
