"""What only the HTML page says of a variant: each kernel's change, its factors, and its lesser losses."""

from gpt2_prof.analysis.changes import Change
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, brief, listed, sentences
from gpt2_prof.diagnoses.account import account_of
from gpt2_prof.diagnoses.time_lost import NOTABLE, notable_faults
from gpt2_prof.ops import noun
from gpt2_prof.report.blocks import Block, Paragraph, html_only
from gpt2_prof.report.charts.times import change_chart
from gpt2_prof.report.places import listing
from gpt2_prof.report.sections.effect import Effect
from gpt2_prof.report.sections.failures import slowdown_list
from gpt2_prof.report.sections.time_change import smaller_speedup


def _helpers(change: Change) -> str | None:
    """Set the time of the helper kernels apart from that of the products' own."""
    parts = change.after.among(change.touched)
    helpers = [helper for part in parts for helper in part.own_helpers]
    if (ms := sum(helper.ms for helper in helpers)) < NOTABLE * change.after.ms_of(change.touched):
        return None
    names = listed(dict.fromkeys(f"`{brief(h.config.kernel, 70)}`" for h in helpers if h.config.blocks))
    own = duration(sum(part.kernel_ms for part in parts if part.own_helpers))
    return (
        f"The times include helper kernels{names and f' ({names})'}: {duration(ms)}{at(change.shape)}, "
        f"beside {own} in the kernels that they serve."
    )


def _unmatched(change: Change) -> str | None:
    """Say what the chart does with parts that only one side has."""
    if any(old.pieces for old, _ in change.pairs):
        return "A fused part is set against the sum of what it replaces."
    if "attention" in change.touched and "attention" not in (new.name for _, new in change.pairs):
        return "Attention is left out, since only one side's can be split at a softmax kernel."
    dropped = "layout" in change.touched and "layout" not in change.after.parts
    return f"{change.after.variant} has no separate kernel for the head permutes." if dropped else None


def _chart_caption(variant: str, change: Change) -> str:
    over = "" if change.before.variant == BASELINE else f" over {change.before.variant}"
    return sentences(
        f"The kernels that {variant} changes, each with its speedup{over} ({change.after.clock}).",
        _helpers(change),
        change.after.overlaps
        and "Its launches run side by side, so a part's time can exceed its share of the pass.",
        not change.right and "Ops that are wrong are left out.",
        _unmatched(change),
    )


def _factors(effect: Effect) -> str | None:
    change = effect.changes[-1]
    part = max(change.after.among(change.touched), key=lambda part: part.above_floor_ms, default=None)
    return account_of(part, effect.results, noun(part.name) + at(part.shape)) if part else None


def change_details(effect: Effect) -> list[Block]:
    narrator, variant, changes = effect.narrator, effect.variant, effect.changes
    faults = notable_faults(effect.results, variant)
    losses, spots = slowdown_list(narrator, variant, faults)
    return html_only(
        change_chart(changes, narrator.palette, _chart_caption(variant, changes[-1])) if changes else None,
        Paragraph(sentences(effect.is_brief and smaller_speedup(effect), _factors(effect)))
        if changes
        else None,
        losses,
        listing(spots, effect.results.sources[variant]),
    )
