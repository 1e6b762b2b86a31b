"""Tables of one run's variants: their times, their speedups and whether they can be trusted."""

from collections.abc import Sequence

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import PeerKey, Results
from gpt2_prof.analysis.stacking import adds_cache, leaves_pass_alone
from gpt2_prof.core import BASELINE, Shape, Speedup
from gpt2_prof.core.units import MISSING, number, times
from gpt2_prof.core.words import TextTable, listed
from gpt2_prof.ops import PARTS, STANDALONE_OPS, label
from gpt2_prof.report.output_cost import output_verdict
from gpt2_prof.runs.manifest import SANITIZERS
from gpt2_prof.workloads.generate import GENERATE


def correctness(results: Results, variant: str) -> str:
    record = results.manifest.record(variant)
    if record.state("build") == "failed":
        return "BUILD FAILED"
    if crashed := [step for step in record.failed_steps if step not in ("rules", *SANITIZERS)]:
        if "verify" not in crashed:
            return f"FAILED in {crashed[0]}"
        failures = [check for check in results.checks[variant] if not check.passed]
        if all(check.hard for check in failures) and failures:
            return "FAILED on hard inputs"
        if all(check.op == GENERATE for check in failures) and failures:
            return "FAILED in generation"
        if any(check.op in STANDALONE_OPS or check.hard for check in failures):
            return "FAILED"  # such checks have shapes of their own
        if any(not check.finished and check.misaligned for check in failures):
            return "FAILED"  # the op was not tried misaligned at the other shapes
        wrong_at = dict.fromkeys(str(check.shape) for check in failures)
        partly = any(name == variant for name, _ in results.timings) and len(wrong_at) == 1
        return f"FAILED at {listed(wrong_at)}" if partly else "FAILED"
    verified = record.state("verify") == "passed"
    verdict = (output_verdict(results, variant) or "passed") if verified else "not checked"
    if verdict == "passed" and record.uncallable_ops:
        verdict += f" ({listed(record.uncallable_ops)} only through the logits)"
    return f"{verdict}; breaks a rule" if record.state("rules") == "failed" else verdict


def sanitizer_verdict(results: Results, variant: str) -> str:
    """`clean` alone means all four tools."""
    record = results.manifest.record(variant)
    verdicts = results.sanitizers[variant]
    failed = [tool for tool, verdict in verdicts.items() if verdict == "failed"]
    if failed := failed or [tool for tool in SANITIZERS if record.state(tool) == "failed"]:
        return f"FAILED {listed(failed)}"
    clean = [tool for tool, verdict in verdicts.items() if verdict == "clean"]
    if set(SANITIZERS) <= set(clean):
        return "clean"
    if len(clean) < len(verdicts):
        return "incomplete"
    return f"{len(clean)} of {len(SANITIZERS)} run, clean" if clean else "not run"


def speedup_cell(speedup: Speedup | None) -> str:
    if speedup is None:
        return MISSING
    return times(speedup.ratio) + ("" if speedup.verdict == "faster" else f" ({speedup.verdict})")


def _speedup_in_pass(results: Results, variant: str, speedup: Speedup | None, over: str) -> str:
    """Neither a window that the model never calls nor a cache shows in a forward pass."""
    if speedup and leaves_pass_alone(results, variant):
        return "same pass" if results.same_pass(variant) else "cache off"
    if speedup and adds_cache(results, variant):
        return f"{times(speedup.ratio)} (cache off)"
    defined = results.variant(variant)
    if speedup and over == BASELINE != defined.against and len(defined.overlays) == 1:
        return f"{speedup_cell(speedup)} (builds on {defined.against})"
    return speedup_cell(speedup)


def time_cells(results: Results, variant: str, shape: Shape | None, over: str = BASELINE) -> list[str]:
    """Milliseconds and speedup: by the timer, or in a run without timings by the profiler's GPU time."""
    if results.timings:
        timing, speedup = results.timings.get((variant, shape)), results.speedup(variant, shape, over)
        against = (
            "1×" if variant == BASELINE and timing else _speedup_in_pass(results, variant, speedup, over)
        )
        return [number(timing.ms) if timing else MISSING, against]
    own, pair = results.profiles.get((variant, shape)), results.profile_pair(variant, shape, over)
    if own is None or not own.right:
        return [MISSING, MISSING]
    several = len({profile.clock for profile in results.profiles.values()}) > 1
    against = times(pair[0].ms / pair[1].ms) if pair and pair[0].right else MISSING
    return [number(own.ms) + (f" ({own.clock})" if several else ""), against]


def peer_cells(results: Results, key: PeerKey) -> list[str]:
    timing, speedup = results.peers.get(key), results.peer_speedup(key)
    return [number(timing.ms) if timing else MISSING, times(speedup.ratio) if speedup else MISSING]


def summary_rows(results: Results, shapes: Sequence[Shape | None]) -> list[list[str]]:
    def row(variant: str) -> list[str]:
        cells = (cell for shape in shapes for cell in time_cells(results, variant, shape))
        return [variant, *cells, correctness(results, variant), sanitizer_verdict(results, variant)]

    return list(map(row, results.variants))


def summary_table(results: Results) -> TextTable:
    unit = "ms" if results.timings else "GPU ms"
    columns = (title for shape in results.shapes for title in (f"{shape or ''} {unit}".strip(), "speedup"))
    return ["variant", *columns, "correctness", "sanitizers"], summary_rows(results, results.shapes)


def part_cell(part: PartProfile | None) -> str:
    return MISSING if part is None else "wrong" if part.wrong else number(part.ms)


def parts_table(results: Results, shape: Shape | None) -> TextTable:
    """Within one run: each part's GPU milliseconds in each variant."""
    found = [results.profiles[v, shape] for v in results.variants if (v, shape) in results.profiles]
    first = (results.profiles_at(shape) or found)[0]
    profiles = [profile for profile in found if results.comparable(first, profile)]
    rows = [
        [label(name), *(part_cell(profile.parts.get(name)) for profile in profiles)]
        for name in PARTS
        if any(name in profile.parts for profile in profiles)
    ]
    totals = ["all", *(number(profile.ms) if profile.right else MISSING for profile in profiles)]
    title = f"{shape or ''} GPU ms ({first.clock})".strip()
    return [title, *(flagged_name(results, profile.variant) for profile in profiles)], [*rows, totals]


def flagged_name(results: Results, variant: str) -> str:
    return variant if variant in results.sound else f"{variant} (faulty)"
