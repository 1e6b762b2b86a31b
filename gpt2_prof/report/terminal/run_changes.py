"""The comparison of two runs in words, for the terminal."""

from collections.abc import Iterator

from gpt2_prof.analysis.comparison import Comparison
from gpt2_prof.analysis.results import Results
from gpt2_prof.compare.pairs import Pair, are_alike
from gpt2_prof.compare.parts import largest_shift
from gpt2_prof.compare.runs import WHOSE, RunComparison
from gpt2_prof.core import CheckFailed, InputError, cublas
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import MISSING, duration, number
from gpt2_prof.core.words import TextTable, at, listed
from gpt2_prof.diagnoses.slowdown import Slowdown
from gpt2_prof.diagnoses.time_lost import diagnose, host_limiter
from gpt2_prof.ops import noun
from gpt2_prof.report.speedups import verdict
from gpt2_prof.report.summary import correctness, flagged_name, sanitizer_verdict
from gpt2_prof.report.terminal.pairs import (
    UNSURE,
    Section,
    lacking,
    problem_lists,
    regressions_of,
    timed_cell,
)
from gpt2_prof.report.unpaired import for_the_terminal
from gpt2_prof.runs.pack import packed_name


def _differences(old: Results, new: Results) -> list[str]:
    a, b = old.manifest, new.manifest
    conditions: dict[str, tuple[object, object]] = {
        "GPU": (old.gpu_name, new.gpu_name),
        **{f"model's {key}": (x, vars(b.settings.model)[key]) for key, x in vars(a.settings.model).items()},
        "checkpoint": (a.settings.weights, b.settings.weights),
        "architecture": (a.settings.arch, b.settings.arch),
        "origin": (a.origin, b.origin),
        "workspace": (WHOSE[a.bundled_kernels], WHOSE[b.bundled_kernels]),
        **{
            t: (a.tools[t], b.tools[t])
            for t in ("nvcc", "driver", cublas.TOOL)
            if t in a.tools and t in b.tools
        },
    }
    if packed_name(a.settings.weights) == packed_name(b.settings.weights):
        del conditions["checkpoint"]
    found = [
        f"the {name} differs: {was or 'unknown'}, then {now or 'unknown'}"
        for name, (was, now) in conditions.items()
        if was != now
    ]
    for results, other, which in ((old, new, "first"), (new, old, "second")):
        alone = [v for v in results.variants if v not in other.variants]
        alone += [str(s) for s in results.shapes if s and s not in other.shapes]
        if alone:
            found.append(f"only the {which} run has {listed(alone)}")
        if results.manifest.unfinished:
            found.append(f"the {which} run is unfinished")
    return found


def _time_cells(comparison: Comparison) -> list[str]:
    """Return both sides' timings, or else their GPU times. Return nothing if neither can be compared."""
    if comparison.timings:
        return list(map(timed_cell, comparison.sides))
    right = [profile for profile in comparison.profiles or () if profile.right]
    return [f"{number(profile.ms)} ({profile.clock})" for profile in right] if len(right) == 2 else []


def times_table(runs: RunComparison) -> TextTable:
    rows = [
        [
            flagged_name(runs.old if pair.second in runs.new.sound else runs.new, pair.second),
            str(comparison.shape or MISSING),
            *cells,
            verdict(comparison) or "not timed, so no verdict",
        ]
        for pair in runs.pairs
        for comparison in pair.comparisons
        if (cells := _time_cells(comparison))
    ]
    return ["variant", "shape", "first ms", "second ms", "the second is"], rows


def kernel_tables(runs: RunComparison) -> list[Section]:
    """Return the imports that the table of times lacks, kernel by kernel."""
    imported = "imported" in (runs.old.manifest.origin, runs.new.manifest.origin)
    found = ((pair.second, *for_the_terminal(both)) for pair in runs.pairs for both in pair.unpaired)
    return [(f"{name}: {about}", table) for name, about, table in found] if imported else []


def _clear_changes(pair: Pair) -> list[Comparison]:
    return [c for c in pair.comparisons if c.speedup and c.speedup.verdict != "too close to call"]


def _shift(comparison: Comparison) -> str | None:
    """Return what moved most with the pass's time, and the cause if that is a slowdown."""
    if not (comparison.speedup and comparison.profiles and all(p.right for p in comparison.profiles)):
        return None
    (before, after), slower = comparison.profiles, comparison.speedup.verdict == "slower"
    part, was, now = largest_shift(before, after, slower)
    results = comparison.after.results
    cause: Slowdown | None = None if part else host_limiter(after, results)
    if part and part in after.parts:
        cause = next((found for found in diagnose(after.parts[part], results) if found.is_main_fault), None)
    moved = f"{noun(part) if part else 'idle time'} went from {duration(was)} to {duration(now)}"
    return f"{moved}; {cause.name_and_evidence}" if cause and slower else moved


def _changes(pair: Pair) -> Iterator[str]:
    name = pair.second
    if pair.differing_files:
        yield f"{name}: edited {listed(pair.differing_files)}"
    for what, judge in (("correctness", correctness), ("sanitizers", sanitizer_verdict)):
        if (before := judge(pair.old, name)) != (after := judge(pair.new, name)):
            yield f"{name}: {what} went from '{before}' to '{after}'"
    for comparison in () if pair.same_sources else _clear_changes(pair):
        if shift := _shift(comparison):
            yield f"{name}{at(comparison.shape)}: {shift}"


def changes(runs: RunComparison) -> list[str]:
    return [change for pair in runs.pairs for change in _changes(pair)]


def problems(runs: RunComparison) -> list[Section]:
    return [section for pair in runs.pairs for section in problem_lists(pair)]


def warnings(runs: RunComparison) -> list[str]:
    """Return the reasons that the times may differ although the kernels have not changed."""
    drifts = [
        f"{pair.second} has the same sources but is {verdict(comparison)}{at(comparison.shape)}"
        for pair in runs.pairs
        for comparison in _clear_changes(pair)
        if pair.same_sources
    ]
    both = (("first", runs.old), ("second", runs.new))
    damage = [f"in the {which} run: {caveat.text}" for which, results in both for caveat in results.damage]
    return _differences(runs.old, runs.new) + drifts + damage


def gaps(runs: RunComparison) -> str:
    by_run = grouped(runs.gaps, lambda gap: "second" if gap.results is runs.new else "first")
    return " and ".join(f"the {which} run lacks {lacking(own)}" for which, own in by_run.items())


def regressions(runs: RunComparison) -> list[str]:
    return [regression for pair in runs.pairs for regression in regressions_of(pair)]


def rule_out_regression(runs: RunComparison) -> None:
    """Raise unless the second run is shown to be no worse than the first."""
    if found := regressions(runs):
        raise CheckFailed("; ".join(found))
    if not any(comparison.timings for pair in runs.pairs for comparison in pair.comparisons):
        raise InputError(f"the runs have no timings in common, {UNSURE}; use `gpt2prof run`")
    if not are_alike(runs.old, runs.new):
        raise InputError(f"the runs differ in GPU or model, {UNSURE}; repeat one like the other")
    if missing := gaps(runs):
        raise InputError(f"{missing}, {UNSURE}; resume or repeat that run in full")
