"""The figure that sets each variant's main kernel against its floor."""

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.speed.printing import Printing
from gpt2_prof.ops import short_label
from gpt2_prof.report.blocks import Chart
from gpt2_prof.report.charts.factors import factors_chart
from gpt2_prof.report.sections.effect import Effect
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.workloads.generate import DECODE


def _has_own_counters(results: Results, part: PartProfile) -> bool:
    """The counters of a kernel that prints are printf's."""
    return bool(part.counters and not Printing.first_in(PartCase.of(results, part)))


def _main_part(narrator: Narrator, variant: str) -> tuple[str, PartProfile] | None:
    """Return the part that a variant's section is about, after its label."""
    results = narrator.results
    if results.adds_cache(variant) or results.same_pass(variant):
        phase = results.generation.get(DECODE) if results.adds_cache(variant) else results.window
        for profile in phase.profiles_of(variant)[-1:] if phase else ():
            own = profile.costliest(("attention", "qk", "pv", "local-attention"))
            if own and phase and _has_own_counters(phase, own):
                return "window" if phase is results.window else "decoding", own
        return None
    if variant == BASELINE:
        parts = [part for profile in results.main_profiles(variant)[-1:] for part in profile.by_cost]
    else:
        pair = Effect(narrator, variant).pair
        parts = [pair.new] if pair else []
    part = max((part for part in parts if _has_own_counters(results, part)), key=lambda p: p.ms, default=None)
    return (short_label(part.name), part) if part else None


def gaps_chart(narrator: Narrator) -> Chart | None:
    results = narrator.results
    variants = [name for name in results.variants if name == BASELINE or name in results.single_overlays]
    found = filter(None, (_main_part(narrator, variant) for variant in variants))
    parts = {f"{narrator.palette.name(part.variant)} {label}": part for label, part in found}
    caption = "One kernel of each variant over its floor (ncu, largest size). A bar's factors multiply."
    return factors_chart(parts, caption)
