"""Each variant against what it builds on: verdict, proof, Amdahl's share, and the next limit."""

from collections.abc import Sequence

from gpt2_prof.analysis.changes import Change, changes_of
from gpt2_prof.analysis.limits import NEAR_FLOOR
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.stacking import lost_files
from gpt2_prof.compare.unpaired import unpaired_import
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import (
    at,
    brief,
    capital,
    faster_or_slower_than,
    listed,
    named,
    pretty_shape,
    sentences,
)
from gpt2_prof.diagnoses.findings.hidden_gain import HiddenGain
from gpt2_prof.diagnoses.lines import Spot, in_brackets
from gpt2_prof.diagnoses.speed.at_floor import AtFloor
from gpt2_prof.diagnoses.time_lost import NOTABLE, faults_in, limiter_of, notable_faults
from gpt2_prof.ops import GROUPS, group_noun, group_of, noun
from gpt2_prof.report import speedups, unpaired
from gpt2_prof.report.blocks import (
    FINDINGS_SECTION,
    NOTES_GO_HERE,
    Block,
    Content,
    Heading,
    Paragraph,
    Table,
    present,
)
from gpt2_prof.report.charts.times import change_chart
from gpt2_prof.report.places import listing
from gpt2_prof.report.restructuring import restructuring_paragraph
from gpt2_prof.report.sections.failures import defect_blocks, slowdown_list
from gpt2_prof.report.sections.narrator import Narrator, largest_shares
from gpt2_prof.report.sections.verdicts import (
    basis_remark,
    side_effect,
    smaller_speedup,
    technique_of,
    title_remark,
    verdict_caveats,
    verdict_on,
)
from gpt2_prof.report.sections.verification import built_and_verified, verification_method
from gpt2_prof.report.sections.window import perplexity_blocks, window_blocks
from gpt2_prof.techniques.any_change import by_counters
from gpt2_prof.techniques.effects import sped_up
from gpt2_prof.techniques.technique import Evidence
from gpt2_prof.techniques.titles import is_merged


def _slowdown(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    """Name the part that lost the most time, if one lost enough to matter."""
    regressions = ((c.worst_regression, c.after.ms_of(c.touched)) for c in changes if not c.after.overlaps)
    pairs = (pair for pair, ms in regressions if pair and pair[1].ms - pair[0].ms > NOTABLE * ms)
    if not (worst := max(pairs, key=lambda pair: pair[1].ms - pair[0].ms, default=None)):
        return None
    old, new = worst
    limiter = limiter_of(new, narrator.results)
    text = (
        f"{capital(noun(new.name))} got slower{at(new.shape)}, from {duration(old.ms)} to {duration(new.ms)}"
    )
    if new.kernel_ms <= old.ms:
        return f"{text}, through its helper kernels alone."
    cause = f", and is limited by {limiter.name}" if limiter and limiter.is_main_fault else ""
    others = (c.worst_regression for c in changes if c.shape != new.shape)
    worse = (
        f"At {pretty_shape(b.shape)} {noun(b.name)} is {times(b.ms / a.ms)} slower."
        for a, b in filter(None, others)
        if b.ms / a.ms > new.ms / old.ms
    )
    return sentences(f"{text}{cause}.", *worse)


def _proof(narrator: Narrator, variant: str, changes: Sequence[Change], explained: bool) -> str | None:
    """Give the counters behind the change. If `explained`, the reader has just had the main one."""
    results, technique = narrator.results, technique_of(narrator, variant)
    evidence = Evidence(
        results, narrator.assignment, changes, narrator.own_kernels, narrator.first_time, variant
    )
    told = technique.paragraph(evidence) if technique else None
    return told or (None if explained or not changes else by_counters(evidence))


def _amdahl(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    """Say why the pass gains less than the kernels that changed. The argument is made in full only once."""
    change, small, base = changes[-1], changes[0], named(changes[0].before.variant)
    local, whole = change.local_speedup, change.before.ms / change.after.ms
    timed = narrator.results.speedup(change.after.variant, change.shape, change.before.variant)
    gains = timed.verdict != "slower" and timed.ratio > 0.99 if timed else whole > 1
    comparable = all(c.whole for c in changes)
    if not (gains and comparable and local and change.untouched and local > 1.1 * max(1, whole)):
        return None
    if change.share < 0.5:
        shares = listed(f"{percent(c.share)}{at(c.shape)}" for c in reversed(changes))
        lost = [max(0, 1 - c.after.ms / c.before.ms) for c in reversed(changes)]
        nearly_all = all(ms > 0.85 * c.share for ms, c in zip(lost, reversed(changes), strict=True))
        saved = "nearly all of that" if nearly_all else listed(map(percent, lost))
        timed_gain = 1 - 1 / timed.ratio if timed and timed.verdict == "faster" else 0
        return sentences(
            f"These kernels get {times(local)} faster{at(change.shape)}, but by Amdahl's law GPU time "
            f"can't shrink by more than their share of {base}, {shares}. It shrinks by {saved}.",
            timed_gain > 1.2 * change.share
            and f"The timed pass shrinks by {percent(timed_gain)}, so the rest of that lies outside these "
            "kernels, or is drift between processes.",
        )
    rest = sum(part.ms for part in change.untouched)
    top, share = change.untouched[0], percent(rest / change.after.ms)
    waits = ""
    if timed and timed.ratio < 0.95 * whole and change.after.idle_ms > 0.04 * change.after.pass_ms:
        waits = (
            f" Time outside the kernels takes their {times(whole)} down to {times(timed.ratio)} for the pass."
        )
    if not narrator.first_time(("left alone", *change.groups)):
        return (
            f"{capital(noun(top.name))} and the other unchanged kernels take {share} of the GPU time"
            f"{at(change.shape)}, so {times(local)} in the changed ones becomes {times(whole)} for "
            f"all kernels.{waits}"
        )
    text = (
        f"This is Amdahl's law: the changed kernels gain {times(local)}{at(change.shape)}, but the "
        f"{duration(rest)} left alone, {percent(1 - change.share)} of {base}, are {share} of the new "
        f"GPU time, with {duration(top.ms)} in {noun(top.name)}.{waits}"
    )
    return sentences(text, smaller_speedup(narrator, small, change))


def _limit(narrator: Narrator, part: PartProfile) -> tuple[str | None, list[Spot]]:
    """Say what limits a part, with its lines, unless the reader has been told of that cause there."""
    limiter, subject = limiter_of(part, narrator.results), f"{capital(noun(part.name))}{at(part.shape)}"
    if not limiter:
        return None, []
    if narrator.is_told(limiter) or narrator.is_a_finding(limiter):
        return narrator.account(limiter, f"{noun(part.name)}{at(part.shape)}"), []
    if isinstance(limiter, AtFloor):
        verb = "bound" if narrator.first_time((part.variant, limiter.name)) else "also bound"
        return f"{subject} {limiter.predicate(verb)}.", []
    narrator.tell(limiter)
    spots = limiter.spots[:2] if limiter.repair and not part.in_library else []
    share, subject = part.of_floor, subject + in_brackets(spots, limiter.case.source)
    reach = f"reaches {percent(share)} of its floor's speed" if share else f"takes {duration(part.ms)}"
    limit = f"{subject} {reach}{limiter.reason(narrator.first_time)}"
    return sentences(limit, narrator.account(limiter), narrator.repair(limiter)), spots


def _losses(narrator: Narrator, variant: str, parts: Sequence[PartProfile], lead: str) -> list[Block]:
    """Return a variant's faults, what else limits these parts, and the lines of both."""
    source = narrator.results.sources[variant]
    faults = (f for f in notable_faults(narrator.results, variant) if f.is_simple or f.share >= 2 * NOTABLE)
    told, spots = slowdown_list(narrator, variant, [fault for fault in faults if fault.repair])
    limits = [_limit(narrator, part) for part in parts]
    spots += [spot for _, own in limits for spot in own]
    paragraph, lines = Paragraph(sentences(*(text for text, _ in limits)), lead), listing(spots, source)
    if not narrator.is_final:
        return present(told, paragraph, lines)
    return present(told, paragraph, lines)


def _key_parts(changes: Sequence[Change]) -> list[PartProfile]:
    """Return each changed group's costliest part, and the furthest from its floor at the small shape."""
    large, small = changes[-1], changes[0]
    costliest = (large.after.costliest(n for n in GROUPS[g] if n in large.touched) for g in large.groups)
    parts = sorted(filter(None, costliest), key=lambda part: -part.above_floor_ms)[:2]
    if small is not large:
        lagging = [part for part in small.after.among(small.touched) if (part.of_floor or 0) < NEAR_FLOOR]
        parts += sorted(lagging, key=lambda part: (part.floor_ms or 0) - part.ms)[:1]
    return parts


def _stack(narrator: Narrator, variant: str) -> str | None:
    results, told = narrator.results, []
    overlays = results.variant(variant).overlays
    loans = (finding.loan for finding in narrator.findings if isinstance(finding, HiddenGain))
    if loan := next((loan for loan in loans if loan.measured and loan.combined.variant == variant), None):
        return f"Section {FINDINGS_SECTION} sets the stack against {loan.host.variant} alone."
    for shape in results.main_shapes if len(overlays) > 1 else ():
        times_of = {name: timing.ms for name in overlays if (timing := results.timings.get((name, shape)))}
        best = min(times_of, key=times_of.__getitem__, default=None)
        if best and (speedup := results.speedup(variant, shape, best)):
            told.append(f"{faster_or_slower_than(speedup)} {best} alone{at(shape)}")
    hidden = (
        f"The stack has {upper}'s `{file}` in place of {lower}'s, so it loses what {lower} does there."
        for file, lower, upper in lost_files(results, variant)
    )
    return sentences(f"The stack is {listed(told)}." if told else None, *hidden)


def _inherited(narrator: Narrator, profile: Profile) -> str | None:
    """Price a stack's faults, which are told under its overlays but weigh differently here."""
    simple = (f for f in faults_in(profile, narrator.results) if f.is_simple and f.share >= NOTABLE)
    costs = listed(f"{duration(f.ms)} {f.loss}" for f in sorted(simple, key=lambda fault: -fault.ms)[:3])
    return f"By estimate it still loses {costs}." if costs else None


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


def _extremes(change: Change) -> str | None:
    """Name the parts that gain most and least, if there are more than two."""
    gains = sorted(change.pairs, key=lambda pair: pair[0].ms / pair[1].ms)
    if not (len(gains) > 2 and sped_up(*gains[-1])):
        return None
    old, new = gains[0]
    return (
        f"{capital(noun(gains[-1][0].name))} gains most{at(change.shape)}, and "
        f"{noun(old.name)} {'loses' if sped_up(new, old) else 'least'}."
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
        _extremes(change),
        _helpers(change),
        change.after.overlaps
        and "Its launches run side by side, so a part's time can exceed its share of the pass.",
        not change.right and "Ops that are wrong are left out.",
        _unmatched(change),
    )


def by_kernel(narrator: Narrator, variant: str) -> list[Block]:
    """Return the kernels of an import that can't be paired by pass, beside those of the first variant."""
    if not (pair := unpaired_import(narrator.results, variant)):
        return []
    narrator.notes.remarks.append(f"{variant} has no speedup; to get one, {speedups.remedy(pair)}")
    name, first = f"kernels-{variant}", pair.before.variant
    text = sentences(
        speedups.why_no_speedup(pair),
        f"The kernels of {variant} are only set beside those of {named(first)} @{{{name}}}.",
    )
    rows = [[f"`{kernel.replace('`', chr(39))}`", *cells] for kernel, *cells in unpaired.kernel_rows(pair)]
    header, spanners = ["Kernel", *unpaired.COLUMNS * 2], [("", 1), (first, 2), (variant, 2)]
    table = Table(name, unpaired.caption(pair), header, rows, "lrrrr", spanners, floats=False)
    return [Paragraph(text, lead="Kernel by kernel."), table]


def _on_its_own(narrator: Narrator, variant: str, verdict: str, remarks: str) -> list[Block]:
    """Describe a variant that has no profile to be set against."""
    if not (profiles := narrator.results.main_profiles(variant)):
        untraced = narrator.first_time("untraced") and narrator.missing(
            "nsys", "no gain can be traced to a kernel"
        )
        return [Paragraph(sentences(remarks, untraced), lead=verdict, is_verdict=True)]
    large = profiles[-1]
    group = large.largest_group
    text = sentences(
        remarks,
        f"Of its {duration(large.ms)} of GPU time{at(large.shape)} ({large.clock}), "
        f"{percent(large.share_of(group))} is in {group_noun(group)}.",
    )
    costliest = large.costliest(GROUPS[group])
    losses = _losses(narrator, variant, [costliest] if costliest else [], "What limits it.")
    return [Paragraph(text, lead=verdict, is_verdict=True), *losses]


def _outside_the_pass(narrator: Narrator, variant: str, changes: Sequence[Change]) -> list[Block]:
    """Describe a technique that a forward pass does not use, so that its time is no verdict."""
    text = sentences(
        title_remark(narrator, variant),
        _proof(narrator, variant, changes, explained=True),
        side_effect(narrator, variant, changes),
    )
    losses = [] if narrator.results.same_pass(variant) else _losses(narrator, variant, [], "")
    return [Paragraph(text, lead="Not used in a forward pass.", is_verdict=True), *losses]


def _verdict(narrator: Narrator, variant: str, changes: Sequence[Change]) -> str:
    """Return the variant's lead. In the final report, a forward pass is no verdict on a cache or a window."""
    results, verdict = narrator.results, verdict_on(narrator, variant, changes)
    if not (narrator.is_final and (results.same_pass(variant) or results.adds_cache(variant))):
        return verdict
    if not results.leaves_pass_alone(variant):
        return f"With the cache off: {verdict[:1].lower()}{verdict[1:]}"
    return "The model does not call it." if results.same_pass(variant) else "The cache is off in a pass."


def _measurements(narrator: Narrator, variant: str) -> list[Block]:
    results, technique = narrator.results, technique_of(narrator, variant)
    changes = changes_of(results, variant)
    if technique and not technique.in_forward_pass:
        return _outside_the_pass(narrator, variant, changes)
    if is_merged(results, variant):
        text = (
            "The baseline has the same files, so it is already merged into the root, or was never changed. "
            "To measure its gain, give `--baseline` the plain kernels."
        )
        return [Paragraph(text, lead="No different from the baseline.")]
    verdict, stack = _verdict(narrator, variant, changes), _stack(narrator, variant)
    remarks = sentences(
        verdict_caveats(narrator, changes), title_remark(narrator, variant), basis_remark(narrator, variant)
    )
    if not changes:
        return _on_its_own(narrator, variant, verdict, remarks)
    if not any(change.touched for change in changes):
        base = named(changes[0].before.variant)
        same = f"Its kernels have {base}'s launch configurations, and none differs clearly in time."
        evidence = (
            _proof(narrator, variant, changes, explained=True) if technique and technique.build_rule else None
        )
        return [
            Paragraph(sentences(remarks, evidence or same), lead=verdict, is_verdict=True),
            *_losses(narrator, variant, [], ""),
        ]
    overlays, large = results.variant(variant).overlays, changes[-1].after
    if len(overlays) > 1 and set(overlays) <= set(results.measured):
        shares = large.right and f"Its GPU time{at(large.shape)} is {largest_shares(large)}."
        return [
            Paragraph(sentences(stack, shares, _inherited(narrator, large)), lead=verdict, is_verdict=True)
        ]

    slowdown = _slowdown(narrator, changes)
    # A part that only the other side has is one that this side does in another way.
    own = (name for change in changes for name in change.touched if name in change.after.parts)
    touched = list(dict.fromkeys(map(group_of, own)))
    evidence = _proof(narrator, variant, changes, explained=bool(slowdown))
    if touched and not (evidence or slowdown):
        evidence = f"It changes {listed(map(group_noun, touched))}."
    return present(
        Paragraph(sentences(remarks, slowdown, stack, evidence), lead=verdict, is_verdict=True),
        change_chart(changes, narrator.palette, _chart_caption(variant, changes[-1])),
        Paragraph(_amdahl(narrator, changes) or "", lead="Why the pass gains less."),
        *_losses(narrator, variant, _key_parts(changes), "What limits these kernels now."),
    )


def variant_blocks(narrator: Narrator, variant: str) -> list[Block]:
    """Return one variant's subsection. The final report opens it with how the variant was built."""
    results, notes = narrator.results, narrator.notes.text(variant)
    technique = narrator.title(variant)
    heading = Heading(f"{variant}: {technique}" if technique else variant, 2, variant)
    measured = _measurements(narrator, variant) if variant in (*results.sound, *results.measured) else []
    effect = [
        *measured[:1],
        *by_kernel(narrator, variant),
        *defect_blocks(narrator, variant),
        restructuring_paragraph(results, variant),
        *measured[1:],
        *window_blocks(narrator, variant),
        *perplexity_blocks(narrator, variant),
    ]
    if narrator.is_final:
        return present(heading, built_and_verified(results, variant), notes, *effect)
    return present(heading, *effect, notes)


def title(narrator: Narrator) -> str:
    if narrator.is_final:
        return "Each optimization"
    on_others = any(narrator.results.variant(name).against != BASELINE for name in narrator.results.variants)
    return f"Each optimization against {'what it builds on' if on_others else 'the baseline'}"


def optimizations(narrator: Narrator) -> Content:
    """Return a subsection for each variant. The final report leaves the stacks to a section of their own."""
    results, final, run = narrator.results, narrator.is_final, narrator.results.manifest.noun
    variants = results.single_overlays if final else [name for name in results.variants if name != BASELINE]
    covered = {overlay for name in results.variants for overlay in results.variant(name).overlays}
    absent = [name for name in narrator.assignment.required_at(narrator.milestone) if name not in covered]
    stacked = sorted(covered - {overlay for name in variants for overlay in results.variant(name).overlays})
    uncounted = set(narrator.lacking("ncu"))
    remarks = sentences(
        bool(absent) and f"The assignment also asks for {listed(absent)}, which this {run} does not hold.",
        bool(stacked) and f"Measured only within a stack: {listed(stacked)}.",
        not uncounted.isdisjoint(variants)
        and (final or BASELINE not in uncounted)  # otherwise the baseline's section has said so
        and narrator.missing("ncu", "the counters that would prove each gain are missing"),
    )
    return [
        Paragraph(verification_method(results), "How they were verified.") if final else None,
        Paragraph(remarks),
        NOTES_GO_HERE,
        None if final or variants or remarks else Paragraph(f"This {run} holds the baseline alone."),
        *(block for variant in variants for block in variant_blocks(narrator, variant)),
    ]
