"""Page 1: whose measurement this is, the result in three sentences, and the table of variants."""

import math

from gpt2_prof.analysis.causes import main_fault
from gpt2_prof.analysis.changes import best_combination, changes_of
from gpt2_prof.analysis.diagnosis import diagnose
from gpt2_prof.analysis.findings import top_findings
from gpt2_prof.analysis.flaws import main_flaw
from gpt2_prof.analysis.results import PeerKey, Results
from gpt2_prof.core import BASELINE, PEER_MODES, Peer, PeerMode, Topic
from gpt2_prof.core.timing import LEAST_DIFFERENCE_ONE_ROUND
from gpt2_prof.core.units import MISSING, duration, number, percent, times
from gpt2_prof.core.words import at, brief, faster_or_slower, listed, named, opening, pretty_shape, sentences
from gpt2_prof.ops import GROUPS, group_noun
from gpt2_prof.report.blocks import Block, Bullets, Notice, Paragraph, Table, present
from gpt2_prof.report.charts.times import speedup_chart
from gpt2_prof.report.diagnoses import cause_of
from gpt2_prof.report.findings import word_finding
from gpt2_prof.report.proposals import combination_name
from gpt2_prof.report.sections.failures import rules_paragraph
from gpt2_prof.report.sections.narrator import Narrator, sanitizer_notes
from gpt2_prof.report.summary import summary_rows


def _provenance(narrator: Narrator) -> Notice | None:
    results, manifest, lines = narrator.results, narrator.results.manifest, []
    if narrator.recorded:
        lines.append(
            f"This is the recorded run of gpt2prof's own kernels on an {results.gpu_name}. It is not the "
            "team's measurement, and these are not the team's kernels."
        )
    elif manifest.bundled_kernels:
        lines.append(
            "These are gpt2prof's own kernels, not the team's: the run was made outside any workspace."
        )
    if manifest.unfinished:
        lines.append(
            "The run is unfinished. Its remaining steps are missing here; resume it and write the report "
            "again."
        )
    lines += [f"{brief(one.text, 600)}." for one in manifest.caveats if one.topic is not Topic.SANITIZER]
    return Notice(lines) if lines else None


def _settings_of(peer: Peer, mode: PeerMode) -> str:
    return f"{peer.precision.upper()}, {PEER_MODES[mode]}"


def _winner(narrator: Narrator) -> str:
    results, shape = narrator.results, narrator.results.shapes[-1]
    if not (ranking := results.ranking(shape)):
        return ""
    best, timing = ranking[0], results.timings.get((ranking[0], shape))
    titled = f"{best} ({title})" if (title := narrator.title(best)) else named(best)
    if timing is None:
        ms = {profile.variant: profile.ms for profile in results.profiles_at(shape)}
        if len(ranking) > 1 and ms.get(BASELINE, math.inf) < (1 + LEAST_DIFFERENCE_ONE_ROUND) * ms[best]:
            base = f"{duration(ms[BASELINE])}{at(shape)}"
            return f"No variant needs clearly less GPU time than the baseline's {base}."
        base_ms = None if best == BASELINE else ms.get(BASELINE)
        against = f", against the baseline's {duration(base_ms)}" if base_ms else ""
        verb = "needs the least GPU time," if len(ranking) > 1 else "keeps the GPU busy for"
        return opening(f"{titled} {verb} {duration(ms[best])}{at(shape)}{against}.")
    torch = ""
    if peer := results.fastest_peer(shape):
        torch = f"; PyTorch takes {duration(results.peers[peer].ms)} ({_settings_of(peer.peer, peer.mode)})"
    speedup = results.speedup(best, shape)
    if len(ranking) == 1:
        return opening(f"{titled} takes {duration(timing.ms)} for a forward pass{at(shape)}{torch}.")
    if speedup and speedup.verdict != "faster":
        base = duration(results.timings[BASELINE, shape].ms)
        return f"No variant is measurably faster than the baseline's {base}{at(shape)}{torch}."
    ties = [v for v in ranking[1:] if (s := results.speedup(best, shape, over=v)) and s.verdict != "faster"]
    tied = f", too close to call against {listed(ties)}" if ties else ""
    gain = f", {faster_or_slower(speedup)} than the baseline" if speedup else ""
    return f"The fastest variant{at(shape)} is {titled}: {duration(timing.ms)} a pass{gain}{tied}{torch}."


def _baseline_cause(results: Results) -> str | None:
    base = results.profiles.get((BASELINE, results.shapes[-1]))
    if base is None:
        return None
    group = base.largest_group
    part = base.costliest(GROUPS[group])
    fault = main_fault(diagnose(part, results)) if part else None
    cause = f", held back by {cause_of(fault)}" if fault else ""
    share = percent(base.share_of(group))
    return f"The baseline spends {share} of its GPU time in {group_noun(group)}{cause}."


def _what_remains(results: Results) -> str | None:
    best = best_combination(results, results.shapes[-1])
    if best is None or best.host.variant == BASELINE:
        return None
    host = best.host
    group = host.largest_group
    text = f"In {host.variant} the largest cost is {group_noun(group)}, at {percent(host.share_of(group))}"
    if best.borrowed:
        return (
            f"{text}; by arithmetic on the profiles, {combination_name(best)} could be another "
            f"{times(host.pass_ms / best.profile.pass_ms)} faster."
        )
    return f"{text}."


def _warnings(results: Results) -> str:
    """Variants that a reader should not take for successes."""
    told = []
    if failed := [named(variant) for variant in results.variants if variant not in results.sound]:
        told.append(
            opening(f"{listed(failed)} failed, and {'is' if len(failed) == 1 else 'are'} not ranked.")
        )
    if barred := [v for v in results.sound if results.manifest.record(v).state("rules") == "failed"]:
        told.append(f"The assignment's rules are broken by {listed(map(named, barred))}.")
    slower = []
    for variant in results.sound:
        speedups = {shape: results.speedup(variant, shape) for shape in results.shapes}
        if where := [pretty_shape(shape) for shape, s in speedups.items() if s and s.verdict == "slower"]:
            flaw = main_flaw(results, changes_of(results, variant))
            cause = f" ({cause_of(flaw.diagnosis)})" if flaw and flaw.diagnosis and flaw.added_ms else ""
            slower.append(variant + (f" at {listed(where)}" if len(where) < len(speedups) else "") + cause)
    if slower:
        told.append(f"Slower than the baseline: {listed(slower)}.")
    return sentences(*told)


def _table(results: Results) -> Table:
    shapes = results.main_shapes
    rows = summary_rows(results, shapes)
    for peer, mode in dict.fromkeys((key.peer, key.mode) for key in results.peers if key.shape in shapes):
        cells = []
        for shape in shapes:
            timing = results.peers.get(PeerKey(peer, mode, shape))
            base = results.timings.get((BASELINE, shape))
            cells.append(number(timing.ms) if timing else MISSING)
            cells.append(times(base.ms / timing.ms) if timing and base else MISSING)
        rows.append([f"PyTorch {_settings_of(peer, mode)}", *cells, "", ""])
    rows = [[cell.replace(" (too close to call)", "*") for cell in row] for row in rows]
    if not shapes:
        caption = "Each variant's verdicts."
    elif results.timings:
        caption = "Median time of a forward pass, by batch × tokens."
        if any(cell.endswith("*") for row in rows for cell in row):
            caption += " * Within the noise: too close to call."
    else:
        caption = "GPU time by the profiler, since this run has no timings. Its noise is unknown."
    sanitizers = "Sanitizers"
    if sanitizer_notes(results):
        sanitizers += "†"
        caption += " † With a caveat, given in the appendix."
    header = ["Variant", *["ms", "Speedup"] * len(shapes), "Correctness", sanitizers]
    spanners = [("", 1), *((pretty_shape(shape), 2) for shape in shapes), ("", 2)] if shapes else []
    align = "l" + "rr" * len(shapes) + "ll"
    return Table("variants", caption, header, rows, align, spanners, [len(results.variants)], floats=False)


def _key(narrator: Narrator) -> Paragraph:
    single = (v for v in narrator.results.variants if len(narrator.results.variant(v).overlays) == 1)
    titles = [f"{variant} adds {title}" for variant in single if (title := narrator.title(variant))]
    return Paragraph(f"To the baseline, {listed(titles)}." if titles else "", lead="Variants.")


def _highlights(narrator: Narrator) -> Bullets | None:
    titles = [f"{word_finding(f).title}." for f in top_findings(narrator.results, narrator.assignment)]
    return Bullets("Findings, explained in section 4", titles) if titles else None


def cover(narrator: Narrator) -> list[Block]:
    results = narrator.results
    if results.shapes:
        result = sentences(_winner(narrator), _baseline_cause(results), _what_remains(results))
    else:
        result = "This run holds no measured time, so nothing can be ranked."
    authorship = "gpt2prof generated the text, charts and tables from the run's measurements"
    authorship += ", except for the passages marked “Written by the team”." if narrator.notes else "."
    return present(
        _provenance(narrator),
        Paragraph(sentences(result, _warnings(results)), lead="Result."),
        rules_paragraph(narrator, BASELINE),  # here, since every speedup rests on it
        narrator.notes.text("summary"),
        _key(narrator),
        _table(results),
        speedup_chart(results, narrator.palette),
        _highlights(narrator),
        Paragraph(authorship, lead="Authorship."),
    )
