"""A run's problems as `advise` prints them, in text or JSON."""

import shlex
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import NBSP, duration
from gpt2_prof.core.words import listed, sentences
from gpt2_prof.diagnoses.problem import Problem, Urgency
from gpt2_prof.diagnoses.tried import is_refuted, kept_trial, measured_ms, trials_of
from gpt2_prof.report.blocks import ListedLine
from gpt2_prof.report.places import listed_lines
from gpt2_prof.report.trials import found_by, patch_path, saving_of
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import SANITIZERS
from gpt2_prof.runs.trials import TOGETHER

WIDTH = 96
HEADINGS = {
    Urgency.BUILD: "Does not compile",
    Urgency.WRONG: "Wrong results",
    Urgency.RULE: "Broken rules",
    Urgency.SANITIZER: "Races and bad accesses",
    Urgency.UNWRITTEN: "Sections of the final report that lack your text",
    Urgency.WARNING: "Warnings",
    Urgency.TIME: "Lost time, the most first. Estimates for one kernel overlap.",
    Urgency.REMARK: "Worth knowing",
}


def _plain(text: str) -> str:
    return text.replace(NBSP, " ").replace("`", "")


@dataclass(frozen=True)
class PatchFiles:
    """Where a run's patches lie, and which of the team's files have changed since they were written."""

    run: RunFolder | None = None
    home: Path = Path()
    changed: Collection[str] = ()

    def path(self, problem: Problem) -> Path | None:
        return patch_path(self.run, trial) if (trial := kept_trial(problem)) else None

    def command(self, problem: Problem) -> str:
        """Return the command that applies its repair, when typed in the workspace."""
        if not (path := self.path(problem)):
            return ""
        shown = path.relative_to(self.home) if path.is_relative_to(self.home) else path
        return f"git apply {shlex.quote(str(shown))}"

    def warning(self, problem: Problem) -> str:
        trial = kept_trial(problem) if self.path(problem) else None
        files = (problem.case.source.own(place).file for place in (trial.places if trial else ()))
        changed = [file for file in files if file in self.changed]
        verb = "has" if len(changed) == 1 else "have"
        return (
            f"{listed(changed)} {verb} changed since the run, so the patch may not apply." if changed else ""
        )


NO_PATCHES = PatchFiles()


def fix_label(problem: Problem) -> str:
    """Only a repair that was measured is called a fix."""
    return "Fix" if kept_trial(problem) else "Tried, and not advised" if is_refuted(problem) else "Suggestion"


def fix_of(problem: Problem, patches: PatchFiles = NO_PATCHES) -> str:
    record, manifest = problem.case.source.record, problem.case.results.manifest
    if kept := kept_trial(problem):
        summary = "" if kept.kind == TOGETHER else kept.summary
        return sentences(summary, found_by(kept, record, manifest), patches.warning(problem))
    trials = trials_of(problem)
    tried = [f"{trial.summary} {found_by(trial, record, manifest)}" for trial in trials]
    if is_refuted(problem):
        has_more = len(trials) < max(trial.edits for trial in trials)
        return sentences(*tried, has_more and "`gpt2prof fix` tries other edits.")
    suggestion = problem.repair or "Start from what the message names."
    return sentences(suggestion, *(f"Tried at another shape: {told}" for told in tried))


def cost_of(problem: Problem) -> str:
    """Return the measured saving, or else the estimated one."""
    if kept := kept_trial(problem):
        return saving_of(kept)
    return f"about {duration(problem.saving_ms)}" if problem.saving_ms and not is_refuted(problem) else ""


def lines_of(problem: Problem) -> list[ListedLine]:
    return listed_lines(problem.spots, problem.case.source) if problem.spots else []


def advice_json(problem: Problem, patches: PatchFiles = NO_PATCHES) -> dict[str, object]:
    file, line = problem.place or (None, None)
    patch, saved_ms = patches.path(problem), measured_ms(problem)
    refusal = is_refuted(problem) and f"{fix_label(problem)}:"
    return {
        "variant": problem.variant,
        "file": file,
        "line": line or None,
        "problem": _plain(sentences(problem.advice, problem.checker_output)),
        "fix": _plain(sentences(refusal, fix_of(problem, patches))),
        "ms": problem.saving_ms and round(problem.saving_ms, 4),
        "patch": patch and str(patch),
        "measured_ms": saved_ms and round(saved_ms, 4),
    }


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(_plain(text), WIDTH, break_long_words=False, break_on_hyphens=False)


def _entry(number: int, problem: Problem, patches: PatchFiles) -> str:
    file, line = problem.place or ("", 0)
    title = [problem.variant, f"{file}:{line}" if line else file, _plain(cost_of(problem))]
    code = (
        f"{shown.label} | {shown.code}" + (f"   <- {', '.join(shown.remarks)}" if shown.remarks else "")
        for shown in lines_of(problem)
    )
    body = [
        *_wrapped(problem.advice),
        *code,
        *_wrapped(problem.checker_output),
        *_wrapped(f"{fix_label(problem)}: {fix_of(problem, patches)}"),
        *filter(None, [patches.command(problem)]),
    ]
    return f"{number:2}. {'  '.join(filter(None, title))}\n" + textwrap.indent("\n".join(body), "    ")


def advice_text(problems: Sequence[Problem], patches: PatchFiles = NO_PATCHES) -> str:
    parts, numbers = [], count(1)
    for urgency, group in grouped(problems, lambda problem: problem.urgency).items():
        parts += [HEADINGS[urgency], *(_entry(next(numbers), problem, patches) for problem in group)]
    return "\n\n".join(parts)


def logs_of_failures(run: RunFolder, results: Results) -> list[Path]:
    failed = ((record.name, step) for record in results.manifest.asked_for for step in record.failed_steps)
    paths = (
        run.sanitizer_log(name, step) if step in SANITIZERS else run.record(name, step)
        for name, step in failed
    )
    return [path for path in paths if path.is_file()]
