"""Each variant's times as a column, of which the page shows any two, and the verdict on each pair."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from gpt2_prof.analysis.comparison import Comparison
from gpt2_prof.analysis.generation import GenerationResults, Rate
from gpt2_prof.analysis.profile import SPLIT_ATTENTION, PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import final_variant
from gpt2_prof.core import Shape
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import (
    at,
    capital,
    counted,
    faster_or_slower,
    listed,
    opening,
    pretty_shape,
    sentences,
)
from gpt2_prof.ops import PARTS, label, short_label
from gpt2_prof.report import speedups
from gpt2_prof.report.generation_tables import ESTIMATE, ESTIMATED, METHODS, NOT_THE_COURSES, rate_cell
from gpt2_prof.report.interactive.cases import (
    COUNTERS,
    generation_title,
    limiter_text,
    measured_on,
    telling_counters,
)
from gpt2_prof.report.summary import correctness, sanitizer_verdict
from gpt2_prof.workloads.generate import COMPETITION, DECODE, PREFILL, SEQUENCE, has_competition


class Entry(NamedTuple):
    text: str | None = None  # None if the variant has nothing for this row
    ms: float | None = None  # for a bar, if it can be set against the rest of its row
    kernel: str = ""
    remark: str = ""
    counters: Sequence[str] = ()  # in the order of COUNTERS
    is_stand_in: bool = False  # for a part that it lacks; shown only beside a variant that has that part


Rows = Mapping[str, Sequence[Entry]]  # by title, with an entry for each variant


@dataclass(frozen=True)
class Sheet:
    """All the variants at one shape."""

    title: str
    caption: str
    verdicts: Mapping[tuple[int, int], str]  # by the variants' columns, the earlier first
    rows: Rows


@dataclass(frozen=True)
class SideBySide:
    variants: Sequence[str]
    first_pair: tuple[int, int]
    sheets: Sequence[Sheet]  # of the forward pass
    generation: Sequence[Sheet]


def _verdict(comparison: Comparison) -> str:
    generates = comparison.shape and comparison.shape.new
    if generates and (idle := [side for side in comparison.sides if not side.record.generation]):
        return f"This run generates no text with {listed(speedups.names_of(comparison, idle), 'or')}."
    if not (found := speedups.verdict(comparison)):
        return speedups.why_no_speedup(comparison)
    old, new = speedups.names_of(comparison)
    if not comparison.speedup:
        text = f"{new} against {old}: {found}. This run has no timings, and that time's noise is unknown."
    elif comparison.speedup.verdict == "too close to call":
        text = f"{new} and {old} are too close to call."
    else:
        estimate = ", by an estimate" if any(side.estimated for side in comparison.sides) else ""
        text = f"{new} is {faster_or_slower(comparison.speedup)} than {old}{estimate}."
    return sentences(opening(text), *(() if generates else speedups.remarks(comparison)))


def _op_entry(results: Results, part: PartProfile, with_bar: bool) -> Entry:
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


def _stand_in(profile: Profile | None, like: PartProfile, with_bar: bool) -> Entry:
    """Return what a pass spends on the work of a part that it lacks, or where it does that work."""
    if not profile:
        return Entry()
    if same := profile.counterpart(like):
        pieces = listed(short_label(piece.name) for piece, _ in same.pieces)
        text, ms = ("wrong", None) if same.wrong else (duration(same.ms), same.ms if with_bar else None)
        return Entry(text, ms, remark=f"unfused: {pieces}", is_stand_in=True)
    fused = [
        label(part.name)
        for part in profile.parts.values()
        if part.name not in SPLIT_ATTENTION and like.steps and like.steps.keys() <= part.steps.keys()
    ]
    return Entry(remark=f"within {listed(fused)}" if fused else "")


def _total(profile: Profile | None, with_bar: bool) -> Entry:
    if not (profile and profile.right):
        return Entry()
    remark = f"by {profile.clock}" + ("" if profile.whole_pass else ", not of a whole pass")
    return Entry(duration(profile.ms), profile.ms if with_bar else None, remark=remark)


def _part_rows(
    results: Results, profiles: Sequence[Profile | None], with_bar: bool
) -> dict[str, list[Entry]]:
    """Return a row for each part. Beside a fused one, the other variants show the parts that it replaces."""
    rows = {}
    for name in PARTS:
        if like := next((p.parts[name] for p in profiles if p and name in p.parts), None):
            rows[label(name)] = [
                _op_entry(results, profile.parts[name], with_bar)
                if profile and name in profile.parts
                else _stand_in(profile, like, with_bar)
                for profile in profiles
            ]
    return rows


def _verdicts(results: Results, variants: Sequence[str], shape: Shape | None) -> dict[tuple[int, int], str]:
    pairs = combinations(enumerate(variants), 2)
    return {(i, j): _verdict(results.compare(new, shape, over=old)) for (i, old), (j, new) in pairs}


def _sheet(
    title: str, results: Results, variants: Sequence[str], shape: Shape | None, unit: str, first_rows: Rows
) -> Sheet:
    """`results` are those of one phase, and `unit` is what was timed in it."""
    timings = [results.timings.get((name, shape)) for name in variants]
    profiles = [results.profiles.get((name, shape)) for name in variants]
    found = list(filter(None, profiles))
    alike = all(results.comparable(found[0], profile) for profile in found)
    marks = [ESTIMATE if (name, shape) in results.estimated else "" for name in variants]
    rows = {
        **first_rows,
        f"Timed {unit}": [
            Entry(mark + duration(timing.ms), timing.ms) if timing else Entry()
            for mark, timing in zip(marks, timings, strict=True)
        ],
        "GPU time": [_total(profile, alike) for profile in profiles],
        **_part_rows(results, profiles, alike),
    }
    caption = sentences(
        f"On {measured_on(results)}.",
        any(timings) and f"The {unit} is timed without a profiler.",
        any(marks) and ESTIMATED,
        bool(found) and "Each op's GPU time is that of all its launches.",
        any(part.counters for p in found for part in p.parts.values()) and "Counters are of one call.",
        not alike and "The profiles differ in clock, launches or GPU, so not all times can be compared.",
    )
    filled = {title: entries for title, entries in rows.items() if any(entry.text for entry in entries)}
    return Sheet(title, caption, _verdicts(results, variants, shape), filled)


def _rates(rates: Iterable[Rate | None]) -> list[Entry]:
    return [Entry(rate_cell(rate)) if rate else Entry() for rate in rates]


def _generation_sheets(results: Results, variants: Sequence[str]) -> Iterator[Sheet]:
    generation = GenerationResults(results)
    methods = (generation.methods.get(name) for name in variants)
    method_row = {"Method": [Entry(METHODS[method] if method else None) for method in methods]}
    for shape in generation.sequences:
        title = f"Generating {counted(shape.new, 'token')} after a prompt of {shape.B}×{shape.T}"
        rows = method_row | {"Tokens per second": _rates(generation.rate(name, shape) for name in variants)}
        yield _sheet(title, results.generation[SEQUENCE], variants, shape, "sequence", rows)
    for phase, unit in ((PREFILL, "prefill"), (DECODE, "step")):
        for shape in generation.planned(phase):
            title = capital(generation_title(phase, shape))
            yield _sheet(title, results.generation[phase], variants, shape, unit, method_row)
    if has_competition(generation.asked):
        rows = {"Geometric mean": _rates(map(generation.score, variants))}
        rows |= {pretty_shape(s): _rates(generation.rate(name, s) for name in variants) for s in COMPETITION}
        caption = sentences(NOT_THE_COURSES, generation.any_estimated(COMPETITION) and ESTIMATED)
        yield Sheet("The competition’s cases, in tokens per second", caption, {}, method_row | rows)


def side_by_side(results: Results) -> SideBySide | None:
    """Return the view, which opens with the first variant beside the fastest."""
    if len(variants := results.measured) < 2:
        return None
    best = final_variant(results)
    second = variants.index(best) if best in variants[1:] else 1
    checks = {
        "Correctness": [Entry(correctness(results, name)) for name in variants],
        "Sanitizers": [Entry(sanitizer_verdict(results, name)) for name in variants],
    }
    sheets = [
        _sheet(f"Forward pass{at(shape)}", results, variants, shape, "pass", checks)
        for shape in reversed(results.shapes)
    ]
    generation = list(_generation_sheets(results, variants)) if results.generation else []
    return SideBySide(variants, (0, second), sheets, generation)
