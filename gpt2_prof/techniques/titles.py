"""What a run's rules recorded about whether a variant is what its title says."""

import re

from gpt2_prof.analysis.results import Results
from gpt2_prof.workspace.assignment import Assignment

TITLE_RULE = "title"
# Words of the rules' messages, by which a report recognises these verdicts.
UNUSED, MERGED = "used nowhere", "already merged into the root"
UNSETTLED = "the build doesn't settle whether it is used"
SETTING = re.compile(r'technique = "([^"]+)"')


def built_as(results: Results, assignment: Assignment, variant: str) -> str | None:
    """The technique that its build showed, if that is not the one in its title."""
    said = (SETTING.search(rule.message) for rule in results.rules[variant] if rule.rule == TITLE_RULE)
    seen = next((match[1] for match in said if match), None)
    return None if seen in assignment.techniques_of(results.variant(variant)) else seen


def is_judged(results: Results, variant: str, technique: str, verdict: str) -> bool:
    """`verdict` is UNUSED or UNSETTLED."""
    return any(rule.rule == technique and f": {verdict}." in rule.message for rule in results.rules[variant])


def is_merged(results: Results, variant: str) -> bool:
    return any(rule.rule == "changes" and MERGED in rule.message for rule in results.rules[variant])


def title_of(results: Results, assignment: Assignment, variant: str) -> str:
    """Empty if the assignment does not know all its overlays."""
    titles = []
    for name in results.variant(variant).overlays:
        seen = built_as(results, assignment, name) if name in results.variants else None
        if not (seen or name in assignment.overlays):
            return ""
        titles.append(
            f"{assignment.title_of(seen)}, by its build" if seen else assignment.overlays[name].title
        )
    return " + ".join(titles)
