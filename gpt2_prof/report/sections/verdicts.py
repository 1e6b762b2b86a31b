"""What opens a variant's section: its verdict, what it is set against, and whether its title holds."""

from collections.abc import Sequence

from gpt2_prof.analysis.changes import Change, speedup_gap
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.timing import SpeedVerdict
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import at, capital, faster_or_slower, listed, named, pretty_shape, sentences
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.speed.printing import Printing
from gpt2_prof.ops import group_noun, group_of, noun
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.techniques.effects import time_ratio
from gpt2_prof.techniques.technique import Technique
from gpt2_prof.techniques.titles import UNSETTLED, UNUSED, built_as, is_judged

CLEAR_FACTOR = 1.15  # by which a cause must lower a speedup to be named


def _titled(narrator: Narrator, variant: str) -> Technique | None:
    defined = narrator.results.variant(variant)
    keys = narrator.assignment.techniques_of(defined)
    return TECHNIQUES.get(keys[0]) if keys and len(defined.overlays) == 1 else None


def _is_absent(narrator: Narrator, variant: str, technique: Technique) -> bool:
    """Return whether the build lacks the technique. Those without a build rule say so in their paragraphs."""
    judged_whole = technique.build_rule is not None and technique.in_forward_pass
    return judged_whole and is_judged(narrator.results, variant, technique.key, UNUSED)


def technique_of(narrator: Narrator, variant: str) -> Technique | None:
    """Return the technique that may be credited with the variant's effect."""
    if seen := built_as(narrator.results, narrator.assignment, variant):
        return TECHNIQUES.get(seen)
    titled = _titled(narrator, variant)
    return None if titled and _is_absent(narrator, variant, titled) else titled


def title_remark(narrator: Narrator, variant: str) -> str | None:
    assignment, titled = narrator.assignment, _titled(narrator, variant)
    seen = built_as(narrator.results, assignment, variant)
    if not titled:
        return None
    title = assignment.title_of(titled.key)
    if seen:
        return f"This folder is listed as {title}, but its build shows {assignment.title_of(seen)} instead."
    if _is_absent(narrator, variant, titled):
        return f"Its build does not show {title}, so none of what follows is that technique's effect."
    if is_judged(narrator.results, variant, titled.key, UNSETTLED):
        return f"Its build does not settle whether it uses {title}; what follows goes by the folder's title."
    return None


def _pass_speeds(narrator: Narrator, variant: str, against: str, drifting: Sequence[Change] = ()) -> str:
    speedups = (
        (shape, narrator.results.speedup(variant, shape, against)) for shape in narrator.results.main_shapes
    )
    marks = {change.shape: " (not in its kernels)" for change in drifting}
    return listed(faster_or_slower(s) + at(shape) + marks.get(shape, "") for shape, s in speedups if s)


def _timed_verdict(narrator: Narrator, change: Change) -> SpeedVerdict | None:
    speedup = narrator.results.speedup(change.after.variant, change.shape, change.before.variant)
    return speedup.verdict if speedup else None


def _drifting(narrator: Narrator, changes: Sequence[Change]) -> list[Change]:
    """Return the changes whose timed gain or loss neither the kernels nor the host's calls account for."""
    return [c for c in changes if _timed_verdict(narrator, c) in ("faster", "slower") and c.is_host_drift]


def _steady_shift(change: Change) -> str | None:
    """Name the part that moves most, of those that move steadily and as the changed kernels do in all."""
    saved = sum(old.ms - new.ms for old, new in change.pairs)
    steady = [(a, b) for a, b in change.pairs if (a.ms - b.ms) * saved > 0 and change.moves_steadily(b.name)]
    if not steady:
        return None
    old, new = max(steady, key=lambda pair: abs(pair[0].ms - pair[1].ms))
    word = "faster" if new.ms < old.ms else "slower"
    return (
        f"The whole pass does not show it, but {noun(new.name)}{at(new.shape)} is {word} in every call, by "
        f"{duration(abs(old.ms - new.ms))} a pass ({change.after.clock})."
    )


def printing_behind_gain(results: Results, change: Change) -> list[str]:
    """Return the parts that printed before, if most of the gain comes from replacing their kernels."""
    old, new = change.before, change.after
    if not (change.right and old.printed_lines and new.printed_lines == 0):
        return []
    faults = (Printing.first_in(PartCase(results, old, part)) for part in old.among(change.touched))
    printing = [fault for fault in faults if fault]
    is_most = 0 < old.ms - new.ms < 2 * sum(fault.weight * fault.part.ms for fault in printing)
    return [fault.part.name for fault in printing] if is_most else []


def _less_printing(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    found = [(c, parts) for c in changes if (parts := printing_behind_gain(narrator.results, c))]
    if not found:
        return None
    change, parts = found[-1]
    shapes = " and".join(at(own.shape) for own, _ in found)
    return (
        f"Most of that gain{shapes} is not this optimization's: {named(change.before.variant)} is "
        f"held back by `printf` in {listed(map(noun, parts))}, and {change.after.variant} prints nothing."
    )


def _replaced_library(change: Change) -> str | None:
    replaced = (new for old, new in change.pairs if old.in_library and not new.in_library)
    groups = listed(dict.fromkeys(group_noun(group_of(part.name)) for part in replaced))
    base = named(change.before.variant)
    return f"In {groups} it is measured against cuBLAS, which {base} calls." if groups else None


def verdict_caveats(narrator: Narrator, changes: Sequence[Change]) -> str:
    """Say what else accounts for a variant's verdict, and what the timer was too coarse to show."""
    close = (
        change for change in reversed(changes) if _timed_verdict(narrator, change) == "too close to call"
    )
    drifts = listed(
        duration(abs(c.before.pass_ms - c.after.pass_ms)) + at(c.shape) for c in _drifting(narrator, changes)
    )
    return sentences(
        drifts
        and f"Most of the difference of {drifts} lies outside the kernels, and both passes make the same "
        "CUDA calls. The host's time varies between processes, so it is not credited to this change.",
        next(filter(None, map(_steady_shift, close)), None),
        _less_printing(narrator, changes),
        *map(_replaced_library, changes[-1:]),
    )


def _in_small_grids(change: Change, sms: int) -> float:
    """Return the share of the changed kernels' time that is in grids with fewer blocks than SMs."""
    own = change.after.among(change.touched)
    return sum(p.kernel_ms for p in own if p.blocks and p.blocks < sms) / sum(p.ms for p in own)


def smaller_speedup(narrator: Narrator, small: Change, large: Change) -> str | None:
    """Say why the GPU time gains less at the small shape: the changed kernels' share, or their own gain."""
    gain, larger = (change.before.ms / change.after.ms for change in (small, large))
    if not (large.local_speedup and small.local_speedup and small.local_speedup > 1 and gain < 0.8 * larger):
        return None
    by_share, by_kernels = speedup_gap(small, large)
    rest = f"{percent(1 - small.share)} of {named(small.before.variant)}"
    causes = [
        (by_share, f"the unchanged kernels are {rest} there"),
        (by_kernels, f"the changed kernels gain only {times(small.local_speedup)}"),
    ]
    if not (told := [cause for factor, cause in sorted(causes, reverse=True) if factor > CLEAR_FACTOR]):
        return None
    sms = narrator.results.sm_count or 0
    underfilled = _in_small_grids(small, sms)
    return sentences(
        f"At {pretty_shape(small.shape)} the speedup is smaller because {', and also because '.join(told)}.",
        by_kernels > CLEAR_FACTOR
        and underfilled > 0.5 > _in_small_grids(large, sms)
        and f"Grids with fewer blocks than the {sms} SMs take {percent(underfilled)} of the changed kernels' "
        "time there.",
    )


def _of_own_parts(changes: Sequence[Change]) -> str | None:
    pairs = [(change, change.edited_pairs) for change in changes if change.edited_pairs]
    groups = dict.fromkeys(group_of(new.name) for _, own in pairs for _, new in own)
    ratios = [
        time_ratio(sum(old.ms for old, _ in own), sum(new.ms for _, new in own)) + at(change.shape)
        for change, own in pairs
    ]
    if not ratios:
        return None
    return f"In {listed(map(group_noun, groups))}, {listed(ratios)}, against {changes[0].before.variant}."


def verdict_on(narrator: Narrator, variant: str, changes: Sequence[Change]) -> str:
    against = narrator.results.variant(variant).against
    whose = "" if against == BASELINE else f", against {against}"
    uncompared = f"Not compared with {named(against)}."
    if narrator.results.files_against_basis(variant).set_aside:
        return _of_own_parts(changes) or uncompared
    if speeds := _pass_speeds(narrator, variant, against, _drifting(narrator, changes)):
        return f"{capital(speeds)}{whose}."
    if whole := [change for change in changes if change.right]:
        basis = "" if against == BASELINE else f"{against}'s "
        ratios = (
            f"{duration(c.after.ms)} against {basis}{duration(c.before.ms)}{at(c.shape)}" for c in whole
        )
        return f"GPU time is {listed(ratios)}."
    return "Only the ops that are right are compared." if changes else uncompared


def basis_remark(narrator: Narrator, variant: str) -> str | None:
    """Say why a variant is not set against the baseline, and what that leaves out."""
    against = narrator.results.variant(variant).against
    if against == BASELINE:
        return None
    set_aside = narrator.results.files_against_basis(variant).set_aside
    overlays = narrator.assignment.overlays_of(narrator.results.variant(variant))
    chosen = any(overlay.against for overlay in overlays)
    why = (
        f"It is measured against {against}"
        if chosen
        else f"It builds on {against}, and is measured against that"
    )
    if files := listed(f"`{name.removeprefix('kernels/')}`" for name in set_aside):
        why += (
            f"; the two also differ in {files}, so only the kernels that it changed are "
            "compared, by their GPU time"
        )
    speeds = _pass_speeds(narrator, variant, BASELINE)
    return sentences(
        f"{why}.", speeds and f"With all that it inherits, its pass against the baseline's is {speeds}."
    )


def side_effect(narrator: Narrator, variant: str, changes: Sequence[Change]) -> str | None:
    """Say how a variant changed the forward pass, although that pass does not use its technique."""
    results = narrator.results
    if results.same_pass(variant) or not all(change.whole for change in changes):
        return None
    against = results.variant(variant).against
    own = (change for change in changes if change.touched and not change.is_host_drift)
    speedups = ((c.shape, results.speedup(variant, c.shape, against)) for c in own)
    speeds = listed(
        faster_or_slower(s) + at(shape) for shape, s in speedups if s and s.verdict != "too close to call"
    )
    return f"Its other changes make the forward pass {speeds}, against {named(against)}." if speeds else None
