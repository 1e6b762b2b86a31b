"""What a reader wouldn't expect. Each rule yields one kind of surprise, if the run shows it."""

from dataclasses import replace

from gpt2_prof.analysis.findings import between, within
from gpt2_prof.analysis.findings.finding import Finding
from gpt2_prof.analysis.flaws import notable_flaws
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import adds_cache, final_variant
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


def _of_the_pass(results: Results) -> Results:
    """Without the variants whose own optimization does not run in a forward pass."""
    aside = {name for name in results.variants if adds_cache(results, name) or results.same_pass(name)}
    aside -= {final_variant(results)}
    return replace(
        results,
        timings={key: timing for key, timing in results.timings.items() if key[0] not in aside},
        profiles={key: profile for key, profile in results.profiles.items() if key[0] not in aside},
    )


def all_findings(results: Results, assignment: Assignment) -> list[Finding]:
    """Each rule's weightiest case, by its share of the pass that it was seen in. No two have one cause."""
    results = _of_the_pass(results)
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


def top_findings(results: Results, assignment: Assignment, with_stacks: bool = True) -> list[Finding]:
    found = all_findings(results, assignment)
    if not with_stacks:
        found = [one for one in found if not (isinstance(one, between.HiddenGain) and one.loan.measured)]
    surprising = [finding for finding in found if finding.surprising]
    return surprising[:MOST] if len(surprising) >= FEWEST else found
