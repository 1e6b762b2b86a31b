"""What a run's rules recorded about whether a variant is what its title says."""

from gpt2_prof.analysis.results import Results
from gpt2_prof.runs.rule_results import Use
from gpt2_prof.workspace.assignment import Assignment

UNUSED: Use = "unused"
UNSETTLED: Use = "unsettled"


def built_as(results: Results, assignment: Assignment, variant: str) -> str | None:
    """Return the technique that a variant's build showed, if that is not the one in its title."""
    seen = next((rule.technique for rule in results.rules[variant] if rule.technique), None)
    return None if seen in assignment.techniques_of(results.variant(variant)) else seen


def is_judged(results: Results, variant: str, technique: str, use: Use) -> bool:
    """Whether the technique's rule found this use of it in the variant's build."""
    return any(rule.rule == technique and rule.use == use for rule in results.rules[variant])


def is_merged(results: Results, variant: str) -> bool:
    return any(rule.merged for rule in results.rules[variant])


def title_of(results: Results, assignment: Assignment, variant: str) -> str:
    """Return a variant's title, which is empty if the assignment does not know all its overlays."""
    titles = []
    for name in results.variant(variant).overlays:
        seen = built_as(results, assignment, name) if name in results.variants else None
        if not (seen or name in assignment.overlays):
            return ""
        titles.append(
            f"{assignment.title_of(seen)}, by its build" if seen else assignment.overlays[name].title
        )
    return " + ".join(titles)
