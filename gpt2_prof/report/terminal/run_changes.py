"""The comparison of two runs in words, for the terminal."""

from gpt2_prof.analysis.results import Results
from gpt2_prof.compare.runs import Gap, RunComparison, TimeChange
from gpt2_prof.core import cublas
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import MISSING, duration, number
from gpt2_prof.core.words import TextTable, at, faster_or_slower, first_few, listed
from gpt2_prof.ops import noun
from gpt2_prof.report.diagnoses import cause_and_evidence
from gpt2_prof.report.generation_tables import ESTIMATE
from gpt2_prof.report.summary import correctness, flagged_name, sanitizer_verdict
from gpt2_prof.report.unpaired import for_the_terminal
from gpt2_prof.runs.pack import packed_name
from gpt2_prof.workloads.forward import FORWARD

WHOSE = {True: "gpt2prof's own", False: "the team's"}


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
    differing = ((name, x or "unknown", y or "unknown") for name, (x, y) in conditions.items() if x != y)
    found = [f"the {name} differs: {x}, then {y}" for name, x, y in differing]
    for results, other, which in ((old, new, "first"), (new, old, "second")):
        alone = [v for v in results.variants if v not in other.variants]
        alone += [str(s) for s in results.shapes if s and s not in other.shapes]
        if alone:
            found.append(f"only the {which} run has {listed(alone)}")
        if results.manifest.unfinished:
            found.append(f"the {which} run is unfinished")
    return found


def _time_cells(change: TimeChange) -> list[str]:
    clock = f" ({change.clock})" if change.clock else ""
    sides = zip((change.before_ms, change.after_ms), change.estimated, strict=True)
    return [f"{ESTIMATE if estimated else ''}{number(ms)}{clock}" for ms, estimated in sides]


def _verdict(change: TimeChange) -> str:
    if not change.speedup:
        return "not timed, so no verdict"
    return faster_or_slower(change.speedup) + (" by an estimate" if any(change.estimated) else "")


def times_table(comparison: RunComparison) -> TextTable:
    rows = [
        [
            flagged_name(
                comparison.old if variant.name in comparison.new.sound else comparison.new, variant.name
            ),
            str(t.shape or MISSING),
            *_time_cells(t),
            _verdict(t),
        ]
        for variant in comparison.variants
        for t in variant.times
    ]
    return ["variant", "shape", "first ms", "second ms", "the second is"], rows


def kernel_tables(comparison: RunComparison) -> list[tuple[str, TextTable]]:
    """For the imports that the table of times lacks, each with the text that introduces it."""
    tables = ((v.name, pair) for v in comparison.variants for pair in v.unpaired)
    found = ((name, *for_the_terminal(pair, ("the first run", "the second run"))) for name, pair in tables)
    return [(f"{name}: {about}", table) for name, about, table in found]


def changes(comparison: RunComparison) -> list[str]:
    found = []
    for variant in comparison.variants:
        if variant.edited:
            found.append(f"{variant.name}: edited {listed(variant.edited)}")
        for what, verdict in (("correctness", correctness), ("sanitizers", sanitizer_verdict)):
            before, after = verdict(comparison.old, variant.name), verdict(comparison.new, variant.name)
            if before != after:
                found.append(f"{variant.name}: {what} went from '{before}' to '{after}'")
        for t in variant.times:
            if (shift := t.shift) and not variant.same_sources:
                what = noun(shift.part) if shift.part else "idle time"
                moved = f"{what} went from {duration(shift.before_ms)} to {duration(shift.after_ms)}"
                cause = f"; {cause_and_evidence(shift.cause)}" if shift.cause else ""
                found.append(f"{variant.name}{at(t.shape)}: {moved}{cause}")
    return found


def warnings(comparison: RunComparison) -> list[str]:
    """Reasons that the times may differ although the kernels have not changed."""
    return _differences(comparison.old, comparison.new) + [
        f"{variant.name} has the same sources but is {_verdict(t)}{at(t.shape)}"
        for variant in comparison.variants
        for t in variant.times
        if variant.same_sources and t.speedup and t.speedup.verdict != "too close to call"
    ]


def lacking(gap: Gap) -> str:
    if gap.step is None:
        return gap.variant
    what = gap.step if gap.phase == FORWARD else f"{gap.phase} {gap.step}"
    return f"{gap.variant}'s {what}{at(gap.shape)}"


def gaps(comparison: RunComparison) -> list[str]:
    by_run = grouped(comparison.gaps, lambda gap: "second" if gap.results is comparison.new else "first")
    return [f"the {which} run lacks {first_few(list(map(lacking, own)))}" for which, own in by_run.items()]


def regressions(comparison: RunComparison) -> list[str]:
    found = []
    for variant in comparison.variants:
        if variant.newly_failed:
            found.append(f"{variant.name} now fails {listed(variant.newly_failed)}")
        found += (f"{variant.name} is now wrong{at(shape)}" for shape in variant.newly_wrong)
        for t in variant.times:
            if t.speedup and t.speedup.verdict == "slower":
                found.append(f"{variant.name} is {_verdict(t)}{at(t.shape)}")
    return found
