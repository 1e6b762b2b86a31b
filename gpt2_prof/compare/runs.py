"""Two runs side by side: what got faster or slower, and where."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpt2_prof.analysis.causes import Diagnosis, main_fault
from gpt2_prof.analysis.diagnosis import diagnose, diagnose_host
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.compare.unpaired import Unpaired, unpaired_profiles
from gpt2_prof.core import Shape, Speedup
from gpt2_prof.ops import PARTS
from gpt2_prof.runs.manifest import SANITIZERS, is_right_at
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import SEQUENCE


@dataclass(frozen=True)
class Shift:
    """What moved most in the direction of the whole pass."""

    part: str | None  # None for the GPU's idle time
    before_ms: float
    after_ms: float
    cause: Diagnosis | None  # of a slowdown


@dataclass(frozen=True)
class TimeChange:
    shape: Shape | None
    before_ms: float
    after_ms: float
    speedup: Speedup | None = None  # None unless both runs have timings
    clock: str = ""  # the profiler whose GPU times stand in for them
    shift: Shift | None = None
    estimated: tuple[bool, bool] = (False, False)  # before, and after


@dataclass(frozen=True)
class VariantChange:
    name: str
    edited: list[str]
    same_sources: bool
    newly_failed: list[str]  # steps
    newly_wrong: list[Shape]  # of a variant that already failed verification elsewhere
    times: list[TimeChange]
    unpaired: list[Unpaired]  # imported profiles that give no time to compare


@dataclass(frozen=True)
class Gap:
    """What a run lacks, so that a regression could hide there."""

    results: Results
    variant: str
    step: str | None = None  # None if the run lacks the whole variant
    phase: str = FORWARD
    shape: Shape | None = None


@dataclass(frozen=True)
class RunComparison:
    old: Results
    new: Results
    variants: list[VariantChange]  # those that both have
    gaps: list[Gap]

    @property
    def has_timings(self) -> bool:
        return any(change.speedup for variant in self.variants for change in variant.times)

    @property
    def alike(self) -> bool:
        """The same model on the same GPU."""
        old, new = self.old, self.new
        return (old.gpu_name, old.manifest.settings.model) == (new.gpu_name, new.manifest.settings.model)


def _shift(before: Profile, after: Profile, new: Results, slower: bool) -> Shift:
    sign = 1 if slower else -1
    names = before.parts.keys() | after.parts.keys()
    moved = {name: sign * (after.ms_of([name]) - before.ms_of([name])) for name in PARTS if name in names}
    name = max(moved, key=moved.__getitem__)
    if before.timeline and after.timeline and sign * (after.idle_ms - before.idle_ms) > moved[name]:
        return Shift(None, before.idle_ms, after.idle_ms, diagnose_host(after) if slower else None)
    fault = main_fault(diagnose(after.parts[name], new)) if slower and name in after.parts else None
    return Shift(name, before.ms_of([name]), after.ms_of([name]), fault)


def _time_changes(old: Results, new: Results, variant: str) -> Iterator[TimeChange]:
    for shape in new.shapes:
        before, after = (results.timings.get((variant, shape)) for results in (old, new))
        was, now = (results.profiles.get((variant, shape)) for results in (old, new))
        traces = (was, now) if was and now and was.right and now.right and was.comparable(now) else None
        if before and after:
            speedup, shift = Speedup.of(before, after), None
            if traces and speedup.verdict != "too close to call":
                shift = _shift(*traces, new, speedup.verdict == "slower")
            estimated = (variant, shape) in old.estimated, (variant, shape) in new.estimated
            yield TimeChange(shape, before.ms, after.ms, speedup, shift=shift, estimated=estimated)
        elif traces:
            yield TimeChange(shape, traces[0].ms, traces[1].ms, clock=traces[0].clock)


def _timed_phases(old: Results, new: Results) -> Iterator[tuple[Results, Results]]:
    yield old, new
    if old.generation and new.generation:
        yield old.generation[SEQUENCE], new.generation[SEQUENCE]


def _variant_change(old: Results, new: Results, variant: str) -> VariantChange:
    was, now = old.manifest.record(variant), new.manifest.record(variant)
    wrong_at = (
        shape
        for before, after in _timed_phases(old, new)
        for shape in dict.fromkeys(one.shape for one in after.manifest.settings.scenarios)
        if (variant, shape) in before.timings and not is_right_at(now, new.checks[variant], shape)
    )
    times = [change for pair in _timed_phases(old, new) for change in _time_changes(*pair, variant)]
    imported = "imported" in (old.manifest.origin, new.manifest.origin)
    unpaired = unpaired_profiles(old, variant, new, variant) if imported else ()
    return VariantChange(
        variant,
        now.files_unlike(was),
        bool(was.source_hash) and was.source_hash == now.source_hash,
        [step for step in now.failed_steps if was.state(step) == "passed" or was.sound > now.sound],
        list(wrong_at) if was.state("verify") == now.state("verify") == "failed" else [],
        times,
        [pair for pair in unpaired if pair.after.shape not in (change.shape for change in times)],
    )


def _timed(results: Results, variant: str) -> list[tuple[str, Shape | None]]:
    """Each phase and shape that has a time, whole sequences before their steps."""
    phases = {FORWARD: results, **dict(reversed([*results.generation.items()]))}
    found = [
        (phase, shape) for phase, own in phases.items() for name, shape in own.timings if name == variant
    ]
    return found + [(op, shape) for name, op, shape in results.op_timings if name == variant]


def _owed(results: Results, variant: str) -> list[tuple[str, Shape | None]]:
    """Each phase and shape that the run set out to time, and at which the variant is right."""
    record, checks = results.manifest.record(variant), results.checks[variant]
    asked = results.manifest.scenarios_of(record) if record.state("timing") != "skipped" else []
    return [(one.phase, one.shape) for one in asked if is_right_at(record, checks, one.shape)]


def missing_timings(results: Results, variant: str) -> list[Gap]:
    timed = _timed(results, variant)
    return [Gap(results, variant, "timing", *one) for one in _owed(results, variant) if one not in timed]


def _gaps(old: Results, new: Results, variant: str) -> Iterator[Gap]:
    if variant not in new.variants:
        yield Gap(new, variant)
        return
    was, now = old.manifest.record(variant), new.manifest.record(variant)
    for step in ("verify", *SANITIZERS, "perplexity"):
        if was.state(step) == "passed" and now.state(step) not in ("passed", "failed"):
            yield Gap(new, variant, step)
    owed = _owed(old, variant)
    for results, wanted in ((new, [*_timed(old, variant), *owed]), (old, owed)):
        if timed := _timed(results, variant):
            yield from (
                Gap(results, variant, "timing", *one) for one in dict.fromkeys(wanted) if one not in timed
            )
        elif wanted:
            yield Gap(results, variant, "timing")


def compare_runs(old: Results, new: Results) -> RunComparison:
    changes = [_variant_change(old, new, variant) for variant in new.variants if variant in old.variants]
    return RunComparison(old, new, changes, [gap for v in old.variants for gap in _gaps(old, new, v)])
