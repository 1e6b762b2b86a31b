"""What opens a variant's section: its verdict, what it is set against, and whether its title holds."""

from collections.abc import Sequence

from gpt2_prof.analysis.changes import Change
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, capital, faster_or_slower, listed, named, sentences
from gpt2_prof.ops import group_noun, group_of
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.techniques.effects import time_ratio
from gpt2_prof.techniques.technique import Technique
from gpt2_prof.techniques.titles import UNSETTLED, UNUSED, built_as, is_judged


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


def _pass_speeds(narrator: Narrator, variant: str, against: str) -> str:
    speedups = (
        (shape, narrator.results.speedup(variant, shape, against)) for shape in narrator.results.main_shapes
    )
    return listed(faster_or_slower(speedup) + at(shape) for shape, speedup in speedups if speedup)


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
    if speeds := _pass_speeds(narrator, variant, against):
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
    speedups = ((c.shape, results.speedup(variant, c.shape, against)) for c in changes if c.touched)
    speeds = listed(
        faster_or_slower(s) + at(shape) for shape, s in speedups if s and s.verdict != "too close to call"
    )
    return f"Its other changes make the forward pass {speeds}, against {named(against)}." if speeds else None
