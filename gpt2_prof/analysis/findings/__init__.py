"""What a reader wouldn't expect. Each rule yields one kind of surprise, if the run shows it."""

from gpt2_prof.analysis.findings import between, within
from gpt2_prof.analysis.findings.finding import Finding
from gpt2_prof.analysis.flaws import notable_flaws
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.workspace.assignment import Assignment

FEWEST, MOST = 3, 5
LEAST_STAKE = 0.002

FINDING_RULES = (
    between.hidden_gain,
    between.ranking_flip,
    between.occupancy_paradox,
    within.equal_work,
    within.underfilled_grid,
    between.beats_library,
    between.tensor_cores_starve,
    within.idle_gpu,
    within.free_tokens,
    within.faster_than_dram,
    within.one_launch,
)


def all_findings(results: Results, assignment: Assignment) -> list[Finding]:
    """Each rule's weightiest case, by its share of the pass that it was seen in. No two have one cause."""
    if not results.profiles:
        return []
    overlays = (variant for variant in results.measured if len(results.variant(variant).overlays) == 1)
    told = {
        flaw.topic for variant in overlays for flaw in notable_flaws(results, variant) if flaw.cause.plain
    }
    found = ([f for f in rule(results, assignment) if f.topic not in told] for rule in FINDING_RULES)
    cases = (max(of_rule, key=lambda finding: finding.share) for of_rule in found if of_rule)
    ranked = sorted((f for f in cases if f.share >= LEAST_STAKE), key=lambda finding: -finding.share)
    return [alike[0] for alike in grouped(ranked, lambda finding: finding.topic).values()]


def top_findings(results: Results, assignment: Assignment) -> list[Finding]:
    found = all_findings(results, assignment)
    surprising = [finding for finding in found if finding.surprising]
    return surprising[:MOST] if len(surprising) >= FEWEST else found
