"""Each variant's forward pass as a column, of which the page shows any two, and the verdict on each pair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from gpt2_prof.analysis.changes import files_against_basis
from gpt2_prof.analysis.claims import speed_change
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import adds_cache, final_variant, leaves_pass_alone
from gpt2_prof.core import BASELINE, Shape
from gpt2_prof.core.units import MISSING, duration, times
from gpt2_prof.core.words import capital, counted, faster_or_slower, listed, named, opening, sentences
from gpt2_prof.ops import PARTS, label
from gpt2_prof.report.interactive.cases import forward_title, measured_on, telling_counters
from gpt2_prof.report.interactive.columns import COUNTERS, limiter_text
from gpt2_prof.report.summary import correctness, sanitizer_verdict


class Entry(NamedTuple):
    text: str
    ms: float | None = None  # for a bar, if it can be set against the rest of its row
    kernel: str = ""
    remark: str = ""
    counters: Sequence[str] = ()  # in the order of COUNTERS


class ComparedRow(NamedTuple):
    title: str
    entries: Sequence[Entry]  # one for each variant


@dataclass(frozen=True)
class Sheet:
    """At one shape."""

    title: str
    caption: str
    verdicts: Mapping[tuple[int, int], str]  # by the variants' columns, the earlier first
    rows: Sequence[ComparedRow]


@dataclass(frozen=True)
class SideBySide:
    variants: Sequence[str]
    first_pair: tuple[int, int]
    sheets: Sequence[Sheet]


def _why_no_speedup(results: Results, old: str, new: str) -> str | None:
    if unused := [name for name in (old, new) if leaves_pass_alone(results, name)]:
        return f"A forward pass does not use the optimization of {listed(unused)}"
    for own, other in ((old, new), (new, old)):
        variant = results.variant(own)  # a stack's files are all its own, though other variants have them too
        if len(variant.overlays) == 1 and variant.against == other and files_against_basis(results, own)[1]:
            return f"The two differ in more files than {own} changed"
    return None


def _verdict(results: Results, old: str, new: str, shape: Shape | None) -> str:
    if not results.timings:
        return "This run has no timings, so there is only the profiler's GPU time, whose noise is unknown."
    if not (claim := speed_change(results, new, shape, old)):
        untimed = listed(named(name) for name in (old, new) if (name, shape) not in results.timings)
        return f"No speedup is given here. Not timed, or not right at this shape: {untimed}."
    if reason := _why_no_speedup(results, old, new):
        return f"{reason}, so no speedup is given here."
    cache = ", with the cache off" * (adds_cache(results, old) or adds_cache(results, new))
    verdict = f"{named(new)} is {faster_or_slower(claim.speedup)} than {named(old)}{cache}."
    if claim.speedup.verdict == "too close to call":
        verdict = f"{named(new)} and {named(old)} are too close to call{cache}."
    faulty = [named(name) for name in (old, new) if name in results.flagged]
    inherited = (
        f"The time of {name} includes what it takes over from {variant.against}."
        for name in (old, new)
        if len((variant := results.variant(name)).overlays) == 1
        and variant.against not in (BASELINE, old, new)
    )
    return sentences(
        opening(verdict), *inherited, bool(faulty) and f"Faulty, so not ranked: {listed(faulty)}."
    )


def _op_entry(results: Results, profile: Profile | None, name: str, with_bar: bool) -> Entry:
    if not (profile and (part := profile.parts.get(name))):
        return Entry(MISSING)
    if part.wrong:
        return Entry("wrong", kernel=part.main.kernel)
    limiter = limiter_text(part, results)
    remarks = [
        counted(part.launches, "launch", "launches"),
        f"{times(part.ms / part.floor_ms)} its floor" if part.floor_ms else "",
        f"limiter: {limiter}" * (limiter != MISSING),
    ]
    counters = telling_counters(part, results)
    return Entry(
        duration(part.ms),
        part.ms if with_bar else None,
        part.main.kernel,
        " · ".join(filter(None, remarks)),
        [column.of(counters).text for column in COUNTERS] if counters else (),
    )


def _total(profile: Profile | None, with_bar: bool) -> Entry:
    if not (profile and profile.right):
        return Entry(MISSING)
    remark = f"by {profile.clock}" + ", not of a whole pass" * (not profile.whole_pass)
    return Entry(duration(profile.ms), profile.ms if with_bar else None, remark=remark)


def _sheet(results: Results, variants: Sequence[str], shape: Shape | None) -> Sheet:
    timings = [results.timings.get((name, shape)) for name in variants]
    profiles = [results.profiles.get((name, shape)) for name in variants]
    found = list(filter(None, profiles))
    alike = all(results.comparable(found[0], profile) for profile in found)
    rows = [
        ComparedRow("Correctness", [Entry(correctness(results, name)) for name in variants]),
        ComparedRow("Sanitizers", [Entry(sanitizer_verdict(results, name)) for name in variants]),
        ComparedRow(
            "Timed pass", [Entry(duration(one.ms), one.ms) if one else Entry(MISSING) for one in timings]
        ),
        ComparedRow("GPU time", [_total(profile, alike) for profile in profiles]),
        *(
            ComparedRow(label(name), [_op_entry(results, one, name, alike) for one in profiles])
            for name in PARTS
        ),
    ]
    caption = sentences(
        f"On {measured_on(results)}.",
        any(timings) and "The pass is timed without a profiler.",
        bool(found) and "Each op's GPU time is that of all its launches.",
        any(part.counters for one in found for part in one.parts.values()) and "Counters are of one call.",
        not alike and "The profiles differ in clock, launches or GPU, so not all times can be compared.",
    )
    pairs = combinations(enumerate(variants), 2)
    verdicts = {(i, j): _verdict(results, old, new, shape) for (i, old), (j, new) in pairs}
    filled = [row for row in rows if any(entry.text != MISSING for entry in row.entries)]
    return Sheet(capital(forward_title(shape)), caption, verdicts, filled)


def side_by_side(results: Results) -> SideBySide | None:
    """It opens with the first variant beside the fastest."""
    if len(variants := results.measured) < 2:
        return None
    best = final_variant(results)
    second = variants.index(best) if best in variants[1:] else 1
    sheets = [_sheet(results, variants, shape) for shape in reversed(results.shapes)]
    return SideBySide(variants, (0, second), sheets)
