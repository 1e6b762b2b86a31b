"""What a team should fix before handing in: first what loses marks, then what loses time."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from itertools import count
from pathlib import Path
from typing import Any

from gpt2_prof.analysis import causes
from gpt2_prof.analysis.changes import change_of, changes_of
from gpt2_prof.analysis.defects import (
    BrokenRule,
    Defect,
    FailedStep,
    SanitizerFinding,
    WrongResult,
    distinct_defects,
)
from gpt2_prof.analysis.diagnosis import limiter_of
from gpt2_prof.analysis.flaws import Flaw, flaws_at, flaws_of
from gpt2_prof.analysis.locating import Spot, locate
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.analysis.stacking import adds_cache
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.units import NBSP, duration, percent
from gpt2_prof.core.words import at, brief, capital, counted, listed, sentences
from gpt2_prof.ops import MODEL_OPS, noun
from gpt2_prof.report.blocks import ListedLine
from gpt2_prof.report.defects import word_defect
from gpt2_prof.report.diagnoses import evidence_of
from gpt2_prof.report.fixes import fix_for
from gpt2_prof.report.flaws import fix_of, problem_of
from gpt2_prof.report.places import in_brackets, listed_lines
from gpt2_prof.runs.checks import first_warnings
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import SANITIZERS, VariantRecord
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.techniques.technique import kernel_of
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.config import FINAL

SMALLEST = 0.005  # of a pass: a smaller flaw is left out, unless it is a slip of one line
WORTH_A_LOOK = 0.05  # of a pass, above the floor, for a kernel without any flaw
WIDTH = 96
WARNED_PLACE = re.compile(r"([\w./+-]+\.\w+):(\d{1,9})")


class Urgency(IntEnum):
    BUILD = auto()
    WRONG = auto()
    RULE = auto()
    SANITIZER = auto()
    UNWRITTEN = auto()
    WARNING = auto()
    TIME = auto()
    REMARK = auto()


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


@dataclass(frozen=True)
class Advice:
    urgency: Urgency
    variant: str
    place: Place | None  # in the team's own folders
    problem: str
    fix: str
    ms: float | None = None
    lines: Sequence[ListedLine] = ()
    output: Sequence[str] = ()  # the checker's own words

    def as_json(self) -> dict[str, object]:
        file, line = self.place or (None, None)
        words = {"problem": _plain(sentences(self.problem, *self.output)), "fix": _plain(self.fix)}
        return {
            "variant": self.variant,
            "file": file,
            "line": line or None,
            **words,
            "ms": self.ms and round(self.ms, 4),
        }


def _plain(text: str) -> str:
    return text.replace(NBSP, " ").replace("`", "")


def _placed(spots: Sequence[Spot], source: TeamSource) -> dict[str, Any]:
    return {"place": source.own(spots[0].place) if spots else None, "lines": listed_lines(spots, source)}


def _checker_output(defect: Defect) -> tuple[Urgency, str]:
    match defect:
        case WrongResult(checks=[first, *others]):
            cases = dict.fromkeys(f"{check.site} at {check.shape}" for check in others)
            cases.pop(f"{first.site} at {first.shape}", None)
            more = f" It also fails as {listed(cases)}." if cases else ""
            return Urgency.WRONG, f"verify: {first.describe()}{more}"
        case BrokenRule(rule=rule):
            return Urgency.RULE, f"check: {rule.message}."
        case SanitizerFinding(hazard=hazard):
            what = f"race between {hazard.what} and {hazard.other_what}" if hazard.other_what else hazard.what
            return Urgency.SANITIZER, f"{hazard.tool}: {what}."
        case FailedStep(step=step):
            urgencies = {"build": Urgency.BUILD} | dict.fromkeys(SANITIZERS, Urgency.SANITIZER)
            return urgencies.get(step, Urgency.WRONG), f"{step}: {brief(defect.detail, 2000)}."
    raise NotImplementedError(type(defect).__name__)


def _of_defect(defect: Defect, results: Results) -> Advice:
    source = results.sources[defect.variant]
    (problem, fix), (urgency, output) = word_defect(defect, source), _checker_output(defect)
    placed = _placed([Spot(place) for place in defect.places], source)
    fix = fix or "Start from what the message names."
    return Advice(urgency, defect.variant, problem=problem, fix=fix, output=[output], **placed)


def _replaced_by(flaw: Flaw, results: Results) -> list[str]:
    """A plain kernel that an overlay already replaces is there to be explained, and needs no repair."""
    if flaw.profile.variant != BASELINE or not flaw.parts or flaw.is_slip:
        return []
    overlays = (v for v in results.measured if len(results.variant(v).overlays) == 1)
    changes = filter(None, (change_of(results, variant, flaw.profile.shape) for variant in overlays))
    return [change.after.variant for change in changes if flaw.parts[0].name in change.touched]


def _of_flaws(results: Results, variant: str) -> Iterator[Advice]:
    source, on_hopper = results.sources[variant], results.manifest.settings.arch.startswith("sm_90")
    named: set[object] = set()
    for flaw in flaws_of(results, variant):
        if not ((fix := fix_of(flaw, source)) and (flaw.share >= SMALLEST or flaw.is_slip)):
            continue
        replaced = _replaced_by(flaw, results)
        # One remark is enough for a replaced kernel, and so is one for a grid, whatever its symptoms.
        in_grid = isinstance(flaw.cause, causes.SmallGrid | causes.RaggedWave | causes.LowOccupancy)
        key = flaw.parts[0].main.kernel if replaced or in_grid else flaw.topic
        if key in named:
            continue
        named.add(key)
        problem, placed = "{}. {}".format(*problem_of(flaw, source)), _placed(flaw.spots, source)
        if isinstance(flaw.cause, causes.DoublePrecision) and on_hopper:
            problem += " Delta's A40 runs FP64 at 1/64 of FP32's rate, so it would cost far more there."
        if replaced:
            problem += f" The baseline may stay plain, as this kernel is replaced in {listed(replaced)}."
            yield Advice(Urgency.REMARK, variant, problem=problem, fix=fix, **placed)
        else:
            yield Advice(Urgency.TIME, variant, problem=problem, fix=fix, ms=flaw.ms, **placed)


def _of_limits(results: Results, variant: str) -> Iterator[Advice]:
    """Its own kernels that are far from their floors although no flaw shows."""
    source = results.sources[variant]
    for change in changes_of(results, variant)[-1:] if variant != BASELINE else ():
        parts = sorted(change.after.among(change.touched), key=lambda part: -part.above_floor_ms)
        for same in grouped(parts, lambda part: part.main.kernel).values():
            part, cause = same[0], limiter_of(same[0], results)
            far = sum(one.above_floor_ms for one in same) >= WORTH_A_LOOK * change.after.pass_ms
            if not (far and part.of_floor and cause and not cause.fault):
                continue
            if fix := fix_for(cause, part, spots := locate(cause, part, source), source):
                problem = (
                    f"{kernel_of(part)}{in_brackets(spots, source)} reaches {percent(part.of_floor)} of "
                    f"its floor's speed in {noun(part.name)}{at(part.shape)}: {evidence_of(cause)}."
                )
                yield Advice(Urgency.REMARK, variant, problem=problem, fix=fix, **_placed(spots, source))


def _of_rule(rule: RuleResult, variant: str) -> Advice:
    """These rules' messages end in their remedy."""
    problem, fix = rule.message, "see whether that is what you meant"
    if rule.rule.endswith(("calls", "files", "macros", "baseline")) and "; " in problem:
        problem, _, fix = problem.rpartition("; ")
    found = WARNED_PLACE.search(problem) if rule.rule == "host-calls" else None
    place = Place(found[1], int(found[2])) if found else None
    return Advice(Urgency.WARNING, variant, place, f"check: {problem}.", f"{capital(fix)}.")


def _of_warnings(results: Results, record: VariantRecord, timed: Sequence[Advice]) -> Iterator[Advice]:
    name, costed = record.name, {line.place for advice in timed for line in advice.lines}
    for rule in results.rules[name] if not record.automatic else ():
        if rule.level == "warning" and rule.rule != "covered-files":
            advice = _of_rule(rule, name)
            if not (advice.place and f"{advice.place.file}:{advice.place.line}" in costed):
                yield advice
    for file, lower, upper in results.hidden_files(name):
        on_path = record.automatic and results.manifest.settings.milestone == FINAL
        if on_path and not adds_cache(results, upper):
            continue  # the run chose the faster of the two
        hidden = results.sources[lower].own(Place(file, 1))
        problem = f"{upper} replaces {hidden.file}, so the stack loses what {lower} does in that file."
        yield Advice(
            Urgency.WARNING, name, hidden, problem, "Merge the two versions in a folder of their own."
        )
    for check in first_warnings(results.checks[name]):
        fix = "GPT-2 needs no change; other models might." if check.hard else "Write all that is read later."
        yield Advice(Urgency.WARNING, name, None, f"verify: {check.describe()}", fix)
    for step, result in record.steps.items():
        if result.due:
            problem = f"{step} has no result: {brief(result.detail) or 'it has not run yet'}."
            fix = "Once the cause is gone, resume the run. If one of its files is damaged, repeat it."
            yield Advice(Urgency.REMARK, name, None, problem, fix)


def _of_host_printing(results: Results, variant: str) -> Iterator[Advice]:
    """Lines that no kernel accounts for."""
    profile, source = next(reversed(results.main_profiles(variant)), None), results.sources[variant]
    if not (profile and profile.printed_lines):
        return
    if any(isinstance(flaw.cause, causes.Printing) for flaw in flaws_at(results, profile)):
        return
    functions = ["gpt2_forward", *(op.function for op in MODEL_OPS.values())]
    calls = (call for function in functions for call in source.code.calls(function))
    places = {call.place for call in calls if call.name in ("printf", "puts") and not call.once}
    places = {place for place in places if place.file.startswith("kernels/")} or places
    if variant == BASELINE or not all(map(source.is_inherited, places)):
        problem = f"A pass prints {counted(profile.printed_lines, 'line')}{at(profile.shape)}."
        placed = _placed(list(map(Spot, places)) if len(places) == 1 else [], source)
        yield Advice(Urgency.TIME, variant, problem=problem, fix="Remove the printing.", **placed)


def advise(results: Results, assignment: Assignment, more: Sequence[Advice] = ()) -> list[Advice]:
    defects = distinct_defects(results, assignment)
    found = [_of_defect(defect, results) for own in defects.values() for defect in own]
    for record in results.manifest.variants:
        name, overlays, timed = record.name, record.variant.overlays, []
        if len(overlays) < 2 or not set(overlays) <= set(results.measured):  # a stack repeats its overlays
            timed = [*_of_flaws(results, name), *_of_limits(results, name), *_of_host_printing(results, name)]
        found += [*timed, *_of_warnings(results, record, timed)]
    if (stacking := results.manifest.stacking) and stacking.state == "unavailable":
        problem = f"No stack was measured: {brief(stacking.detail)}."
        found.append(
            Advice(Urgency.REMARK, BASELINE, None, problem, "Once the cause is gone, resume the run.")
        )
    # What several variants inherit is said once.
    distinct = grouped(
        found, lambda one: (one.place, one.problem) if one.urgency is not Urgency.TIME else id(one)
    )
    merged = []
    for first, *others in distinct.values():
        also = f" The same holds for {listed(one.variant for one in others)}." if others else ""
        merged.append(replace(first, problem=first.problem + also))
    return sorted([*merged, *more], key=lambda one: (one.urgency, one.ms is None, -(one.ms or 0)))


def logs_of_failures(run: RunFolder, results: Results) -> list[Path]:
    failed = ((record.name, step) for record in results.manifest.asked_for for step in record.failed_steps)
    paths = (
        run.sanitizer_log(name, step) if step in SANITIZERS else run.record(name, step)
        for name, step in failed
    )
    return [path for path in paths if path.is_file()]


def _entry(number: int, advice: Advice) -> str:
    def wrapped(text: str) -> str:
        lines = textwrap.wrap(_plain(text), WIDTH, break_long_words=False, break_on_hyphens=False)
        return "\n".join(lines)

    place = f"  {advice.place.file}:{advice.place.line}".removesuffix(":0") if advice.place else ""
    cost = f"  about {_plain(duration(advice.ms))}" if advice.ms else ""
    code = (
        f"{line.place.rpartition('/')[2]} | {line.code}" + (line.remark and f"   <- {line.remark}")
        for line in advice.lines
    )
    body = [wrapped(advice.problem), *code, *map(wrapped, advice.output), wrapped(f"Fix: {advice.fix}")]
    return f"{number:2}. {advice.variant}{place}{cost}\n" + textwrap.indent("\n".join(body), "    ")


def advice_text(found: Sequence[Advice]) -> str:
    parts, numbers = [], count(1)
    for urgency, group in grouped(found, lambda one: one.urgency).items():
        parts += [HEADINGS[urgency], *(_entry(next(numbers), advice) for advice in group)]
    return "\n\n".join(parts)
