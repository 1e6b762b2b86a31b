"""The comparison of two variants of one run in words, for the terminal."""

from collections.abc import Iterator
from pathlib import Path

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.comparison import Comparison
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.compare.pairs import Pair
from gpt2_prof.compare.parts import counted_parts, matched_parts, moved_metrics
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import MISSING, duration, percent
from gpt2_prof.core.words import at, listed, pretty_shape, sentences
from gpt2_prof.ops import noun
from gpt2_prof.report.generation_tables import ESTIMATED
from gpt2_prof.report.speedups import reasons, remarks, verdict
from gpt2_prof.report.summary import correctness, flagged_name, part_rows, sanitizer_verdict
from gpt2_prof.report.terminal.pairs import (
    UNSURE,
    Section,
    lacking,
    problem_lists,
    regressions_of,
    timed_cell,
)
from gpt2_prof.report.unpaired import for_the_terminal
from gpt2_prof.techniques.effects import time_ratio


def _titles(pair: Pair) -> list[str]:
    return [flagged_name(pair.new, name) for name in pair.names]


def _pass_row(comparison: Comparison) -> list[str]:
    shape, speedup = comparison.shape, comparison.speedup
    title = f"{shape} (generation)" if shape and shape.new else str(shape)
    noise = percent(speedup.noise) if speedup else MISSING
    return [title, *map(timed_cell, comparison.sides), verdict(comparison) or MISSING, noise]


def _passes(pair: Pair) -> Section:
    timed = [both for both in pair.comparisons if any(side.timing for side in both.sides)]
    shown = timed or [both for both in pair.passes if both.profiles]
    withheld = (
        f"No speedup is given at {listed(pretty_shape(both.shape) for both in alike)}, because {reason}."
        for reason, alike in grouped((both for both in shown if both.obstacles), reasons).items()
    )
    notes = sentences(*withheld, *(remarks(shown[0]) if shown else ()))
    if not timed:
        return sentences(
            "Neither has a timed pass, so no difference can be judged against noise.", notes
        ), None
    estimates = any(side.estimated for both in timed for side in both.sides)
    header = ["shape", *(f"{title} ms" for title in _titles(pair)), f"{pair.second} is", "noise"]
    about = sentences("The whole pass, without a profiler.", notes, estimates and ESTIMATED)
    return about, (header, list(map(_pass_row, timed)))


def _part_verdict(old: PartProfile, new: PartProfile, change: Change) -> str:
    """Return the ratio, with both times if a part is fused, since the row's cells are then others."""
    if (old, new) == (change.before.parts.get(old.name), change.after.parts.get(new.name)):
        return time_ratio(old.ms, new.ms)
    return f"{time_ratio(old.ms, new.ms)} ({duration(new.ms)} against {duration(old.ms)} for the same work)"


def _parts(pair: Pair, change: Change) -> Section:
    profiles = change.before, change.after
    unchanged = (new for new in change.untouched if not (new.wrong or change.before.parts[new.name].wrong))
    verdicts: dict[str | None, str | None] = {part.name: "no clear change" for part in unchanged}
    verdicts |= {new.name: _part_verdict(old, new, change) for old, new in matched_parts(change)}
    whole = pair.new.compare(pair.second, change.shape, pair.first)
    verdicts[None] = None if whole.by_timer else verdict(whole)
    rows = [[*row, verdicts.get(name) or MISSING] for name, row in part_rows(profiles).items()]
    about = sentences(
        f"GPU ms by part{at(change.shape)} ({change.after.clock}).",
        any(profile.overlaps for profile in profiles)
        and "Some launches run side by side, so a part's time can exceed its share of the pass.",
    )
    return about, (["part", *_titles(pair), f"in {pair.second}"], rows)


def _counters(pair: Pair) -> Iterator[Section]:
    counted = counted_parts(pair.changes)
    for part, before, after in counted:
        subject = f"one call of {noun(part.name)}{at(part.shape)} (ncu)"
        if rows := [[m.label, m.cell(before), m.cell(after)] for m in moved_metrics(before, after)]:
            yield f"The counters that moved most, in {subject}.", (["counter", *_titles(pair)], rows)
        else:
            yield f"No counter that both have moves clearly in {subject}.", None
    if any(map(matched_parts, pair.changes)) and not counted:
        yield "No part that differs has ncu's counters in both.", None


def _files(pair: Pair) -> Iterator[Section]:
    a, b = pair.records
    if not (a.files and b.files):
        return
    kinds = {
        "Files that differ": [name for name in pair.differing_files if name in a.files and name in b.files],
        f"Only in {a.name}": [name for name in pair.differing_files if name not in b.files],
        f"Only in {b.name}": [name for name in pair.differing_files if name not in a.files],
        "Macros that differ": [m for m in a.macros | b.macros if a.macros.get(m) != b.macros.get(m)],
    }
    told = [f"{kind}: {', '.join(names)}." for kind, names in kinds.items() if names]
    yield "\n".join(told) or "They have the same files.", None


def sections(pair: Pair, run: Path) -> list[Section]:
    results = pair.new
    when = f"{results.manifest.origin} {results.manifest.created[:10]}"
    gpu = f" on {results.gpu_name}" if results.gpu_name else ""
    untraced = [name for name in pair.names if not results.profiles_of(name)]
    verdicts = [[name, correctness(results, name), sanitizer_verdict(results, name)] for name in pair.names]
    no_parts = f"This run has no profile of {listed(untraced, 'or')}, so no parts are compared."
    return [
        (
            f"{pair.second} against {pair.first}, {when}{gpu}.\nThe run is {run}",
            (["variant", "correctness", "sanitizers"], verdicts),
        ),
        _passes(pair),
        *(_parts(pair, change) for change in pair.changes),
        *map(for_the_terminal, pair.unpaired),
        *([(no_parts, None)] if untraced else []),
        *_counters(pair),
        *problem_lists(pair),
        *_files(pair),
    ]


def warnings(pair: Pair) -> Iterator[str]:
    if pair.new.manifest.unfinished:
        yield "the run is unfinished"
    if ops := pair.new.manifest.settings.ops:
        yield f"the run verified only {listed(ops)}, and not the whole model"


def rule_out_regression(pair: Pair) -> None:
    """Raise unless the second can take the first one's place."""
    if found := regressions_of(pair):
        raise CheckFailed("; ".join(found))
    if pair.first not in pair.old.sound:
        raise InputError(f"{pair.first} is faulty, {UNSURE}; compare with a variant that passes")
    if pair.new.manifest.settings.ops or not any(both.timings for both in pair.comparisons):
        raise InputError(f"the two have no timed pass in common, {UNSURE}; measure both with `gpt2prof run`")
    if missing := lacking(pair.gaps):
        raise InputError(f"the run lacks {missing}, {UNSURE}; resume or repeat it in full")
