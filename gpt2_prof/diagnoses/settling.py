"""The rules that a build leaves open, and that a run's counters or the source decide."""

from gpt2_prof.core import BASELINE
from gpt2_prof.core.words import listed
from gpt2_prof.diagnoses.problem import VariantCase
from gpt2_prof.ops import PRODUCTS, attention, noun
from gpt2_prof.runs.rule_results import IF_UNUSED, RuleResult
from gpt2_prof.source.kernel_accesses import KernelAccesses
from gpt2_prof.source.softmax_steps import softmax_steps


def _has_online_softmax(case: VariantCase) -> bool:
    """Whether attention's main kernel rescales shared tiles by a running maximum, and stores no scores."""
    parts = (part for own in case.results.main_profiles(case.variant) for part in own.among(["attention"]))
    kernels = {part.main.kernel for part in parts if (c := part.alone.counters) and c.shared_wavefronts}
    entries = (entry for kernel in kernels for entry in case.written.entries(kernel))
    if case.source.code.stores_to(attention.OP.function, list(attention.OP.types).index("att")):
        return False
    return any(softmax_steps(KernelAccesses(entry)).rescalings for entry in entries)


def _untiled(case: VariantCase) -> str:
    """Return the team's products that use no shared memory at the largest shape."""
    return listed(
        f"{noun(part.name)} (`{part.main.kernel}`)"
        for profile in case.results.main_profiles(case.variant)[-1:]
        for part in profile.among(PRODUCTS)
        if not part.in_library and part.counters and part.counters.shared_wavefronts == 0
    )


def _has_baseline_elsewhere(case: VariantCase) -> bool:
    """A run then lacks kernels/, whose file would take the place of one that an overlay drops."""
    baseline = case.results.sources.get(BASELINE)
    return not baseline or any(name != origin for name, origin in baseline.record.origins.items())


def settled(warning: RuleResult, case: VariantCase) -> RuleResult | None:
    """Return a rule's warning as the whole run has it, or None if the run shows that the rule is kept."""
    if (warning.rule, warning.use) == ("flash-attention", "unsettled") and _has_online_softmax(case):
        return None
    if warning.rule == "identical-files" and _has_baseline_elsewhere(case):
        return None
    if warning.rule == "unused-files":
        return RuleResult.of(warning.rule, "warning", warning.problem, IF_UNUSED)
    if warning.rule == "tiling" and (untiled := _untiled(case)):
        problem = (
            f"tiling is not applied everywhere it can be: ncu counts no use of shared memory in {untiled}"
        )
        return RuleResult.of(warning.rule, "warning", problem, "stage those operands in tiles too")
    return warning
