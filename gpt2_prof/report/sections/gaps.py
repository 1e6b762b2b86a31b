"""The figure that sets each variant's main kernel against its floor."""

from collections.abc import Iterator

from gpt2_prof.analysis.changes import changes_of
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.words import at, sentences
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.speed.printing import Printing
from gpt2_prof.ops import GROUPS, short_label
from gpt2_prof.report.blocks import Chart
from gpt2_prof.report.charts.factors import factors_chart
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.workloads.generate import DECODE

GROUPS_SHOWN = 2  # for each variant of Milestone 2; the final report has one


def _has_own_counters(results: Results, part: PartProfile) -> bool:
    """The counters of a kernel that prints are printf's."""
    return bool(part.counters and not part.wrong and not Printing.first_in(PartCase.of(results, part)))


def _changed_parts(results: Results, variant: str) -> Iterator[tuple[str, PartProfile]]:
    """Yield the costliest part of each group that a variant changes, after its label."""
    if results.adds_cache(variant) or results.same_pass(variant):
        phase = results.generation.get(DECODE) if results.adds_cache(variant) else results.window
        for profile in phase.profiles_of(variant)[-1:] if phase else ():
            own = profile.costliest(("attention", "qk", "pv", "local-attention"))
            if own and phase and _has_own_counters(phase, own):
                yield "window" if phase is results.window else "decoding", own
        return
    if variant == BASELINE:
        parts = [part for profile in results.main_profiles(variant)[-1:] for part in profile.by_cost]
    else:
        parts = [new for change in changes_of(results, variant)[-1:] for _, new in change.edited_pairs]
    parts = sorted((part for part in parts if _has_own_counters(results, part)), key=lambda part: -part.ms)
    costliest = (next((part for part in parts if part.name in names), None) for names in GROUPS.values())
    for part in sorted(filter(None, costliest), key=lambda part: -part.ms):
        yield short_label(part.name), part


def gaps_chart(narrator: Narrator) -> Chart | None:
    results, most = narrator.results, 1 if narrator.is_final else GROUPS_SHOWN
    variants = [name for name in results.variants if name == BASELINE or name in results.single_overlays]
    parts = {
        f"{narrator.palette.name(variant)} {label}": part
        for variant in variants
        for label, part in list(_changed_parts(results, variant))[:most]
    }
    caption = sentences(
        f"Why the costliest kernels{at(results.shapes[-1]) if results.shapes else ''} take longer than their "
        "floors (ncu). A bar's factors multiply.",
        any(label.endswith((" window", " decoding")) for label in parts)
        and "A cache or window is shown at its longest context.",
    )
    return factors_chart(parts, caption)
