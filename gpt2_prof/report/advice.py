"""A run's problems as `advise` prints them, in text or JSON."""

import textwrap
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import NBSP, duration
from gpt2_prof.core.words import sentences
from gpt2_prof.diagnoses.problem import Problem, Urgency
from gpt2_prof.report.blocks import ListedLine
from gpt2_prof.report.places import listed_lines
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import SANITIZERS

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


def fix_of(problem: Problem) -> str:
    return problem.repair or "Start from what the message names."


def lines_of(problem: Problem) -> list[ListedLine]:
    return listed_lines(problem.spots, problem.case.source) if problem.spots else []


def advice_json(problem: Problem) -> dict[str, object]:
    file, line = problem.place or (None, None)
    return {
        "variant": problem.variant,
        "file": file,
        "line": line or None,
        "problem": _plain(sentences(problem.advice, problem.checker_output)),
        "fix": _plain(fix_of(problem)),
        "ms": problem.saving_ms and round(problem.saving_ms, 4),
    }


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(_plain(text), WIDTH, break_long_words=False, break_on_hyphens=False)


def _entry(number: int, problem: Problem) -> str:
    file, line = problem.place or ("", 0)
    title = [problem.variant, f"{file}:{line}" if line else file]
    title += [f"about {_plain(duration(problem.saving_ms))}"] if problem.saving_ms else []
    code = (
        f"{listed.label} | {listed.code}" + (f"   <- {', '.join(listed.remarks)}" if listed.remarks else "")
        for listed in lines_of(problem)
    )
    body = [
        *_wrapped(problem.advice),
        *code,
        *_wrapped(problem.checker_output),
        *_wrapped(f"Fix: {fix_of(problem)}"),
    ]
    return f"{number:2}. {'  '.join(filter(None, title))}\n" + textwrap.indent("\n".join(body), "    ")


def advice_text(problems: Sequence[Problem]) -> str:
    parts, numbers = [], count(1)
    for urgency, group in grouped(problems, lambda problem: problem.urgency).items():
        parts += [HEADINGS[urgency], *(_entry(next(numbers), problem) for problem in group)]
    return "\n\n".join(parts)


def logs_of_failures(run: RunFolder, results: Results) -> list[Path]:
    failed = ((record.name, step) for record in results.manifest.asked_for for step in record.failed_steps)
    paths = (
        run.sanitizer_log(name, step) if step in SANITIZERS else run.record(name, step)
        for name, step in failed
    )
    return [path for path in paths if path.is_file()]
