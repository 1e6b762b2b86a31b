"""Page 1: whose measurement this is, what was measured, the result, and the table of variants."""

import math

from gpt2_prof.analysis.changes import change_of
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import (
    TRACE_NOISE,
    final_variant,
    idle_files,
    lost_files,
    main_path,
    new_failures,
    stacks_of,
)
from gpt2_prof.compare.unpaired import unpaired_import
from gpt2_prof.core import BASELINE, Shape, Speedup, Topic
from gpt2_prof.core.timing import LEAST_DIFFERENCE_ONE_ROUND
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import (
    at,
    brief,
    faster_or_slower,
    faster_or_slower_than,
    listed,
    named,
    opening,
    pretty_shape,
    sentences,
)
from gpt2_prof.diagnoses.time_lost import notable_faults
from gpt2_prof.report.blocks import (
    NOTES_GO_HERE,
    Content,
    Notice,
    Paragraph,
    html_only,
)
from gpt2_prof.report.charts.times import speedup_chart
from gpt2_prof.report.sections import generation
from gpt2_prof.report.sections.effect import Effect
from gpt2_prof.report.sections.kernel_limits import gains_by_not_printing
from gpt2_prof.report.sections.narrator import Example, Narrator
from gpt2_prof.report.sections.opening import introduction, on_the_course_gpu
from gpt2_prof.report.sections.variants_table import (
    basis_of,
    kernels_speedup,
    peers_table,
    settings_of,
    variants_table,
)
from gpt2_prof.report.sections.verdicts import printing_behind_gain
from gpt2_prof.workspace.config import FINAL


def _provenance(narrator: Narrator) -> Notice | None:
    manifest, lines = narrator.results.manifest, []
    if narrator.example:
        planted = " Their flaws are planted." if narrator.example is Example.FIRST_ATTEMPT else ""
        lines.append(
            f"This is the recorded run of {narrator.example.value}. It is not the team's measurement, and "
            f"these are not the team's kernels.{planted}"
        )
    elif manifest.bundled_kernels:
        lines.append(
            "These are gpt2prof's own kernels, not the team's: the run was made outside any workspace."
        )
    if manifest.unfinished:
        run = "One of the runs" if narrator.results.manifest.merge else "The run"
        lines.append(f"{run} is unfinished, so its remaining steps are missing here.")
    lines += [
        f"{brief(caveat.text, 600)}." for caveat in manifest.caveats if caveat.topic is not Topic.SANITIZER
    ]
    return Notice(lines) if lines else None


def _owes_nothing(narrator: Narrator, variant: str) -> str | None:
    """A folder may lead through changes that its title does not name."""
    if variant not in narrator.results.single_overlays:
        return None
    effect = Effect(narrator, variant)
    if effect.technique and effect.kernels and all(times.direction <= 0 for times in effect.kernels[-1:]):
        return f"The gain of {variant} is from its other changes: {narrator.title(variant)} shows none there."
    return None


def _winner(narrator: Narrator, chosen: str | None = None) -> str:
    """Name the fastest variant. `chosen` stands in for one that only adds the cache to it."""
    results, shape = narrator.results, narrator.results.shapes[-1]
    if not (fastest := results.fastest(shape)):
        return "No variant is free of faults, so none is ranked." if not results.sound else ""
    ranking, best = results.ranking(shape), chosen or fastest.variant
    timing = results.timings.get((best, shape))
    title = "; ".join(
        filter(None, [narrator.credit(best), "with the cache off" if results.adds_cache(best) else ""])
    )
    titled = f"{best} ({title})" if title else named(best)
    if timing is None:
        ms = {profile.variant: profile.ms for profile in results.profiles_at(shape)}
        if len(ranking) > 1 and ms.get(BASELINE, math.inf) < (1 + LEAST_DIFFERENCE_ONE_ROUND) * ms[best]:
            base = f"{duration(ms[BASELINE])}{at(shape)}"
            return f"No variant needs clearly less GPU time than the baseline's {base}."
        pair = (
            results.compare(best, shape, BASELINE).profiles if best != BASELINE and BASELINE in ms else None
        )
        against = f", against the baseline's {duration(pair[0].ms)}" if pair else ""
        verb = "needs the least GPU time," if len(ranking) > 1 else "keeps the GPU busy for"
        return opening(f"{titled} {verb} {duration(ms[best])}{at(shape)}{against}.")
    torch = ""
    if peer := results.fastest_peer(shape, like=results.profiles.get((best, shape))):
        torch = f"; PyTorch takes {duration(results.peers[peer].ms)} ({settings_of(peer.peer, peer.mode)})"
    speedup = results.speedup(best, shape)
    sound = " without faults" if results.flagged else ""
    if ranking == [BASELINE] or len(results.measured) == 1:
        return opening(f"{titled} takes {duration(timing.ms)} for a forward pass{at(shape)}{torch}.")
    if speedup and speedup.verdict != "faster" and BASELINE in results.sound:
        base = duration(results.timings[BASELINE, shape].ms)
        return f"No variant{sound} is measurably faster than the baseline's {base}{at(shape)}{torch}."
    rivals = (name for name in (fastest.variant, *fastest.ties) if not results.adds_cache(name))
    ties = [name for name in rivals if name != best and best not in results.variant(name).overlays]
    tied = f", too close to call against {listed(ties)}" if ties else ""
    gain = ""
    if speedup and speedup.verdict != "too close to call":
        gain = f", {faster_or_slower(speedup)} than the baseline"
        change = change_of(results, best, shape)
        if change and change.before.variant == BASELINE and printing_behind_gain(results, change):
            gain += ", mostly because it does not print"
    time = f"{duration(timing.ms)} a pass{gain}{tied}{torch}"
    return sentences(
        f"The fastest variant{sound}{at(shape)} is {titled}: {time}.",
        _owes_nothing(narrator, best),
    )


def _shortfall(results: Results, stack: str) -> str:
    """Return what a stack lacks of its overlays, as the end of a sentence."""
    told = [loss.problem for loss in results.manifest.record(stack).stack.losses] or [
        *(
            f"it has {upper}'s `{file}` in place of {lower}'s"
            for file, lower, upper in lost_files(results, stack)
        ),
        *(f"it {idle.problem}" for idle in idle_files(results, stack)),
    ]
    return "; ".join(dict.fromkeys(told))


def _made_stack(narrator: Narrator, stack: str) -> str | None:
    """Say how a stack differs from what its name suggests. A path's steps have their own section."""
    results, record = narrator.results, narrator.results.manifest.record(stack)
    if failed := new_failures(results, stack):
        return (
            f"gpt2prof's own stack {stack} fails {listed(failed)}, which its overlays pass alone, so they "
            "need merging by hand."
        )
    on_path = record.automatic and results.manifest.settings.milestone == FINAL
    if not on_path and (shortfall := _shortfall(results, stack)):
        whose = "gpt2prof's own stack" if record.automatic else "The stack"
        return f"{whose} {stack} does not show what its overlays give together: {shortfall}."
    if record.stack.by_op and (not on_path or stack == final_variant(results)):
        return (
            f"gpt2prof composed {stack} by taking each op from the overlay that is for it; copying the "
            "folders gives other code."
        )
    return None


def _stacking(narrator: Narrator) -> str:
    refused = narrator.results.manifest.refused_stacks
    verb = "was" if len(refused) == 1 else "were"
    return sentences(
        *(_made_stack(narrator, stack) for stack in stacks_of(narrator.results)),
        bool(refused)
        and f"{listed(stack.name for stack in refused)} {verb} not measured, since the overlays need "
        "merging by hand.",
    )


def _gain(speedup: Speedup) -> str:
    return times(speedup.ratio) + (" (too close to call)" if speedup.verdict == "too close to call" else "")


def _steps(narrator: Narrator, final: str) -> str | None:
    results, shape = narrator.results, narrator.results.shapes[-1]
    gains = [
        f"{_gain(speedup)} from {listed(narrator.credit(name) or name for name in step.added)}"
        + (
            " (mostly through less idle time, and not faster kernels)"
            if step.gains_by_idling_less(shape)
            else ""
        )
        for step in main_path(results)
        if step.before != final and (speedup := results.speedup(step.after, shape, step.before))
    ]
    return f"Step by step, that is {', then '.join(gains)}." if len(gains) > 1 else None


def _without_printing(results: Results) -> str | None:
    """Where the baseline's printing makes most of every speedup, give one that means something."""
    shape = results.shapes[-1] if results.shapes else None
    quiet = [name for name in results.ranking(shape) if gains_by_not_printing(results, name, shape)]
    if not quiet:
        return None
    speedup = results.speedup(quiet[0], shape, quiet[-1]) if len(quiet) > 1 else None
    among = f": {quiet[0]} is {faster_or_slower_than(speedup)} {quiet[-1]}{at(shape)}" if speedup else ""
    return f"The baseline mostly runs `printf`, so the folders are better compared with each other{among}."


def _not_plain(results: Results) -> str | None:
    """Warn that the baseline is not plain kernels, since every speedup rests on it."""
    warned = [r for r in results.rules.get(BASELINE, ()) if r.rule == "plain-baseline" and r.level != "pass"]
    if not warned:
        return None
    parts = [part for profile in results.main_profiles(BASELINE) for part in profile.parts.values()]
    seen = {"cuBLAS": any(part.in_library for part in parts), "tensor cores": any(p.tensor for p in parts)}
    uses = "may use" if warned[0].use == "unsettled" and not any(seen.values()) else "already uses"
    what = listed(filter(seen.get, seen)) or "cuBLAS or tensor cores"
    return f"The baseline {uses} {what}, so the speedups are not over plain kernels."


def _faults(results: Results) -> str:
    failed = [named(record.name) for record in results.manifest.asked_for if not record.sound]
    verbs = "has a fault, and is" if len(failed) == 1 else "have faults, and are"
    barred = listed(
        named(record.name) for record in results.manifest.asked_for if record.state("rules") == "failed"
    )
    return sentences(
        bool(results.sound and failed) and opening(f"{listed(failed)} {verbs} not ranked."),
        barred and f"The assignment's rules are broken by {barred}.",
    )


def _without_speedup(results: Results) -> str | None:
    """Name the imports whose times stand in the table, although they may be of different work."""
    if not (pairs := list(filter(None, (unpaired_import(results, name) for name in results.variants)))):
        return None
    names = listed((f"{pair.after.variant} @{{kernels-{pair.after.variant}}}" for pair in pairs), "or")
    first = named(pairs[0].before.variant)
    return f"No speedup is given for {names}, whose time can't be paired with that of {first}."


def _is_slower(narrator: Narrator, variant: str, shape: Shape | None) -> bool:
    if ratio := kernels_speedup(narrator, variant, shape):
        return ratio < 1 / TRACE_NOISE
    speedup = narrator.results.speedup(variant, shape, basis_of(narrator, variant))
    return bool(speedup and speedup.verdict == "slower")


def _slower(narrator: Narrator) -> str | None:
    """Name the variants that lose time. The final report leaves the causes to their sections."""
    results, final, slower = narrator.results, narrator.is_final, []
    shapes = results.main_shapes if final else results.shapes
    for variant in (record.name for record in results.manifest.asked_for if record.name in results.measured):
        if where := [pretty_shape(shape) for shape in shapes if _is_slower(narrator, variant, shape)]:
            faults = [] if final else notable_faults(results, variant)
            cause = next((f" ({fault.name})" for fault in faults if fault.is_main_fault), "")
            slower.append(variant + (f" at {listed(where)}" if len(where) < len(shapes) else "") + cause)
    return (
        f"Slower than {'what they replace' if final else 'the baseline'}: {listed(slower)}."
        if slower
        else None
    )


def _result(narrator: Narrator) -> str:
    if not narrator.results.shapes:
        return "This run holds no measured time, so nothing can be ranked."
    final = final_variant(narrator.results)
    return sentences(_winner(narrator, final), narrator.is_final and final and _steps(narrator, final))


def cover(narrator: Narrator) -> Content:
    results = narrator.results
    result = sentences(
        _result(narrator),
        generation.headline(narrator),
        _stacking(narrator),
        _faults(results),
        _slower(narrator),
        _without_speedup(results),
    )
    return [
        _provenance(narrator),
        *introduction(narrator),
        Paragraph(result, lead="Result."),
        Paragraph(sentences(_not_plain(results), _without_printing(results)), lead="Caution."),
        NOTES_GO_HERE,
        variants_table(narrator),
        *html_only(speedup_chart(results, narrator.palette), peers_table(results)),
        on_the_course_gpu(results),
    ]
