"""The comparison of two variants of one run in words, for the terminal."""

from collections.abc import Callable, Iterator
from pathlib import Path

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.stacking import adds_cache
from gpt2_prof.compare.variants import PassTimes, VariantPair, counter_moves, matched_parts
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.core.units import MISSING, duration, large_count, number, percent, size, times
from gpt2_prof.core.words import TextTable, at, faster_or_slower, first_few, listed, sentences
from gpt2_prof.ops import PARTS, label, noun
from gpt2_prof.report import unpaired
from gpt2_prof.report.generation_tables import ESTIMATE, ESTIMATED, has_estimates
from gpt2_prof.report.summary import correctness, flagged_name, part_cell, sanitizer_verdict
from gpt2_prof.report.terminal.run_changes import lacking
from gpt2_prof.techniques.effects import time_ratio

Section = tuple[str, TextTable | None]  # a text, and the table that it introduces
COUNTERS: dict[str, tuple[str, Callable[[float], str]]] = {
    "instructions": ("warp instructions", large_count),
    "l2_bytes": ("L2 traffic", size),
    "dram_bytes": ("DRAM traffic", size),
    "sector_excess": ("global sectors over the ideal", times),
    "conflict_excess": ("shared-memory wavefronts over the ideal", times),
    "registers": ("registers a thread", "{:.0f}".format),
    "blocks": ("blocks", "{:,.0f}".format),
    "occupancy": ("occupancy", percent),
    "l1_busy": ("L1 and shared memory busy", percent),
    "l2_busy": ("L2 busy", percent),
    "dram_busy": ("DRAM busy", percent),
    "fma_busy": ("FP32 pipe busy", percent),
    "tensor_busy": ("tensor pipe busy", percent),
}


def _titles(pair: VariantPair) -> list[str]:
    return [flagged_name(pair.results, name) for name in pair.names]


def _verdicts(pair: VariantPair) -> TextTable:
    rows = [
        [name, correctness(pair.results, name), sanitizer_verdict(pair.results, name)] for name in pair.names
    ]
    return ["variant", "correctness", "sanitizers"], rows


def _pass_row(pair: VariantPair, timed: PassTimes) -> list[str]:
    sides = zip(timed.timings, timed.estimated, strict=True)
    cells = [ESTIMATE * estimated + number(timing.ms) if timing else MISSING for timing, estimated in sides]
    shape = f"{timed.shape}{' (generation)' * bool(timed.shape and timed.shape.new)}"
    if timed.speedup is None:
        return [shape, *cells, MISSING, MISSING]
    verdict = ESTIMATE * any(timed.estimated) + faster_or_slower(timed.speedup)
    return [shape, *cells, verdict, percent(timed.speedup.noise)]


def _outside_the_pass(pair: VariantPair) -> Iterator[str]:
    for name in pair.names:
        if pair.results.same_pass(name):
            yield f"The model does not call what {name} adds, so its pass is the baseline's."
        elif adds_cache(pair.results, name):
            yield f"The KV cache of {name} is off in a forward pass."


def _passes(pair: VariantPair) -> Section:
    verb = "is" if len(pair.faulty) == 1 else "are"
    withheld = bool(pair.faulty) and f"No speedup is given, because {listed(pair.faulty)} {verb} faulty."
    if not pair.passes:
        return sentences(
            withheld, "Neither has a timed pass, so no difference can be judged against noise."
        ), None
    header = ["shape", *(f"{title} ms" for title in _titles(pair)), f"{pair.second} is", "noise"]
    table = header, [_pass_row(pair, timed) for timed in pair.passes]
    about = "The whole pass, without a profiler."
    return sentences(about, withheld, *_outside_the_pass(pair), has_estimates(table) and ESTIMATED), table


def _part_verdict(old: PartProfile, new: PartProfile, change: Change) -> str:
    """Where one of them is fused, the row's own two cells are not the times that are compared."""
    if (old, new) == (change.before.parts.get(old.name), change.after.parts.get(new.name)):
        return time_ratio(old.ms, new.ms)
    return f"{time_ratio(old.ms, new.ms)} ({duration(new.ms)} against {duration(old.ms)} for the same work)"


def _parts(pair: VariantPair, change: Change) -> Section:
    profiles = change.before, change.after
    shared = change.before.parts.keys() & change.after.parts.keys()
    verdicts = {name: "no clear change" for name in shared if name not in change.touched}
    verdicts |= {new.name: _part_verdict(old, new, change) for old, new in matched_parts(change)}
    verdicts["all"] = MISSING if pair.passes else time_ratio(change.before.ms, change.after.ms)
    cells = {
        name: [label(name), *(part_cell(profile.parts.get(name)) for profile in profiles)]
        for name in PARTS
        if any(name in profile.parts for profile in profiles)
    }
    cells["all"] = ["all", *(number(profile.ms) if profile.right else MISSING for profile in profiles)]
    rows = [[*row, MISSING if pair.faulty else verdicts.get(name, MISSING)] for name, row in cells.items()]
    about = sentences(
        f"GPU ms by part{at(change.shape)} ({change.after.clock}).",
        any(profile.busy_ms < 0.95 * profile.ms for profile in profiles)
        and "Some launches run side by side, so a part's time can exceed its share of the pass.",
    )
    return about, (["part", *_titles(pair), f"in {pair.second}"], rows)


def _counters(pair: VariantPair) -> Iterator[Section]:
    for old, new in pair.counted_parts:
        subject, rows = f"one call of {noun(new.name)}{at(new.shape)} (ncu)", []
        for move in counter_moves(old, new):
            title, write = COUNTERS[move.counter]
            rows.append([title, write(move.before), write(move.after)])
        if rows:
            yield f"The counters that moved most, in {subject}.", (["counter", *_titles(pair)], rows)
        else:
            yield f"No counter that both have moves clearly in {subject}.", None
    if any(map(matched_parts, pair.changes)) and not pair.counted_parts:
        yield "No part that differs has ncu's counters in both.", None


def _files(pair: VariantPair) -> Iterator[Section]:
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


def sections(pair: VariantPair, run: Path) -> list[Section]:
    results = pair.results
    when = f"{results.manifest.origin} {results.manifest.created[:10]}"
    gpu = f" on {results.gpu_name}" if results.gpu_name else ""
    untraced = [name for name in pair.names if not any(name == own for own, _ in results.profiles)]
    no_parts = f"This run has no profile of {listed(untraced, 'or')}, so no parts are compared."
    return [
        (f"{pair.second} against {pair.first}, {when}{gpu}.\nThe run is {run}", _verdicts(pair)),
        _passes(pair),
        *(_parts(pair, change) for change in pair.changes),
        *map(unpaired.for_the_terminal, pair.unpaired),
        *[(no_parts, None)] * bool(untraced),
        *_counters(pair),
        *_files(pair),
    ]


def warnings(pair: VariantPair) -> list[str]:
    manifest = pair.results.manifest
    found = ["the run is unfinished"] * manifest.unfinished
    if manifest.settings.ops:
        found.append(f"the run verified only {listed(manifest.settings.ops)}, and not the whole model")
    return found


def rule_out_regression(pair: VariantPair) -> None:
    """Raises unless the second can take the first one's place."""
    problems = [f"{pair.second} fails {listed(pair.failures)}"] * bool(pair.failures)
    for timed in pair.passes:
        if timed.speedup and timed.speedup.verdict == "slower":
            problems.append(
                f"{pair.second} is {faster_or_slower(timed.speedup)} than {pair.first}{at(timed.shape)}"
            )
    if problems:
        raise CheckFailed("; ".join(problems))
    unsure = "so a regression can't be ruled out"
    if pair.faulty:
        raise InputError(f"{pair.first} is faulty, {unsure}; compare with a variant that passes")
    if pair.results.manifest.settings.ops or not any(timed.speedup for timed in pair.passes):
        raise InputError(f"the two have no timed pass in common, {unsure}; measure both with `gpt2prof run`")
    if gaps := list(map(lacking, pair.gaps)):
        raise InputError(f"the run lacks {first_few(gaps)}, {unsure}; resume or repeat it in full")
