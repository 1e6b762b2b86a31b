"""Page 1: whose measurement this is, the result in three sentences, and the table of variants."""

import math
import re

from gpt2_prof.analysis.changes import best_combination
from gpt2_prof.analysis.claims import fastest, limiter, most_above_floor, pass_time, speed_change
from gpt2_prof.analysis.flaws import flaws_at, notable_flaws
from gpt2_prof.analysis.results import PeerKey, Results
from gpt2_prof.analysis.stacking import adds_cache, final_variant, leaves_pass_alone
from gpt2_prof.compare.unpaired import unpaired_import
from gpt2_prof.core import BASELINE, PEER_MODES, Peer, PeerMode, Topic
from gpt2_prof.core.timing import LEAST_DIFFERENCE_ONE_ROUND
from gpt2_prof.core.units import FAULT_MARK, duration, percent, times
from gpt2_prof.core.words import at, brief, faster_or_slower, listed, named, opening, pretty_shape, sentences
from gpt2_prof.ops import GROUPS, group_noun
from gpt2_prof.report.blocks import (
    FINDINGS_SECTION,
    Block,
    Bullets,
    Notice,
    Paragraph,
    Table,
    present,
)
from gpt2_prof.report.charts.times import speedup_chart
from gpt2_prof.report.diagnoses import cause_of
from gpt2_prof.report.findings import word_finding
from gpt2_prof.report.proposals import combination_name
from gpt2_prof.report.sections import generation
from gpt2_prof.report.sections.narrator import Example, Narrator, sanitizer_notes
from gpt2_prof.report.summary import peer_cells, summary_rows


def provenance(narrator: Narrator) -> Notice | None:
    results, manifest, lines = narrator.results, narrator.results.manifest, []
    if narrator.example:
        planted = " Their flaws are planted." * (narrator.example is Example.FIRST_ATTEMPT)
        lines.append(
            f"This is the recorded run of {narrator.example.value} on an {results.gpu_name}. It is not the "
            f"team's measurement, and these are not the team's kernels.{planted}"
        )
    elif manifest.bundled_kernels:
        lines.append(
            "These are gpt2prof's own kernels, not the team's: the run was made outside any workspace."
        )
    if manifest.unfinished:
        run = "One of the runs" if narrator.results.manifest.merge else "The run"
        lines.append(f"{run} is unfinished, so its remaining steps are missing here.")
    lines += [f"{brief(one.text, 600)}." for one in manifest.caveats if one.topic is not Topic.SANITIZER]
    return Notice(lines) if lines else None


def settings_of(peer: Peer, mode: PeerMode) -> str:
    return f"{peer.precision.upper()}, {PEER_MODES[mode]}"


def winner(narrator: Narrator, chosen: str | None = None) -> str:
    """`chosen` stands in for a fastest variant that only adds the cache to it."""
    results, shape = narrator.results, narrator.results.shapes[-1]
    if not (claim := narrator.state(fastest(results, shape))):
        return "No variant is free of faults, so none is ranked." if not results.sound else ""
    ranking, best = results.ranking(shape), chosen or claim.variant
    timing = narrator.state(pass_time(results, best, shape))
    title = "; ".join(filter(None, [narrator.credit(best), "with the cache off" * adds_cache(results, best)]))
    titled = f"{best} ({title})" if title else named(best)
    if timing is None:
        ms = {profile.variant: profile.ms for profile in results.profiles_at(shape)}
        if len(ranking) > 1 and ms.get(BASELINE, math.inf) < (1 + LEAST_DIFFERENCE_ONE_ROUND) * ms[best]:
            base = f"{duration(ms[BASELINE])}{at(shape)}"
            return f"No variant needs clearly less GPU time than the baseline's {base}."
        pair = results.profile_pair(best, shape, BASELINE) if best != BASELINE and BASELINE in ms else None
        against = f", against the baseline's {duration(pair[0].ms)}" if pair else ""
        verb = "needs the least GPU time," if len(ranking) > 1 else "keeps the GPU busy for"
        return opening(f"{titled} {verb} {duration(ms[best])}{at(shape)}{against}.")
    torch = ""
    if peer := results.fastest_peer(shape, like=results.profiles.get((best, shape))):
        torch = f"; PyTorch takes {duration(results.peers[peer].ms)} ({settings_of(peer.peer, peer.mode)})"
    speedup = change.speedup if (change := narrator.state(speed_change(results, best, shape))) else None
    sound = " without faults" * bool(results.flagged)
    if ranking == [BASELINE] or len(results.measured) == 1:
        return opening(f"{titled} takes {duration(timing.ms)} for a forward pass{at(shape)}{torch}.")
    if speedup and speedup.verdict != "faster" and BASELINE in results.sound:
        base = duration(results.timings[BASELINE, shape].ms)
        return f"No variant{sound} is measurably faster than the baseline's {base}{at(shape)}{torch}."
    ties = [name for name in (claim.variant, *claim.ties) if name != best and not adds_cache(results, name)]
    tied = f", too close to call against {listed(ties)}" if ties else ""
    gain = ""
    if speedup and speedup.verdict != "too close to call":
        gain = f", {faster_or_slower(speedup)} than the baseline"
    return (
        f"The fastest variant{sound}{at(shape)} is {titled}: {duration(timing.ms)} a pass{gain}{tied}{torch}."
    )


def _baseline_cause(narrator: Narrator) -> str | None:
    results = narrator.results
    base = results.profiles.get((BASELINE, results.shapes[-1]))
    if base is None:
        return None
    group = base.largest_group
    part = base.costliest(GROUPS[group])
    claim = narrator.state(limiter(part, results)) if part else None
    cause = f", held back by {cause_of(claim.cause)}" if claim and claim.cause.is_main_fault else ""
    share = percent(base.share_of(group))
    return f"The baseline spends {share} of its GPU time in {group_noun(group)}{cause}."


def _what_remains(narrator: Narrator) -> str | None:
    best = best_combination(narrator.results, narrator.results.shapes[-1])
    if best is None or best.host.variant == BASELINE:
        return None
    host = best.host
    if claim := narrator.state(most_above_floor(host)):
        where = f"{group_noun(claim.group)} ({duration(claim.ms)})"
        text = f"In {host.variant}, the most time above the floor is in {where}"
    else:
        group = host.largest_group
        text = (
            f"In {host.variant} the largest cost is {group_noun(group)}, at {percent(host.share_of(group))}"
        )
    repairable = (flaw for flaw in flaws_at(narrator.results, host) if flaw.cause.plain)
    if claim and (flaw := max(repairable, key=lambda flaw: flaw.ms, default=None)) and flaw.ms > claim.ms:
        text += f", and an estimated {duration(narrator.state(flaw).ms)} are lost to {cause_of(flaw.cause)}"
    if best.borrowed and (gain := host.pass_ms / best.profile.pass_ms) > 1.02:
        text += f"; by the profiles, {combination_name(best)} could be another {times(gain)} faster"
    return f"{text}."


def _stacks(narrator: Narrator) -> str | None:
    """The stack that the run chose, where it has not been named as the fastest."""
    results, shape = narrator.results, narrator.results.shapes[-1]
    stack = next((record.name for record in results.manifest.variants if record.automatic), None)
    if not stack or stack in results.ranking(shape)[:1]:
        return None
    if not (claim := narrator.state(pass_time(results, stack, shape))):
        return None
    hides = ", but one of its overlays hides a file of another" * bool(results.hidden_files(stack))
    return f"The stack {stack} takes {duration(claim.ms)}{hides}."


def not_plain(results: Results) -> Paragraph | None:
    """On page 1, since every speedup rests on it."""
    warned = [r for r in results.rules.get(BASELINE, ()) if r.rule == "plain-baseline" and r.level != "pass"]
    if not warned:
        return None
    may = "may use" if "may use" in warned[0].message else "uses"
    return Paragraph(
        f"The baseline {may} cuBLAS or tensor cores, so the speedups are not over plain kernels.", "Caution."
    )


def faults(results: Results) -> str:
    told = []
    failed = [named(variant) for variant in results.variants if variant not in results.sound]
    if results.sound and failed:
        verbs = "has a fault, and is" if len(failed) == 1 else "have faults, and are"
        told.append(opening(f"{listed(failed)} {verbs} not ranked."))
    if barred := [record.name for record in results.manifest.asked_for if record.state("rules") == "failed"]:
        told.append(f"The assignment's rules are broken by {listed(map(named, barred))}.")
    return sentences(*told)


def without_speedup(results: Results) -> str | None:
    """Imports whose times stand in the table of variants, although they may be of different work."""
    if not (pairs := list(filter(None, (unpaired_import(results, name) for name in results.variants)))):
        return None
    names = listed((f"{pair.after.variant} @{{kernels-{pair.after.variant}}}" for pair in pairs), "or")
    first = named(pairs[0].before.variant)
    return f"No speedup is given for {names}, whose time can't be paired with that of {first}."


def _warnings(narrator: Narrator) -> str:
    """Variants that a reader should not take for successes."""
    results, slower = narrator.results, []
    for variant in (name for name in results.measured if not leaves_pass_alone(results, name)):
        speedups = {shape: results.speedup(variant, shape) for shape in results.shapes}
        if where := [pretty_shape(shape) for shape, s in speedups.items() if s and s.verdict == "slower"]:
            flaws = (flaw for flaw in notable_flaws(results, variant) if flaw.cause.is_main_fault)
            flaw = narrator.state(next(flaws, None))
            cause = f" ({cause_of(flaw.cause)})" if flaw else ""
            slower.append(variant + (f" at {listed(where)}" if len(where) < len(speedups) else "") + cause)
    told = bool(slower) and f"Slower than the baseline: {listed(slower)}."
    return sentences(faults(results), told, without_speedup(results))


def _table(results: Results) -> Table:
    shapes = results.main_shapes
    rows = summary_rows(results, shapes)
    for peer, mode in dict.fromkeys((key.peer, key.mode) for key in results.peers if key.shape in shapes):
        cells = (cell for shape in shapes for cell in peer_cells(results, PeerKey(peer, mode, shape)))
        rows.append([f"PyTorch {settings_of(peer, mode)}", *cells, "", ""])
    rows = [[cell.replace(" (too close to call)", "*") for cell in row] for row in rows]
    for row in rows:
        row[-2] = re.sub(r"(?<=\d)x(?=\d)", "×", row[-2])
    if not shapes:
        caption = "Each variant's verdicts."
    elif results.timings:
        caption = "Median time of a pass, by batch × tokens."
        if any(cell.endswith("*") for row in rows for cell in row):
            caption += " * Within the noise: too close to call."
    elif not any(profile.right for profile in results.profiles.values()):
        caption = "Each variant's verdicts. None gives the right logits, so no time of a pass is shown."
    else:
        caption = "GPU time by the profiler, since this run has no timings. Its noise is unknown."
    if results.manifest.merge and shapes:
        caption += " Each speedup is over the baseline's time in the variant's own run."
    if results.flagged:
        caption += f" {FAULT_MARK} Faulty, so not ranked."
    if sanitizer_notes(results):
        caption += " † See the appendix."
    header = [
        "Variant",
        *["ms", "Speedup"] * len(shapes),
        "Correctness",
        "Sanitizers" + "†" * bool(sanitizer_notes(results)),
    ]
    spanners = [("", 1), *((pretty_shape(shape), 2) for shape in shapes), ("", 2)] if shapes else []
    align = "l" + "rr" * len(shapes) + "ll"
    return Table("variants", caption, header, rows, align, spanners, [len(results.variants)], floats=False)


def _key(narrator: Narrator) -> Paragraph:
    single = (v for v in narrator.results.variants if len(narrator.results.variant(v).overlays) == 1)
    titles = [f"{variant} adds {title}" for variant in single if (title := narrator.title(variant))]
    return Paragraph(f"To the baseline, {listed(titles)}." if titles else "", lead="Variants.")


def highlights(narrator: Narrator) -> Bullets | None:
    titles = [f"{word_finding(f).title}." for f in narrator.findings]
    return Bullets(f"Findings, explained in section {FINDINGS_SECTION}", titles) if titles else None


def authorship(narrator: Narrator) -> Paragraph:
    whose = "runs'" if narrator.results.manifest.merge else "run's"
    text = f"gpt2prof wrote this report from the {whose} measurements"
    text += ", except for the passages marked “Written by the team”." if narrator.notes else "."
    return Paragraph(f"{text} The appendix explains the terms.", lead="Authorship.")


def cover(narrator: Narrator) -> list[Block]:
    results = narrator.results
    if results.shapes:
        first = winner(narrator, final_variant(results))
        result = sentences(first, _baseline_cause(narrator), _what_remains(narrator), _stacks(narrator))
    else:
        result = "This run holds no measured time, so nothing can be ranked."
    return present(
        provenance(narrator),
        Paragraph(sentences(result, generation.headline(narrator), _warnings(narrator)), lead="Result."),
        not_plain(results),
        narrator.notes.text("summary"),
        _key(narrator),
        _table(results),
        speedup_chart(results, narrator.palette),
        highlights(narrator),
        authorship(narrator),
    )
