"""What earns the credit for a variant's effect: the technique in its title, another, or less printing."""

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.online_softmax import online_softmax
from gpt2_prof.analysis.results import Results
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.speed.printing import Printing
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.techniques import TECHNIQUES, flash_attention, kv_cache, windowed_attention
from gpt2_prof.techniques.technique import Technique
from gpt2_prof.techniques.titles import UNSETTLED, UNUSED, built_as, is_judged


def _titled(narrator: Narrator, variant: str) -> Technique | None:
    defined = narrator.results.variant(variant)
    keys = narrator.assignment.techniques_of(defined)
    return TECHNIQUES.get(keys[0]) if keys and len(defined.overlays) == 1 else None


def _is_absent(narrator: Narrator, variant: str, technique: Technique) -> bool:
    """Return whether the build lacks the technique. Those without a build rule say so in their paragraphs."""
    judged_whole = technique.build_rule is not None and technique.in_forward_pass
    return judged_whole and is_judged(narrator.results, variant, technique.key, UNUSED)


def lacks_its_technique(narrator: Narrator, variant: str) -> bool:
    """Return whether its build shows neither the technique in its title, nor another."""
    return bool(_titled(narrator, variant)) and not technique_of(narrator, variant)


def technique_of(narrator: Narrator, variant: str) -> Technique | None:
    """Return the technique that may be credited with the variant's effect."""
    if seen := built_as(narrator.results, narrator.assignment, variant):
        return TECHNIQUES.get(seen)
    if titled := _titled(narrator, variant):
        return None if _is_absent(narrator, variant, titled) else titled
    # A folder without a title may still bring a cache or a window, which the pass does not use.
    results = narrator.results
    if not results.leaves_pass_alone(variant) or results.adds_cache(results.variant(variant).against):
        return None
    return kv_cache.TECHNIQUE if results.adds_cache(variant) else windowed_attention.TECHNIQUE


def _is_shown_by_source(results: Results, variant: str, technique: Technique) -> bool:
    """The source can show an online softmax that the compiled code hides, in the kernel that ran."""
    parts = [part for profile in results.main_profiles(variant)[-1:] for part in profile.among(["attention"])]
    return technique is flash_attention.TECHNIQUE and any(online_softmax(results, part) for part in parts)


def title_remark(narrator: Narrator, variant: str) -> str | None:
    assignment, titled = narrator.assignment, _titled(narrator, variant)
    seen = built_as(narrator.results, assignment, variant)
    if not titled:
        return None
    title = assignment.title_of(titled.key)
    if seen:
        return f"This folder is listed as {title}, but its build shows {assignment.title_of(seen)} instead."
    if _is_absent(narrator, variant, titled):
        return f"Its build does not show {title}, so what follows is not its effect."
    if is_judged(narrator.results, variant, titled.key, UNSETTLED) and not _is_shown_by_source(
        narrator.results, variant, titled
    ):
        return f"Its build does not settle whether it uses {title}; what follows goes by the folder's title."
    return None


def printing_behind_gain(results: Results, change: Change) -> list[str]:
    """Return the parts that printed before, if most of the gain comes from replacing their kernels."""
    old, new = change.before, change.after
    if not (change.right and old.printed_lines and new.printed_lines == 0):
        return []
    faults = (Printing.first_in(PartCase(results, old, part)) for part in old.among(change.touched))
    printing = [fault for fault in faults if fault]
    is_most = 0 < old.ms - new.ms < 2 * sum(fault.weight * fault.part.ms for fault in printing)
    return [fault.part.name for fault in printing] if is_most else []
