"""Two runs side by side: what got faster or slower, why, and whether they can be compared at all."""

from dataclasses import dataclass

from gpt2_prof.analysis.diagnosis import diagnose, diagnose_host, main_fault
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.summary import correctness, sanitizer_verdict
from gpt2_prof.analysis.timing import Speedup
from gpt2_prof.analysis.words import MISSING, at, duration, listed, number
from gpt2_prof.analysis.work import PARTS, label, noun

Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True)
class Comparison:
    table: Table
    changes: list[str]
    warnings: list[str]  # reasons that the times may differ without the kernels having changed
    regressions: list[str]
    compared: int  # pairs of timings
    alike: bool  # the same model on the same GPU


def parts_table(results: Results, shape: str | None) -> Table:
    """Within one run: each part's GPU milliseconds in each variant."""
    profiles = results.profiles_at(shape)
    rows = [
        [label(name), *(number(p.parts[name].ms) if name in p.parts else MISSING for p in profiles)]
        for name in PARTS
        if any(name in profile.parts for profile in profiles)
    ]
    title = f"{shape or ''} GPU ms ({profiles[0].clock})".strip()
    return [title, *(p.variant for p in profiles)], [*rows, ["all", *(number(p.ms) for p in profiles)]]


def differences(old: Results, new: Results) -> list[str]:
    a, b = old.manifest, new.manifest
    conditions: dict[str, tuple[object, object]] = {
        "GPU": (old.gpu_name, new.gpu_name),
        **{f"model's {key}": (x, vars(b.settings.model)[key]) for key, x in vars(a.settings.model).items()},
        "checkpoint": (a.settings.weights, b.settings.weights),
        "architecture": (a.settings.arch, b.settings.arch),
        "origin": (a.origin, b.origin),
    } | {
        tool: (a.tools[tool], b.tools[tool])
        for tool in ("nvcc", "driver")
        if tool in a.tools and tool in b.tools
    }
    found = [
        f"the {name} differs: {x or 'unknown'}, then {y or 'unknown'}"
        for name, (x, y) in conditions.items()
        if x != y
    ]
    for results, other, which in ((old, new, "first"), (new, old, "second")):
        alone = [v for v in results.variants if v not in other.variants]
        alone += [s for s in results.shapes if s and s not in other.shapes]
        if alone:
            found.append(f"only the {which} run has {listed(alone)}")
        if results.manifest.unfinished:
            found.append(f"the {which} run is unfinished")
    return found


def _where(before: Profile, after: Profile, new: Results, slower: bool) -> str:
    """The part that moved most in the direction of the whole, and for a slowdown its likely cause."""
    sign = 1 if slower else -1
    moved = {
        name: sign * (after.ms_of([name]) - before.ms_of([name])) for name in {*before.parts, *after.parts}
    }
    name = max(moved, key=moved.__getitem__)
    if (
        before.timeline
        and after.timeline
        and sign * (after.timeline.idle_ms - before.timeline.idle_ms) > moved[name]
    ):
        host = diagnose_host(after) if slower else None
        idle = (
            f"idle time went from {duration(before.timeline.idle_ms)} to {duration(after.timeline.idle_ms)}"
        )
        return f"{idle}; {host.name}: {host.evidence}" if host else idle
    text = f"{noun(name)} went from {duration(before.ms_of([name]))} to {duration(after.ms_of([name]))}"
    fault = main_fault(diagnose(after.parts[name], new)) if slower and name in after.parts else None
    return f"{text}; {fault.name}: {fault.evidence}" if fault else text


def compare_runs(old: Results, new: Results) -> Comparison:
    rows, changes, warnings, regressions, compared = [], [], differences(old, new), [], 0
    for variant in (variant for variant in new.variants if variant in old.variants):
        was, now = old.manifest.variant(variant), new.manifest.variant(variant)
        edited = sorted(name for name in was.files | now.files if was.files.get(name) != now.files.get(name))
        if edited:
            changes.append(f"{variant}: edited {listed(edited)}")
        if broken := [
            step for step in now.failed_steps if was.state(step) == "passed" or was.sound > now.sound
        ]:
            regressions.append(f"{variant} now fails {listed(broken)}")
        for verdict in (correctness, sanitizer_verdict):
            if (before_verdict := verdict(old, variant)) != (after_verdict := verdict(new, variant)):
                what = "correctness" if verdict is correctness else "sanitizers"
                changes.append(f"{variant}: {what} went from '{before_verdict}' to '{after_verdict}'")
        for shape in new.shapes:
            before, after = old.timings.get((variant, shape)), new.timings.get((variant, shape))
            traces = old.profiles.get((variant, shape)), new.profiles.get((variant, shape))
            if not (before and after):
                if traces[0] and traces[1] and traces[0].comparable(traces[1]):
                    times = [f"{number(trace.ms)} ({trace.clock})" for trace in traces if trace]
                    rows.append([variant, shape or MISSING, *times, "not timed, so no verdict"])
                continue
            speedup, compared = Speedup.of(before, after), compared + 1
            rows.append([variant, shape or MISSING, number(before.ms), number(after.ms), speedup.phrase])
            if speedup.verdict == "too close to call":
                continue
            if speedup.verdict == "slower":
                regressions.append(f"{variant} is {speedup.phrase}{at(shape)}")
            if was.source_hash and was.source_hash == now.source_hash:
                warnings.append(f"{variant} has the same sources but is {speedup.phrase}{at(shape)}")
            elif traces[0] and traces[1] and traces[0].comparable(traces[1]):
                changes.append(
                    f"{variant}{at(shape)}: {_where(traces[0], traces[1], new, speedup.verdict == 'slower')}"
                )
    header = ["variant", "shape", "first ms", "second ms", "the second is"]
    alike = (old.gpu_name, old.manifest.settings.model) == (new.gpu_name, new.manifest.settings.model)
    return Comparison((header, rows), changes, warnings, regressions, compared, alike)
