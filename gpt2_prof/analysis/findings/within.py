"""Findings within one variant."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpt2_prof.analysis.causes import Diagnosis, LaunchGaps, SmallGrid, main_fault
from gpt2_prof.analysis.changes import distinct_parts
from gpt2_prof.analysis.diagnosis import diagnose, diagnose_host, launch_gaps, small_grid
from gpt2_prof.analysis.findings.finding import Finding
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.ops import MATMULS
from gpt2_prof.workspace.assignment import CUBLAS, SPLIT_K, Assignment


@dataclass(frozen=True)
class EqualWork(Finding):
    slow: PartProfile
    fast: PartProfile
    fault: Diagnosis  # which only the slower has

    @property
    def cause(self) -> tuple[Diagnosis, PartProfile]:
        return self.fault, self.slow


def equal_work(results: Results, assignment: Assignment) -> Iterator[EqualWork]:
    """fc and fcproj have the same FLOPs, and so have attention's two products."""
    for profile in (p for shape in results.main_shapes for p in results.profiles_at(shape)):
        for names in (("fc", "fcproj"), ("qk", "pv")):
            if len(pair := profile.among(names)) < 2:
                continue
            fast, slow = sorted(pair, key=lambda part: part.ms)
            inherited = not any(slow is part for part in distinct_parts(results, slow.name, slow.shape))
            shared = set(map(type, diagnose(fast, results)))
            fault = main_fault(d for d in diagnose(slow, results)[:1] if type(d) not in shared)
            if fault and not inherited and min(slow.ms / fast.ms, slow.kernel_ms / fast.kernel_ms) >= 1.3:
                yield EqualWork(slow.ms - fast.ms, profile, slow, fast, fault)


@dataclass(frozen=True)
class UnderfilledGrid(Finding):
    part: PartProfile
    grid: SmallGrid
    split_k_barred: bool

    @property
    def cause(self) -> tuple[Diagnosis, PartProfile]:
        return self.grid, self.part


def underfilled_grid(results: Results, assignment: Assignment) -> Iterator[UnderfilledGrid]:
    if results.using(SPLIT_K, assignment):
        return
    for profile in results.profiles_at(results.shapes[0]):
        grids = [(part, grid) for part in profile.among(MATMULS) if (grid := small_grid(part, results))]
        if grids and profile.variant not in results.using(CUBLAS, assignment):
            idle_ms = sum(part.kernel_ms * (1 - grid.blocks / grid.sms) for part, grid in grids)
            worst = max(grids, key=lambda pair: pair[0].ms)
            yield UnderfilledGrid(idle_ms, profile, *worst, SPLIT_K in assignment.proposals.barred)


@dataclass(frozen=True)
class IdleGpu(Finding):
    gaps: LaunchGaps
    baseline: LaunchGaps | None  # if its GPU is idle for far less of the pass


def idle_gpu(results: Results, assignment: Assignment) -> Iterator[IdleGpu]:
    shape = results.shapes[0]
    profile, base = results.fastest_profile(shape), results.profiles.get((BASELINE, shape))
    if profile and isinstance(gaps := diagnose_host(profile), LaunchGaps):
        before = launch_gaps(base) if base and base.right else None
        contrast = before if before and 0 < before.weight < gaps.weight / 3 else None
        yield IdleGpu(gaps.idle_ms, profile, gaps, contrast)


@dataclass(frozen=True)
class FreeTokens(Finding):
    """A part whose time hardly grows with its work, since the small shape leaves SMs empty."""

    few: PartProfile
    many: PartProfile
    grid: SmallGrid
    more_work: float

    @property
    def cause(self) -> tuple[Diagnosis, PartProfile]:
        return self.grid, self.few


def free_tokens(results: Results, assignment: Assignment) -> Iterator[FreeTokens]:
    small, large = (results.profiles.get((BASELINE, results.shapes[end])) for end in (0, -1))
    if not (small and large and small.shape and large.shape):
        return
    if not (small.clock == large.clock and small.right and large.right):
        return
    more_work = large.shape.tokens / small.shape.tokens
    for name, few in small.parts.items():
        many, grid = large.parts.get(name), small_grid(few, results)
        if not (many and few.work and many.work and grid and (many.blocks or 0) > grid.blocks):
            continue
        if more_work >= 4 * many.ms / few.ms:
            yield FreeTokens(few.ms, small, few, many, grid, more_work)


@dataclass(frozen=True)
class FasterThanDram(Finding):
    part: str
    bytes_per_s: float
    ceiling: float
    bytes: float
    l2_bytes: int


def faster_than_dram(results: Results, assignment: Assignment) -> Iterator[FasterThanDram]:
    l2_bytes = results.manifest.gpu and results.manifest.gpu.l2_bytes
    if not (l2_bytes and results.ceilings):
        return
    dram = results.ceilings.dram
    for profile in filter(None, map(results.fastest_profile, results.main_shapes)):
        for part in profile.parts.values():
            if not (part.work and (rate := part.bytes_per_s) and rate > 1.05 * dram):
                continue
            if profile.clock == "nsys" and part.work.bytes < l2_bytes:
                yield FasterThanDram(part.ms, profile, part.name, rate, dram, part.work.bytes, l2_bytes)


@dataclass(frozen=True)
class CostlyLogits(Finding):
    surprising = False
    layers: float  # that take as long as the logits
    weights: int
    layer_weights: int


def one_launch(results: Results, assignment: Assignment) -> Iterator[CostlyLogits]:
    profile, model = results.fastest_profile(results.shapes[-1]), results.manifest.settings.model
    logits = profile.parts.get("logits") if profile else None
    if not (profile and logits and logits.calls == 1 and logits.ms > 0.15 * profile.ms):
        return
    if (layers := model.layers * logits.ms / (profile.ms - logits.ms)) >= 2:
        c = model.channels
        yield CostlyLogits(logits.ms, profile, layers, model.padded_vocab * c, 12 * c * c)
