"""Each variant's forward pass as a column, of which the page shows any two, and the verdict on each pair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from gpt2_prof.analysis.comparison import Comparison
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import final_variant
from gpt2_prof.core import Shape
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import at, counted, opening, sentences
from gpt2_prof.ops import PARTS, label
from gpt2_prof.report import speedups
from gpt2_prof.report.interactive.cases import COUNTERS, limiter_text, measured_on, telling_counters
from gpt2_prof.report.summary import correctness, sanitizer_verdict


class Entry(NamedTuple):
    text: str | None = None  # None if the variant has nothing for this row
    ms: float | None = None  # for a bar, if it can be set against the rest of its row
    kernel: str = ""
    remark: str = ""
    counters: Sequence[str] = ()  # in the order of COUNTERS


@dataclass(frozen=True)
class Sheet:
    """All the variants at one shape."""

    title: str
    caption: str
    verdicts: Mapping[tuple[int, int], str]  # by the variants' columns, the earlier first
    rows: Mapping[str, Sequence[Entry]]  # by title, with an entry for each variant


@dataclass(frozen=True)
class SideBySide:
    variants: Sequence[str]
    first_pair: tuple[int, int]
    sheets: Sequence[Sheet]


def _verdict(comparison: Comparison) -> str:
    if not (found := speedups.verdict(comparison)):
        return speedups.why_no_speedup(comparison)
    old, new = speedups.names_of(comparison)
    text = f"{new} is {found} than {old}."
    if not comparison.speedup:
        text = f"{new} against {old}: {found}. This run has no timings, and that time's noise is unknown."
    elif comparison.speedup.verdict == "too close to call":
        text = f"{new} and {old} are too close to call."
    return sentences(opening(text), *speedups.remarks(comparison))


def _op_entry(results: Results, profile: Profile | None, name: str, with_bar: bool) -> Entry:
    if not (profile and (part := profile.parts.get(name))):
        return Entry()
    if part.wrong:
        return Entry("wrong", kernel=part.main.kernel)
    limiter = limiter_text(part, results)
    remarks = [
        counted(part.launches, "launch", "launches"),
        f"{times(part.ms / part.floor_ms)} its floor" if part.floor_ms else "",
        limiter and f"limiter: {limiter}",
    ]
    counters = telling_counters(part, results)
    return Entry(
        duration(part.ms),
        part.ms if with_bar else None,
        part.main.kernel,
        " · ".join(filter(None, remarks)),
        [metric.cell(counters) for metric in COUNTERS] if counters else (),
    )


def _total(profile: Profile | None, with_bar: bool) -> Entry:
    if not (profile and profile.right):
        return Entry()
    remark = f"by {profile.clock}" + ("" if profile.whole_pass else ", not of a whole pass")
    return Entry(duration(profile.ms), profile.ms if with_bar else None, remark=remark)


def _sheet(results: Results, variants: Sequence[str], shape: Shape | None) -> Sheet:
    timings = [results.timings.get((name, shape)) for name in variants]
    profiles = [results.profiles.get((name, shape)) for name in variants]
    found = list(filter(None, profiles))
    alike = all(results.comparable(found[0], profile) for profile in found)
    rows = {
        "Correctness": [Entry(correctness(results, name)) for name in variants],
        "Sanitizers": [Entry(sanitizer_verdict(results, name)) for name in variants],
        "Timed pass": [Entry(duration(t.ms), t.ms) if t else Entry() for t in timings],
        "GPU time": [_total(profile, alike) for profile in profiles],
        **{label(name): [_op_entry(results, profile, name, alike) for profile in profiles] for name in PARTS},
    }
    caption = sentences(
        f"On {measured_on(results)}.",
        any(timings) and "The pass is timed without a profiler.",
        bool(found) and "Each op's GPU time is that of all its launches.",
        any(part.counters for p in found for part in p.parts.values()) and "Counters are of one call.",
        not alike and "The profiles differ in clock, launches or GPU, so not all times can be compared.",
    )
    pairs = combinations(enumerate(variants), 2)
    verdicts = {(i, j): _verdict(results.compare(new, shape, over=old)) for (i, old), (j, new) in pairs}
    filled = {title: entries for title, entries in rows.items() if any(entry.text for entry in entries)}
    return Sheet(f"Forward pass{at(shape)}", caption, verdicts, filled)


def side_by_side(results: Results) -> SideBySide | None:
    """Return the view, which opens with the first variant beside the fastest."""
    if len(variants := results.measured) < 2:
        return None
    best = final_variant(results)
    second = variants.index(best) if best in variants[1:] else 1
    sheets = [_sheet(results, variants, shape) for shape in reversed(results.shapes)]
    return SideBySide(variants, (0, second), sheets)
