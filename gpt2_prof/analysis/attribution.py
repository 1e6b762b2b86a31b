"""Making a profile: nsys's launches are assigned to parts, and joined to ncu's counters."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import groupby

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.kernels import NOT_KERNELS, KnownKernels
from gpt2_prof.analysis.profile import (
    SPLIT_ATTENTION,
    HelperKernel,
    KernelConfig,
    KernelTotal,
    PartProfile,
    Profile,
    steps_of,
)
from gpt2_prof.analysis.timeline import Event, Timeline
from gpt2_prof.core import Ceilings, ModelConfig, Shape, Work
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import FUSED, OTHER, PARTS, replaced_by
from gpt2_prof.ops.fused import RESTRUCTURED, fused_work, order

SOFTMAX = re.compile("softmax", re.IGNORECASE)
FLASH = re.compile("flash|fmha", re.IGNORECASE)
LAYOUT = re.compile("permute|split_heads|merge_heads", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Traced(Event):
    """A row of `launches`, or of `api_calls`, which has only the fields without a default.

    In an imported summary its start is unknown, and never used.
    """

    op: str
    pass_index: int | None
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
    part: str
    kernel_full: str
    counters: Counters


def part_of(op: str, site: str) -> str:
    """Return the part that a call of an op belongs to. Attention is still whole here."""
    return next((name for name in (site, op) if name in PARTS), OTHER)


def _roles_by_order(kernels: Sequence[str]) -> list[str]:
    """Return each launch's part: QK^T before a softmax and PV after it, also in a loop over the heads."""
    roles = ["softmax" if SOFTMAX.search(k) else "layout" if LAYOUT.search(k) else "" for k in kernels]
    work = [at for at, role in enumerate(roles) if role != "layout"]
    stretches = [list(run) for softmax, run in groupby(work, lambda at: bool(roles[at])) if not softmax]
    first = roles.index("softmax")
    closing = len(stretches[-1]) if stretches and stretches[-1][0] > first else 0
    for stretch in stretches:
        for position, at in enumerate(stretch):
            roles[at] = "pv" if at > first and position < closing else "qk"
    return roles


def attention_roles(
    kernels: Sequence[str], may_multiply: Callable[[str], bool] = lambda _: True
) -> list[str]:
    """Return the parts of one attention call, which is whole unless a softmax has products around it."""
    whole = ["attention"] * len(kernels)
    softmaxes = list(filter(SOFTMAX.search, kernels))
    if not softmaxes or any(map(FLASH.search, softmaxes)):
        return whole
    roles = _roles_by_order(kernels)
    multiplying = {role for role, kernel in zip(roles, kernels, strict=True) if may_multiply(kernel)}
    return roles if {"qk", "pv"} <= multiplying else whole


def _with_attention_roles(launches: Sequence[Traced], kernels: KnownKernels) -> list[Traced]:
    """Divide attention into its parts. On several streams, one call's launches need not be neighbours."""
    launches = list(launches)
    attending = (
        at for at, row in enumerate(launches) if row.op == "attention" and row.call_index is not None
    )
    for call in grouped(attending, lambda at: (launches[at].pass_index, launches[at].call_index)).values():
        roles = attention_roles([launches[at].name for at in call], kernels.may_multiply)
        for at, role in zip(call, roles, strict=True):
            launches[at] = replace(launches[at], part=role)
    return launches


def _profiled_by_part(
    profiled: Sequence[Profiled], split: bool, first_calls_only: bool, traced: bool = False
) -> dict[str, list[Counters]]:
    """Return the launches of each part's first call. An import may have profiled every call."""
    attention = [row.counters for row in profiled if row.op == "attention"]
    calls = 1 if first_calls_only else max(1, sum(bool(SOFTMAX.search(c.kernel)) for c in attention))
    first_call = attention[: len(attention) // calls] if len(attention) % calls == 0 else []
    names = [counters.kernel for counters in first_call]
    roles = attention_roles(names) if split else ["attention"] * len(names)
    if split and traced and any(map(SOFTMAX.search, names)):  # ncu may have skipped a product's launches
        roles = _roles_by_order(names)
    found: dict[str, list[Counters]] = defaultdict(list)
    for role, counters in zip(roles, first_call, strict=True):
        found[role].append(counters)
    seen = set()
    for row in profiled:
        key = (row.part, row.kernel_full, row.counters.blocks)
        if (first_calls_only or key not in seen) and not (row.op == "attention" and first_call):
            seen.add(key)
            found[row.part].append(row.counters)
    return found


def _attention_by_name(launches: Sequence[Traced], profiled: Sequence[Profiled]) -> dict[str, list[Counters]]:
    """Give a kernel's counters to the only part that launches it, since ncu's summary has no order."""
    users = grouped({(row.name, row.part) for row in launches}, lambda use: use[0])
    return {
        part: [
            row.counters for row in profiled if users[row.counters.kernel] == [(row.counters.kernel, part)]
        ]
        for part in (*SPLIT_ATTENTION, "attention")
    }


def _median_pass(launches: Sequence[Traced], api_calls: Sequence[Traced]) -> Timeline:
    on_gpu, on_host = (grouped(rows, lambda row: row.pass_index) for rows in (launches, api_calls))
    passes = [Timeline(events, on_host[index]) for index, events in on_gpu.items()]
    return sorted(passes, key=lambda timeline: timeline.span_ms)[(len(passes) - 1) // 2]


@dataclass(frozen=True)
class Profiler:
    """Makes the profile of one variant at one shape."""

    variant: str
    shape: Shape | None
    model: ModelConfig
    ceilings: Ceilings | None
    kernels: KnownKernels
    first_calls_only: bool  # ncu saw one call of each part, as in our own runs
    part_work: Callable[[str, Shape, ModelConfig], Work | None]  # of one call in this phase

    def from_trace(
        self, launches: Sequence[Traced], api_calls: Sequence[Traced], profiled: Sequence[Profiled]
    ) -> Profile:
        """Return the mean pass of a trace. Launches and calls must come in order of their start."""
        launches = _with_attention_roles(launches, self.kernels)
        by_part = grouped(launches, lambda row: row.part)
        counters = _profiled_by_part(profiled, "attention" not in by_part, self.first_calls_only, traced=True)
        if any(row.counters.invocations > 1 for row in profiled):
            counters |= _attention_by_name(launches, profiled)
        marked = {row.pass_index for row in launches} - {None}
        encoders = sum(row.count for row in launches if (row.op, row.kind) == ("encoder", "kernel"))
        passes = len(marked) or encoders or 1
        parts = {}
        for name in filter(by_part.get, PARTS):
            ns: Counter[KernelConfig] = Counter()
            counts: Counter[str] = Counter()
            for row in by_part[name]:
                full_name = row.kernel_full or row.name
                ns[KernelConfig(row.name, full_name, row.blocks, row.threads, row.registers)] += (
                    row.duration_ns
                )
                counts[row.name] += row.count
            calls = {(row.pass_index, row.call_index) for row in by_part[name] if row.call_index is not None}
            count = {kernel: total / passes for kernel, total in counts.items()}
            ms = {config: total / 1e6 / passes for config, total in ns.items()}
            parts[name] = self._part(name, ms, len(calls) / passes or None, count, counters.get(name, []))
        if RESTRUCTURED in parts:
            parts[RESTRUCTURED] = replace(parts[RESTRUCTURED], steps=self._steps_outside(parts.values()))
        timeline = _median_pass(launches, api_calls) if marked else None
        return Profile(self.variant, self.shape, "nsys", parts, timeline, bool(marked or encoders))

    def _steps_outside(self, parts: Iterable[PartProfile]) -> dict[str, float]:
        """Return the steps that no named part does, which must be the work of the restructured code."""
        done: Counter[str] = Counter()
        for part in parts:
            if part.name not in ("qk", "pv", "layout"):  # a split attention is counted by its softmax
                done.update({step: round(calls) for step, calls in part.steps.items()})
        return dict(Counter(order(self.model.layers)) - done)

    def from_counters(self, profiled: Sequence[Profiled]) -> Profile | None:
        """Return a profile from ncu's durations, scaled to a pass where the number of calls is known."""
        timed = [row for row in profiled if row.counters.ms]
        seen = Counter(row.part for row in timed)
        if self.first_calls_only and seen[OTHER] >= self.model.layers > 1:
            return None  # each layer has launches outside the ops, so their numbers of calls are unknown
        attention = [row.counters.kernel for row in timed if row.op == "attention"]
        split = self.first_calls_only and "qk" in attention_roles(attention, self.kernels.may_multiply)
        first_calls = _profiled_by_part(timed, split, self.first_calls_only)
        passes = seen["encoder"] if seen["logits"] >= seen["encoder"] and not self.first_calls_only else 0
        parts = {}
        for name in (name for name in PARTS if name in first_calls):
            calls = PARTS[name].calls(self.model) if self.first_calls_only else None
            launches = first_calls[name] if calls else [r.counters for r in timed if r.part == name]
            scale = calls or 1 / (passes or 1)
            ms: dict[KernelConfig, float] = defaultdict(float)
            counts: dict[str, float] = defaultdict(float)
            for c in launches:
                config = KernelConfig(c.kernel, c.kernel, c.blocks, c.threads, c.registers)
                ms[config] += (c.ms or 0) * c.invocations * scale
                counts[c.kernel] += c.invocations * scale
            parts[name] = self._part(name, ms, calls, counts, first_calls[name])
        whole_pass = self.first_calls_only or passes > 0
        return Profile(self.variant, self.shape, "ncu", parts, None, whole_pass) if parts else None

    def _helpers(self, part: str, ms_by_kernel: Mapping[KernelConfig, float]) -> list[HelperKernel]:
        """Return a product's helper kernels. A whole attention and a fused part have none."""
        if not PARTS[part].is_product or part == "attention" or part in FUSED:
            return []
        helpers = [HelperKernel(k, ms) for k, ms in ms_by_kernel.items() if self.kernels.is_helper(k.kernel)]
        return helpers if len(helpers) < len(ms_by_kernel) else []

    def _work(self, name: str) -> Work | None:
        if name in FUSED and replaced_by(name):
            return fused_work(replaced_by(name), self._work)
        return self.part_work(name, self.shape, self.model) if self.shape else None

    def _covers_whole_heads(self, name: str, launches: float) -> bool:
        """Whether so many like launches in a call leave none to cut a head's masked scores into bands."""
        shape, work, heads = self.shape, self._work(name), self.model.heads
        if not (name in ("qk", "pv") and shape and work):
            return False
        is_square = work.flops >= shape.tokens * shape.T * self.model.channels  # a decode step's is one row
        return is_square and shape.T > 1 and launches in (1, heads, shape.B * heads)

    def _part(
        self,
        name: str,
        ms_by_kernel: Mapping[KernelConfig, float],
        calls: float | None,
        launches: Mapping[str, float],
        profiled: Sequence[Counters],
    ) -> PartProfile:
        helpers = self._helpers(name, ms_by_kernel)
        aside = {helper.config.kernel for helper in helpers}
        own = {config: ms for config, ms in ms_by_kernel.items() if config.kernel not in aside}

        def counters_of(kernels: Set[str]) -> Counters | None:
            if not (seen := [launch for launch in profiled if launch.kernel in kernels]):
                return None
            # ncu never sees a copy or a memset, so those are not among the launches that it skipped.
            made = sum(launches.get(kernel, 0) for kernel in kernels if not kernel.startswith(NOT_KERNELS))
            in_call = made / (calls or math.inf)
            return Counters.merged(seen, max(1, in_call / len(seen)) if self.first_calls_only else 1)

        def total_of(kernel: str) -> KernelTotal:
            ms = {config: ms for config, ms in ms_by_kernel.items() if config.kernel == kernel}
            config = max(ms, key=ms.__getitem__)
            in_library = self.kernels.in_library(config)
            return KernelTotal(launches[kernel], sum(ms.values()), config, counters_of({kernel}), in_library)

        main = max(own, key=own.__getitem__)
        counters = counters_of({*launches, *(launch.kernel for launch in profiled)} - aside)
        work = self._work(name)
        rate = 1000 * work.flops * calls / sum(own.values()) if work and calls else 0
        beats_fp32 = bool(self.ceilings and rate > self.ceilings.fp32)
        arithmetic: Arithmetic | None = Arithmetic.FP32
        if PARTS[name].is_product:
            arithmetic = self.kernels.arithmetic(main, counters, beats_fp32)
        floor = self.ceilings.floor_ms(work, arithmetic) if work and self.ceilings and arithmetic else None
        return PartProfile(
            *(name, self.variant, self.shape, sum(ms_by_kernel.values()), calls, sum(launches.values())),
            *(main, frozenset(ms_by_kernel), counters, work, arithmetic),
            floor_ms=floor * calls if floor and calls else None,
            helpers=helpers,
            main_launches=launches[main.kernel],
            in_library=self.kernels.in_library(main),
            steps={step: n * calls for step, n in Counter(steps_of(name)).items()} if calls else {},
            by_kernel={kernel: total_of(kernel) for kernel in launches},
            ignores_mask=self.kernels.in_library(main)
            and sum(config.kernel == main.kernel for config in own) == 1
            and self._covers_whole_heads(name, launches[main.kernel] / (calls or math.inf)),
        )
