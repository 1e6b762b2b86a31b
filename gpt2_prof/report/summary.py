"""Tables of one run's variants: their times, their speedups and whether they can be trusted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import chain

from gpt2_prof.analysis.comparison import Comparison, Obstacle
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import PeerKey, Results
from gpt2_prof.analysis.stacking import failing_parts, new_failures
from gpt2_prof.core import BASELINE, Shape, Speedup
from gpt2_prof.core.timing import SpeedVerdict
from gpt2_prof.core.units import MISSING, number, percent, times
from gpt2_prof.core.words import TextTable, listed, named, pretty_shape
from gpt2_prof.ops import PARTS, STANDALONE_OPS, label
from gpt2_prof.runs.manifest import SANITIZERS, Step
from gpt2_prof.runs.records import Perplexity
from gpt2_prof.workloads.generate import GENERATE

WriteShape = Callable[[Shape], str]  # `str` for the terminal, and `pretty_shape` for a report


def _stack_fault(results: Results, variant: str) -> str | None:
    """Return what stands in place of FAILED for a stack that the run chose, since the team never wrote it."""
    if new_failures(results, variant):
        return "needs merging by hand"
    parts = failing_parts(results, variant)
    return f"fault of {listed(map(named, parts))}" if parts else None


def _failure(results: Results, variant: str, write_shape: WriteShape) -> str | None:
    """Return what failed, apart from the sanitizers and the assignment's rules."""
    record = results.manifest.record(variant)
    if record.state("build") == "failed":
        return "BUILD FAILED"
    crashed = [step for step in record.failed_steps if step not in ("rules", *SANITIZERS)]
    if crashed and record.automatic:
        return _stack_fault(results, variant)
    if "verify" not in crashed:
        return f"FAILED in {crashed[0]}" if crashed else None
    failures = [check for check in results.checks[variant] if not check.passed]
    if failures and all(check.hard for check in failures):
        return "FAILED on hard inputs"
    if failures and all(check.op == GENERATE for check in failures):
        return "FAILED in generation"
    if failures and all(check.scanned for check in failures):
        return "FAILED at other shapes"
    # These have shapes of their own, or ended the misaligned checks before the other shapes were tried.
    anywhere = any(c.op in STANDALONE_OPS or c.hard or (c.misaligned and not c.finished) for c in failures)
    wrong_at = {check.shape for check in failures}
    partly = not anywhere and len(wrong_at) == 1 and any(name == variant for name, _ in results.timings)
    return f"FAILED at {write_shape(failures[0].shape)}" if partly else "FAILED"


def change_in(score: Perplexity) -> str:
    """Return the change from the unchanged model's perplexity: `+3.1%`, or `×12.0` once it has doubled."""
    if score.ratio >= 2:
        return f"×{number(score.ratio)}"
    change, sign = abs(score.ratio - 1), "−" if score.ratio < 1 else "+"
    return "±0.0%" if change < 0.0005 else sign + percent(change)


def _output_verdict(results: Results, variant: str) -> str | None:
    """Return what stands in place of `passed`, or None for a variant that is held to the reference."""
    record, score = results.manifest.record(variant), results.output_cost(variant)
    if not record.changes_output:
        return None
    if record.unjudged or score is None:
        return "changes output; not judged"
    return f"changes output; perplexity {change_in(score)}"


def _remarks(results: Results, variant: str) -> str | None:
    """Return the verdict on a variant with no failure, or None if it simply passed."""
    record = results.manifest.record(variant)
    verdict = _output_verdict(results, variant) if record.state("verify") == "passed" else "not checked"
    if not verdict and record.uncallable_ops:
        verdict = f"passed ({listed(record.uncallable_ops)} only through the logits)"
    breaks_rule = record.state("rules") == "failed" and not record.automatic
    return f"{verdict or 'passed'}; breaks a rule" if breaks_rule else verdict


def correctness(results: Results, variant: str, write_shape: WriteShape = str) -> str:
    return _failure(results, variant, write_shape) or _remarks(results, variant) or "passed"


class Sanitized(Enum):
    """Each value is the text of a cell."""

    FAILED = "FAILED {failed}"
    MISSED_KERNELS = "missed some kernels"  # and found nothing in the others
    CLEAN = "clean"  # under all four tools
    INCOMPLETE = "incomplete"
    SOME = "{count} of {all} run"  # and those are clean
    NOT_RUN = "not run"


def sanitized(results: Results, variant: str) -> tuple[Sanitized, str]:
    """Return the outcome of a variant's sanitizers, and that in words."""
    record, verdicts = results.manifest.record(variant), results.sanitizers[variant]
    failed = [tool for tool, verdict in verdicts.items() if verdict == "failed"]
    failed = failed or [tool for tool in SANITIZERS if record.state(tool) == "failed"]
    steps = {tool: record.steps.get(tool, Step(state="skipped")) for tool in verdicts}
    clean = [tool for tool, verdict in verdicts.items() if verdict == "clean" and not steps[tool].due]
    applies = {
        Sanitized.FAILED: failed,
        Sanitized.MISSED_KERNELS: any(step.missed_kernels for step in steps.values()),
        Sanitized.CLEAN: set(SANITIZERS) <= set(clean),
        Sanitized.INCOMPLETE: len(clean) < len(verdicts),
        Sanitized.SOME: clean,
    }
    outcome = next(filter(applies.get, applies), Sanitized.NOT_RUN)
    if outcome is Sanitized.FAILED and (fault := _stack_fault(results, variant)):
        return outcome, fault
    return outcome, outcome.value.format(failed=listed(failed), count=len(clean), all=len(SANITIZERS))


def sanitizer_verdict(results: Results, variant: str) -> str:
    outcome, text = sanitized(results, variant)
    return f"{text}, clean" if outcome is Sanitized.SOME else text


def checks_cell(results: Results, variant: str) -> str:
    """Return the verdicts of verification and the sanitizers as one cell of a report."""
    failure, (outcome, text) = _failure(results, variant, pretty_shape), sanitized(results, variant)
    verdict = failure or _remarks(results, variant)
    if outcome is Sanitized.CLEAN or (outcome is Sanitized.NOT_RUN and failure):
        return verdict or "passed"
    if outcome is Sanitized.FAILED:
        return f"{verdict}; {text}" if verdict and verdict != text else text
    return f"{verdict or 'passed'}; sanitizers {text}"


@dataclass(frozen=True)
class SpeedupCell:
    ratio: str | None = None  # such as `1.54×`
    verdict: SpeedVerdict = "faster"
    remark: str | None = None  # what the ratio includes, or why there is none

    @classmethod
    def of(cls, speedup: Speedup | None, remark: str | None = None) -> "SpeedupCell":
        return cls(times(speedup.ratio), speedup.verdict, remark) if speedup else cls()

    @property
    def within_noise(self) -> bool:
        return self.verdict == "too close to call"

    @property
    def bare(self) -> str:
        """The ratio alone, with a star if it is within the noise."""
        return f"{self.ratio}*" if self.within_noise else self.ratio or MISSING

    def text(self, starred: bool = False) -> str:
        """Return the ratio with its remarks. If `starred`, a star stands for "too close to call"."""
        if self.ratio is None:
            return self.remark or MISSING
        unsaid = self.verdict == "faster" or (starred and self.within_noise)
        remarks = filter(None, [None if unsaid else self.verdict, self.remark])
        return " ".join([self.bare if starred else self.ratio, *(f"({remark})" for remark in remarks)])


def speedup_of(comparison: Comparison) -> SpeedupCell:
    """Return a variant's speedup: by the timer, or in a run without timings by the profiler's GPU time."""
    results, name = comparison.after.results, comparison.after.variant
    variant, remark = results.variant(name), None
    if name == BASELINE and comparison.timings:
        return SpeedupCell("1×")
    if Obstacle.NOT_IN_PASS in comparison.obstacles:
        return SpeedupCell(remark="same pass" if results.same_pass(name) else "cache off")
    if results.adds_cache(name):
        remark = "cache off"
    elif comparison.before.variant == BASELINE != variant.against and len(variant.overlays) == 1:
        remark = f"builds on {variant.against}"
    if comparison.gpu_speedup:
        return SpeedupCell(times(comparison.gpu_speedup), remark=remark)
    return SpeedupCell.of(comparison.speedup, remark)


def time_cell(results: Results, variant: str, shape: Shape | None) -> str:
    """Return a pass's milliseconds: by the timer, or in a run without timings by the profiler."""
    if results.timings:
        return number(timing.ms) if (timing := results.timings.get((variant, shape))) else MISSING
    if not ((profile := results.profiles.get((variant, shape))) and profile.right):
        return MISSING
    several_clocks = len({other.clock for other in results.profiles.values()}) > 1
    return f"{number(profile.ms)} ({profile.clock})" if several_clocks else number(profile.ms)


def peer_cells(results: Results, key: PeerKey) -> list[str]:
    timing, speedup = results.peers.get(key), results.peer_speedup(key)
    return [number(timing.ms) if timing else MISSING, times(speedup.ratio) if speedup else MISSING]


def summary_table(results: Results) -> TextTable:
    def row(name: str) -> list[str]:
        cells = (
            (time_cell(results, name, s), speedup_of(results.compare(name, s)).text()) for s in results.shapes
        )
        return [name, *chain(*cells), correctness(results, name), sanitizer_verdict(results, name)]

    unit = "ms" if results.timings else "GPU ms"
    columns = (title for shape in results.shapes for title in (f"{shape or ''} {unit}".strip(), "speedup"))
    return ["variant", *columns, "correctness", "sanitizers"], list(map(row, results.variants))


def _part_cell(part: PartProfile | None) -> str:
    return MISSING if part is None else "wrong" if part.wrong else number(part.ms)


def part_rows(profiles: Sequence[Profile]) -> dict[str | None, list[str]]:
    """Return a row of GPU milliseconds for each part, by its name, and the totals under None."""
    rows: dict[str | None, list[str]] = {
        name: [label(name), *(_part_cell(profile.parts.get(name)) for profile in profiles)]
        for name in PARTS
        if any(name in profile.parts for profile in profiles)
    }
    return rows | {None: ["all", *(number(profile.ms) if profile.right else MISSING for profile in profiles)]}


def parts_table(results: Results, shape: Shape | None) -> TextTable:
    """Return each part's GPU milliseconds in each of a run's variants."""
    found = results.all_profiles_at(shape)
    first = (results.profiles_at(shape) or found)[0]
    profiles = [profile for profile in found if results.comparable(first, profile)]
    title = f"{shape or ''} GPU ms ({first.clock})".strip()
    names = (flagged_name(results, profile.variant) for profile in profiles)
    return [title, *names], list(part_rows(profiles).values())


def flagged_name(results: Results, variant: str) -> str:
    return variant if variant in results.sound else f"{variant} (faulty)"
