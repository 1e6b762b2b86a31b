"""Section 2: each variant against the baseline: verdict, proof, Amdahl's share, and the next limit."""

from collections.abc import Sequence

from gpt2_prof.analysis.causes import MAIN, AtFloor, NoBusyUnit, Saturated
from gpt2_prof.analysis.changes import Change, changes_of
from gpt2_prof.analysis.diagnosis import NEAR_FLOOR, diagnose, diagnose_host
from gpt2_prof.analysis.flaws import main_flaw
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import at, capital, faster_or_slower, listed, named, pretty_shape, sentences
from gpt2_prof.ops import GROUPS, group_noun, group_of, noun
from gpt2_prof.report.blocks import Block, Heading, Paragraph, present
from gpt2_prof.report.charts.times import change_chart
from gpt2_prof.report.diagnoses import cause_and_evidence, cause_of, evidence_of
from gpt2_prof.report.sections.failures import failure_paragraphs, rules_paragraph
from gpt2_prof.report.sections.narrator import Narrator, largest_shares
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.techniques.any_change import by_counters
from gpt2_prof.techniques.technique import Evidence


def _verdict(results: Results, variant: str, changes: Sequence[Change]) -> str:
    against = results.variant(variant).against
    whose = "" if against == BASELINE else f", against {against}"
    speedups = {shape: s for shape in results.main_shapes if (s := results.speedup(variant, shape, against))}
    if speedups:
        return f"{capital(listed(faster_or_slower(s) + at(shape) for shape, s in speedups.items()))}{whose}."
    if changes:
        ratios = (f"{duration(c.after.ms)} against {duration(c.before.ms)}{at(c.shape)}" for c in changes)
        return f"GPU time is {listed(ratios)}{whose}."
    return f"Not compared with {named(against)}."


def _flaw(narrator: Narrator, variant: str, changes: Sequence[Change]) -> str | None:
    flaw = main_flaw(narrator.results, changes)
    if flaw is None:
        return None
    diagnosis, part = flaw.diagnosis, flaw.part
    narrator.told.add((variant, part and part.name, type(diagnosis), flaw.shape))
    if part and flaw.was:
        unexplained = "The data at hand shows no fault that explains it."
        cause = f"The cause is {cause_and_evidence(diagnosis)}." if diagnosis else unexplained
        change = f"from {duration(flaw.was.ms)} to {duration(part.ms)}"
        text = f"{capital(noun(part.name))} got slower{at(flaw.shape)}, {change}. {cause}"
    elif diagnosis:
        where = f"in {noun(part.name)}{at(flaw.shape)}" if part else at(flaw.shape).strip() or "in the trace"
        text = f"Its main flaw is {cause_of(diagnosis)}: {where}, {evidence_of(diagnosis)}."
    else:
        return None
    return sentences(text, narrator.mechanism(diagnosis) if diagnosis else None)


def _proof(narrator: Narrator, variant: str, changes: Sequence[Change], explained: bool) -> str | None:
    """`explained` means that the reader has just been given the counter that matters most."""
    results, assignment = narrator.results, narrator.assignment
    own_kernels = narrator.recorded or results.manifest.bundled_kernels
    evidence = Evidence(results, assignment, changes, own_kernels, narrator.first_time)
    keys = assignment.techniques_of(results.variant(variant))
    technique = TECHNIQUES.get(keys[0]) if keys and len(results.variant(variant).overlays) == 1 else None
    return (technique and technique.paragraph(evidence)) or (None if explained else by_counters(evidence))


def _amdahl(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    """Why the whole pass gains less than the kernels that changed. The argument is made in full only once."""
    change, small, base = changes[-1], changes[0], named(changes[0].before.variant)
    local, whole = change.local_speedup, change.before.ms / change.after.ms
    if not (local and change.untouched and local > 1.1 and local > 1.1 * whole):
        return None
    if change.share < 0.5:
        shares = listed(f"{percent(c.share)}{at(c.shape)}" for c in reversed(changes))
        lost = [max(0, 1 - c.after.ms / c.before.ms) for c in reversed(changes)]
        nearly_all = all(ms > 0.85 * c.share for ms, c in zip(lost, reversed(changes), strict=True))
        saved = "nearly all of that" if nearly_all else listed(map(percent, lost))
        return (
            f"These kernels get {times(local)} faster{at(change.shape)}, but by Amdahl's law GPU time "
            f"can't shrink by more than their share of {base}, {shares}. It shrinks by {saved}."
        )
    rest = sum(part.ms for part in change.untouched)
    top, share = change.untouched[0], percent(rest / change.after.ms)
    if not narrator.first_time(("left alone", *change.groups)):
        return (
            f"{capital(noun(top.name))} and the other unchanged kernels take {share} of the GPU time"
            f"{at(change.shape)}, so {times(local)} in the changed ones becomes {times(whole)} for "
            "all kernels."
        )
    text = (
        f"This is Amdahl's law: the changed kernels gain {times(local)}{at(change.shape)}, but the "
        f"{duration(rest)} left alone, {percent(1 - change.share)} of {base}, are {share} of the new "
        f"GPU time, with {duration(top.ms)} in {noun(top.name)}."
    )
    if small is not change and small.untouched and (lead := small.untouched[0]).ms > 0.3 * small.after.ms:
        alone = f"{noun(lead.name)} alone is {percent(lead.ms / small.after.ms)}"
        hence = ", hence the smaller speedup there" * (small.before.ms / small.after.ms < 0.8 * whole)
        text += f" At {pretty_shape(small.shape)} {alone}{hence}."
    return text


def _limit(narrator: Narrator, part: PartProfile) -> str | None:
    found = diagnose(part, narrator.results)
    if not found or not narrator.first_time((part.variant, part.name, type(found[0]), part.shape)):
        return None
    first, subject = found[0], f"{capital(noun(part.name))}{at(part.shape)}"
    if isinstance(first, AtFloor):
        also = "" if narrator.first_time((part.variant, cause_of(first))) else "also "
        return f"{subject} is {also}bound by {cause_and_evidence(first)}."
    share = part.of_floor
    reach = f"reaches {percent(share)} of its floor's speed" if share else f"takes {duration(part.ms)}"
    if isinstance(first, NoBusyUnit):
        return f"{subject} {reach}; {evidence_of(first)}."
    if isinstance(first, Saturated):
        return f"{subject} {reach}, with {evidence_of(first)}."
    if first.weight < MAIN:
        return f"{subject} {reach}, in part because {evidence_of(first)}."
    text = f"{subject} {reach}, held back by {cause_and_evidence(first)}."
    return sentences(text, narrator.mechanism(first))


def _limits(narrator: Narrator, changes: Sequence[Change]) -> str:
    """Of each changed group, its costliest part; then the furthest from its floor at the small shape."""
    large, small = changes[-1], changes[0]
    costliest = (large.after.costliest(n for n in GROUPS[g] if n in large.touched) for g in large.groups)
    parts = sorted(filter(None, costliest), key=lambda part: -part.ms)[:2]
    if small is not large:
        lagging = [part for part in small.after.among(small.touched) if (part.of_floor or 0) < NEAR_FLOOR]
        parts += sorted(lagging, key=lambda part: (part.floor_ms or 0) - part.ms)[:1]
    return sentences(*(_limit(narrator, part) for part in parts))


def _stack(results: Results, variant: str) -> str | None:
    overlays = results.variant(variant).overlays
    told = []
    for shape in results.main_shapes:
        best = next((v for v in results.ranking(shape) if v in overlays), None)
        if best and (speedup := results.speedup(variant, shape, over=best)):
            than = "against" if speedup.verdict == "too close to call" else "than"
            told.append(f"{faster_or_slower(speedup)} {than} {best} alone{at(shape)}")
    return f"The stack is {listed(told)}." if told and len(overlays) > 1 else None


def _chart_caption(variant: str, changes: Sequence[Change]) -> str:
    change = changes[-1]
    gains = sorted(change.pairs, key=lambda pair: pair[0].ms / pair[1].ms)
    caption = f"The kernels that {variant} changes, each with its speedup ({change.after.clock})."
    if len(gains) > 2 and gains[-1][0].ms > gains[-1][1].ms:
        old, new = gains[0]
        caption += (
            f" {capital(noun(gains[-1][0].name))} gains most{at(change.shape)}, and "
            f"{noun(old.name)} {'least' if new.ms < old.ms else 'loses'}."
        )
    if ("attention" in change.before.parts) != ("attention" in change.after.parts):
        caption += " Attention is left out, since only one side's can be split at a softmax kernel."
    elif "layout" in change.before.parts and "layout" not in change.after.parts:
        caption += f" {variant} has no separate kernel for the head permutes."
    return caption


def _on_its_own(narrator: Narrator, variant: str) -> str:
    """Without a baseline's profile to set it against."""
    results = narrator.results
    if not (profiles := results.main_profiles(variant)):
        first_time = narrator.first_time("untraced")
        return narrator.missing("nsys", "no gain can be traced to a kernel") if first_time else ""
    large = profiles[-1]
    group = large.largest_group
    part, host = large.costliest(GROUPS[group]), diagnose_host(large)
    return sentences(
        f"Of its {duration(large.ms)} of GPU time{at(large.shape)} ({large.clock}), "
        f"{percent(large.share_of(group))} is in {group_noun(group)}.",
        _limit(narrator, part) if part else None,
        f"{capital(evidence_of(host))}." if host and host.fault else None,
    )


def _variant(narrator: Narrator, variant: str) -> list[Block]:
    results, title = narrator.results, narrator.title(variant)
    blocks = present(Heading(f"{variant}: {title}" if title else variant, 2, variant))
    closing = present(rules_paragraph(narrator, variant), narrator.notes.text(variant))
    if variant not in results.sound:
        return [*blocks, *failure_paragraphs(narrator, variant), *closing]
    changes = changes_of(results, variant)
    verdict = _verdict(results, variant, changes)
    if not changes:
        return [*blocks, Paragraph(_on_its_own(narrator, variant), lead=verdict), *closing]
    flaw = _flaw(narrator, variant, changes)
    if not any(change.touched for change in changes):
        base = named(changes[0].before.variant)
        same = f"Its kernels have {base}'s launch configurations, and none differs clearly in time."
        return [*blocks, Paragraph(sentences(flaw, same), lead=verdict), *closing]
    if (stack := _stack(results, variant)) and set(results.variant(variant).overlays) <= set(results.sound):
        large = changes[-1].after
        text = sentences(flaw, stack, f"Its GPU time{at(large.shape)} is {largest_shares(large)}.")
        return [*blocks, Paragraph(text, lead=verdict), *closing]

    touched = list(dict.fromkeys(group_of(name) for change in changes for name in change.touched))
    evidence = _proof(narrator, variant, changes, explained=bool(flaw))
    if not (evidence or flaw):
        evidence = f"It changes {listed(map(group_noun, touched))}."
    limits = _limits(narrator, changes)
    return blocks + present(
        Paragraph(sentences(flaw, stack, evidence), lead=verdict),
        change_chart(changes, narrator.palette, _chart_caption(variant, changes)),
        Paragraph(_amdahl(narrator, changes) or "", lead="Why the pass gains less."),
        Paragraph(limits, lead="What limits these kernels now."),
        *closing,
    )


def optimizations(narrator: Narrator) -> list[Block]:
    results = narrator.results
    variants = [variant for variant in results.variants if variant != BASELINE]
    covered = {overlay for variant in variants for overlay in results.variant(variant).overlays}
    asked = narrator.assignment.overlays
    absent = [name for name, one in asked.items() if one.required and name not in covered]
    uncounted = narrator.lacking("ncu")
    remarks = sentences(
        f"The assignment also asks for {listed(absent)}, which this run does not hold; name every variant "
        "in one `gpt2prof run` or `gpt2prof submit`."
        if absent
        else None,
        narrator.missing("ncu", "the counters that would prove each gain are missing")
        if set(uncounted) - {BASELINE} and BASELINE not in uncounted
        else None,
    )
    heading = Heading("Each optimization against the baseline")
    blocks = present(heading, Paragraph(remarks), narrator.notes.text("optimizations"))
    if not variants and not remarks:
        blocks.append(Paragraph("This run holds the baseline alone."))
    return blocks + [block for variant in variants for block in _variant(narrator, variant)]
