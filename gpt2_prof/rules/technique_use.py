"""Whether an overlay as a whole uses a technique, and which one it seems to use if not its own."""

from gpt2_prof.core.words import first_few
from gpt2_prof.rules.coverage import coverage
from gpt2_prof.runs.rule_results import RuleLevel, RuleResult, Use
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Answer, Judgement, Technique, in_changed_kernels
from gpt2_prof.workspace.assignment import Assignment, Overlay
from gpt2_prof.workspace.config import CONFIG_NAME

USES: dict[Answer, Use] = {"yes": "used", "no": "unused", "unsure": "unsettled"}
SUMMARIES = {
    "used": "used",
    "unused": "used nowhere",
    "unsettled": "the build doesn't settle whether it is used",
}


def use_of(technique: Technique, inspection: Inspection) -> Judgement:
    """Judge whether any of the code that the overlay changed uses the technique."""
    if technique.build_rule:
        return technique.build_rule(inspection)
    calls = set(technique.library_calls(inspection.build.program.running))
    if calls := calls.difference(*(technique.library_calls(b.program.running) for b in inspection.earlier)):
        return "yes", f"calls {first_few(sorted(calls))}"
    if rule := technique.rule:
        return in_changed_kernels(inspection, lambda _, kernel: rule(kernel))
    return "unsure", "no rule recognises this technique, so only the change was checked"


def whole_rule(overlay: Overlay, technique: Technique, inspection: Inspection) -> RuleResult:
    """Judge a technique that one kernel is enough for. In a stack, another overlay may have replaced it."""
    answer, evidence = use_of(technique, inspection)
    level: RuleLevel = "pass" if answer == "yes" else "warning"
    if answer == "no" and len(inspection.build.sources.variant.overlays) == 1:
        level = "failure"
    message = f"{overlay.title}: {SUMMARIES[USES[answer]]}. {evidence}"
    return RuleResult.of(technique.key, level, message, use=USES[answer], **technique.facts(inspection))


def _shown(technique: Technique, inspection: Inspection, assignment: Assignment) -> str | None:
    """Return the evidence for a technique in a part that it applies to, such as a reduction in softmax."""
    answer, evidence = use_of(technique, inspection)
    model = assignment.overlay_for(technique.key)
    if answer == "yes" and not technique.build_rule and model and model.applies_to:
        uses = coverage(technique, model.applies_to, inspection.build.program, inspection.earlier[0].program)
        return evidence if any(use.answer != "no" for use in uses) else None
    return evidence if answer == "yes" else None


def apparent_technique(
    inspection: Inspection, assignment: Assignment, besides: str
) -> tuple[str, str] | None:
    """Return the first other technique that the build shows, and the evidence."""
    others = [technique for technique in TECHNIQUES.values() if technique.key != besides]
    return next(
        ((other.key, why) for other in others if (why := _shown(other, inspection, assignment))), None
    )


def title_warning(name: str, assignment: Assignment, technique: str, why: str) -> RuleResult:
    overlay = assignment.overlays.get(name)
    titled = f"is titled {overlay.title}, but " if overlay and overlay.technique else ""
    problem = f"kernels_{name} {titled}seems to be {assignment.title_of(technique)} ({why})"
    remedy = f'if so, put the lines `[overlays.{name}]` and `technique = "{technique}"` into {CONFIG_NAME}'
    return RuleResult.of("title", "warning", problem, remedy, technique=technique)
