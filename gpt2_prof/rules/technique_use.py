"""Whether an overlay as a whole uses a technique, and which one it seems to use if not its own."""

from dataclasses import replace

from gpt2_prof.core.words import first_few
from gpt2_prof.rules.coverage import coverage
from gpt2_prof.runs.rule_results import RuleLevel, RuleResult
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Judgement, Technique, in_changed_kernels
from gpt2_prof.techniques.titles import TITLE_RULE, UNSETTLED, UNUSED
from gpt2_prof.workspace.assignment import Assignment, Overlay
from gpt2_prof.workspace.config import CONFIG_NAME


def use_of(technique: Technique, inspection: Inspection) -> Judgement:
    """In whatever the overlay changed."""
    if technique.build_rule:
        return technique.build_rule(inspection)
    calls = set(technique.library_calls(inspection.build.program.running))
    if calls := calls.difference(*(technique.library_calls(b.program.running) for b in inspection.earlier)):
        return "yes", f"calls {first_few(sorted(calls))}"
    if rule := technique.rule:
        return in_changed_kernels(inspection, lambda _, kernel: rule(kernel))
    return "unsure", "no rule recognises this technique, so only the change was checked"


def whole_rule(overlay: Overlay, technique: Technique, inspection: Inspection) -> RuleResult:
    """One kernel is enough. In a stack another overlay may have replaced that one, which is no failure."""
    answer, evidence = use_of(technique, inspection)
    level: RuleLevel = "pass" if answer == "yes" else "warning"
    if answer == "no" and len(inspection.build.sources.variant.overlays) == 1:
        level = "failure"
    summary = {"yes": "used", "no": UNUSED, "unsure": UNSETTLED}
    return RuleResult(
        rule=technique.key, level=level, message=f"{overlay.title}: {summary[answer]}. {evidence}"
    )


def _shown(technique: Technique, inspection: Inspection, assignment: Assignment) -> str | None:
    """A reduction counts in layernorm or softmax, for instance, and not wherever a kernel has one."""
    answer, evidence = use_of(technique, inspection)
    model = assignment.overlay_for(technique.key)
    if answer == "yes" and not technique.build_rule and model and model.applies_to:
        uses = coverage(technique, model.applies_to, inspection.build.program, inspection.earlier[0].program)
        return evidence if any(use.answer != "no" for use in uses) else None
    return evidence if answer == "yes" else None


def apparent_technique(
    inspection: Inspection, assignment: Assignment, besides: str
) -> tuple[str, str] | None:
    """The first one that the build shows, and the evidence."""
    others = [technique for technique in TECHNIQUES.values() if technique.key != besides]
    return next(((one.key, why) for one in others if (why := _shown(one, inspection, assignment))), None)


def title_warning(name: str, assignment: Assignment, technique: str, why: str) -> RuleResult:
    overlay = assignment.overlays.get(name)
    titled = f"is titled {overlay.title}, but " if overlay and overlay.technique else ""
    message = (
        f"kernels_{name} {titled}seems to be {assignment.title_of(technique)} ({why}); if so, put the lines "
        f'`[overlays.{name}]` and `technique = "{technique}"` into {CONFIG_NAME}'
    )
    return RuleResult(rule=TITLE_RULE, level="warning", message=message)


def shows_in_baseline(overlay: Overlay | None, inspection: Inspection) -> bool:
    """Whether files that are the same as the baseline's may hold the overlay's technique."""
    technique = TECHNIQUES.get(overlay.technique) if overlay else None
    return technique is not None and use_of(technique, replace(inspection, earlier=()))[0] == "yes"
