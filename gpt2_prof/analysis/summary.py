"""One row for each variant: its times, its speedups and whether it can be trusted."""

from collections.abc import Sequence

from gpt2_prof.analysis.results import BASELINE, Results, load_results
from gpt2_prof.analysis.words import MISSING, listed, number, times
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import SANITIZERS


def correctness(results: Results, variant: str) -> str:
    record = results.manifest.variant(variant)
    if record.state("build") == "failed":
        return "BUILD FAILED"
    if crashed := [step for step in record.failed_steps if step not in ("rules", *SANITIZERS)]:
        return "FAILED" if "verify" in crashed else f"FAILED in {crashed[0]}"
    verdict = "passed" if record.state("verify") == "passed" else "not checked"
    return f"{verdict}; breaks a rule" if record.state("rules") == "failed" else verdict


def sanitizer_verdict(results: Results, variant: str) -> str:
    """`clean` alone means all four tools."""
    record = results.manifest.variant(variant)
    verdicts = {row["tool"]: row["verdict"] for row in results.sanitizers if row["variant"] == variant}
    failed = [tool for tool, verdict in verdicts.items() if verdict == "failed"]
    if failed := failed or [tool for tool in SANITIZERS if record.state(tool) == "failed"]:
        return f"FAILED {listed(failed)}"
    clean = [tool for tool, verdict in verdicts.items() if verdict == "clean"]
    if set(SANITIZERS) <= set(clean):
        return "clean"
    if len(clean) < len(verdicts):
        return "incomplete"
    return f"{len(clean)} of {len(SANITIZERS)} run, clean" if clean else "not run"


def time_cells(results: Results, variant: str, shape: str | None) -> list[str]:
    """Milliseconds and speedup: by the timer, or in a run without timings by the profiler's GPU time."""
    if results.timings:
        timing, speedup = results.timings.get((variant, shape)), results.speedup(variant, shape)
        against = "1×" if variant == BASELINE and timing else str(speedup or MISSING)
        return [number(timing.ms) if timing else MISSING, against]
    own, base = results.profiles.get((variant, shape)), results.profiles.get((BASELINE, shape))
    if own is None:
        return [MISSING, MISSING]
    several = len({profile.clock for profile in results.profiles.values()}) > 1
    against = times(base.ms / own.ms) if base and results.comparable(base, own) else MISSING
    return [number(own.ms) + (f" ({own.clock})" if several else ""), against]


def summary_rows(results: Results, shapes: Sequence[str | None]) -> list[list[str]]:
    return [
        [
            variant,
            *(cell for shape in shapes for cell in time_cells(results, variant, shape)),
            correctness(results, variant),
            sanitizer_verdict(results, variant),
        ]
        for variant in results.variants
    ]


def summary_of(results: Results) -> tuple[list[str], list[list[str]]]:
    unit = "ms" if results.timings else "GPU ms"
    columns = (title for shape in results.shapes for title in (f"{shape or ''} {unit}".strip(), "speedup"))
    return ["variant", *columns, "correctness", "sanitizers"], summary_rows(results, results.shapes)


def summary_table(run: RunFolder) -> tuple[list[str], list[list[str]]]:
    """A header and rows, for the terminal."""
    return summary_of(load_results(run))
