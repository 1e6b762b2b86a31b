"""The final report's section that sets the final kernels against the baseline."""

from pathlib import PurePosixPath

from gpt2_prof.analysis.changes import DRIFT
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import TRACE_NOISE, final_variant
from gpt2_prof.core import BASELINE, MODEL
from gpt2_prof.core.units import MISSING, duration, number, percent, times
from gpt2_prof.core.words import at, capital, faster_or_slower, listed, sentences
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops import GROUPS, MATMULS, OP_OF_PART, OTHER, PARTS, group_noun, label, noun
from gpt2_prof.ops.op import Group
from gpt2_prof.report.blocks import (
    FINDINGS_SECTION,
    Content,
    Paragraph,
    Table,
    html_only,
)
from gpt2_prof.report.charts.roofline import roofline_chart
from gpt2_prof.report.sections.kernel_limits import gains_by_not_printing, held_back
from gpt2_prof.report.sections.narrator import Narrator

DISCUSSED = 2  # groups of kernels
NOTABLE_IDLE = 0.05  # of a pass


def _end_to_end(narrator: Narrator, final: str) -> str:
    results, told = narrator.results, []
    for shape in reversed(results.main_shapes):
        pair = results.compare(final, shape, BASELINE).timings
        if pair and (speedup := results.speedup(final, shape)):
            against = f"{duration(pair[1].ms)} against {duration(pair[0].ms)}"
            told.append(f"{against}{at(shape)} ({faster_or_slower(speedup)})")
    printing = listed(map(noun, gains_by_not_printing(results, final, results.shapes[-1])))
    cache = ", with its cache off" if results.adds_cache(final) else ""
    return sentences(
        f"The final kernels are those of {final}{cache} @{{final-kernels}}.",
        bool(told) and f"A pass takes {listed(told)}.",
        printing and f"Most of that is no optimization: the baseline is held back by `printf` in {printing}.",
    )


def _supplier(results: Results, part: PartProfile) -> str:
    """Return the overlay whose folder has the part's header."""
    op = OP_OF_PART.get(part.name)
    header = PARTS[part.name].header or (op.header if op else "")
    record = results.manifest.record(part.variant)
    if op and op.name in record.uncallable_ops and header not in record.changed:
        header = MODEL  # which has dropped the op, and brings kernels of its own
    if header not in record.files:
        return MISSING
    folder = PurePosixPath(record.origins.get(header, "")).parts[:1]
    return "".join(folder).removeprefix("kernels_") if header in record.changed else BASELINE


def _gain(results: Results, old: PartProfile, new: PartProfile) -> str:
    """Return a part's speedup, or `same` for the baseline's own kernel within the traces' noise."""
    kept = _supplier(results, new) == BASELINE and old.signature == new.signature
    edited = MODEL in results.manifest.record(new.variant).changed
    drift = TRACE_NOISE if edited else DRIFT
    return "same" if kept and 1 / drift < old.ms / new.ms < drift else times(old.ms / new.ms)


def _table(results: Results, base: Profile | None, final: Profile) -> Table:
    rows = []
    for part in final.by_cost:
        if part.name == OTHER and part.ms < 0.005 * final.ms:
            continue
        old, limiter = base.counterpart(part) if base else None, limiter_of(part, results)
        rows.append(
            [
                label(part.name),
                _supplier(results, part),
                number(old.ms) if old else MISSING,
                number(part.ms),
                _gain(results, old, part) if old else MISSING,
                times(part.ms / part.floor_ms) if part.floor_ms else MISSING,
                limiter.label if limiter else MISSING,
            ]
        )
    before, gain = (number(base.ms), times(base.ms / final.ms)) if base else (MISSING, MISSING)
    floor = sum(part.floor_ms or 0 for part in final.parts.values())
    over_floor = times(final.ms / floor) if final.has_floors else ""
    rows.append(["all", "", before, number(final.ms), gain, over_floor, ""])
    header = ["Kernel", "From", "Baseline", "Final", "Speedup", "Over floor", "Limiter now"]
    caption = sentences(
        f"GPU time in ms per pass{at(final.shape)} ({final.clock}).",
        bool(base and final.parts.keys() - {OTHER, *base.parts})
        and "A fused kernel is set against those that it replaces.",
    )
    return Table("final-kernels", caption, header, rows, "llrrrrl", rule_above=[len(rows) - 1], dense=True)


def _limit(narrator: Narrator, profile: Profile, group: Group, is_first: bool) -> str | None:
    part = profile.costliest(GROUPS[group])
    if not part or not (cause := limiter_of(part, narrator.results)):
        return None
    share = f"{capital(group_noun(group))} now take{'' if group.endswith('s') else 's'} "
    share += f"{percent(profile.share_of(group))} of the GPU time"
    if is_first and profile.has_floors:
        share += f", with the most left to gain: {duration(profile.above_floor_ms(group))} above the floor"
    subject = "Its kernel" if len(profile.among(GROUPS[group])) == 1 else capital(noun(part.name))
    if narrator.is_a_finding(cause):
        return f"{share}. {subject} is held back by {cause.name} (section {FINDINGS_SECTION})."
    return f"{share}. {held_back(cause, subject)}"


def _idle(profiles: list[Profile]) -> str | None:
    worst = max(profiles, key=lambda profile: profile.idle_ms / profile.pass_ms)
    if (share := worst.idle_ms / worst.pass_ms) <= NOTABLE_IDLE:
        return None
    calls = listed(f"`{name}`" for name in worst.main_host_calls)
    return (
        f"The GPU is also idle for {percent(share)} of the pass{at(worst.shape)}"
        f"{calls and f', mostly around {calls}'}, which no faster kernel would shorten."
    )


def _key_parts(base: Profile | None, final: Profile, large: Profile) -> list[PartProfile]:
    matmul = large.costliest(MATMULS)
    names = [*([matmul.name] if matmul else []), "attention" if "attention" in large.parts else "qk"]
    return [part for profile in filter(None, (base, final)) for part in profile.among(names)]


def final_kernels(narrator: Narrator) -> Content:
    results, final = narrator.results, final_variant(narrator.results)
    if final is None or final == BASELINE:
        text = "No variant without faults is faster than the baseline, so there is nothing to set against it."
        return [Paragraph(text if final else "No variant without faults was measured.")]
    profiles = results.main_profiles(final)
    if not profiles:
        untraced = narrator.missing("nsys", "the pass can't be compared op by op")
        return [Paragraph(sentences(_end_to_end(narrator, final), untraced))]

    def baseline_for(profile: Profile) -> Profile | None:
        pair = results.compare(final, profile.shape, BASELINE).profiles
        return pair[0] if pair and pair[0].right else None

    pairs, large = [(baseline_for(profile), profile) for profile in profiles], profiles[-1]
    groups = sorted(large.groups, key=large.above_floor_ms, reverse=True)[:DISCUSSED]
    limits = (_limit(narrator, large, group, group is groups[0]) for group in groups)
    uncounted = not any(part.counters for part in large.parts.values())
    unknown = uncounted and narrator.missing("ncu", "what limits each kernel is mostly unknown")
    plotted = [_key_parts(*pair, large) for pair in pairs]
    caption = sentences(
        "Roofline (ncu, cold caches).",
        len({part.variant for parts in plotted for part in parts}) > 1
        and "Arrows lead from the baseline's kernels to the final ones.",
    )
    chart = roofline_chart(plotted, results.ceilings, narrator.palette, caption)
    return [
        Paragraph(_end_to_end(narrator, final)),
        _table(results, *pairs[-1]),
        Paragraph(sentences(*limits, _idle(profiles), unknown)),
        *html_only(None if uncounted else chart),
    ]
