"""The team's files, each once, with the counters of the ops that ran its lines."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, cycle, pairwise
from typing import NamedTuple

from gpt2_prof.analysis.profile import PartKey, PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.places import Place
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import counted
from gpt2_prof.ops import label
from gpt2_prof.report.interactive.cases import ShownCase, telling_counters
from gpt2_prof.report.interactive.line_counts import LineCount, LineCounts, counts_by_line
from gpt2_prof.source.lexer import comment_spans

MAX_CHARACTERS, MAX_LINES = 1_000_000, 20_000  # of all files together; a vendored library can be far larger


class Piece(NamedTuple):
    text: str
    is_comment: bool


@dataclass
class Reading:
    """The counters of ops that share no line, so that all can be shown at once."""

    where: str  # the variant and the pass
    parts: dict[PartKey, str] = field(default_factory=dict)  # each with its caption
    counts: dict[int, LineCount] = field(default_factory=dict)  # by line
    owners: dict[int, PartKey] = field(default_factory=dict)  # whose counters each of those lines has

    @property
    def title(self) -> str:
        return f"{self.where}: {', '.join(label(part.name) for part in self.parts)}"

    @property
    def captions(self) -> dict[int, str]:
        """The ops' captions, by the line at which each op's counters begin."""
        lines = sorted(self.owners.items())
        return {
            n: self.parts[owner] for i, (n, owner) in enumerate(lines) if not i or lines[i - 1][1] != owner
        }


@dataclass
class SourceFile:
    path: str
    text: str
    variant: str  # the first that has it
    readings: list[Reading] = field(default_factory=list)

    @cached_property
    def lines(self) -> list[list[Piece]]:
        text = self.text.replace("\r", "").removesuffix("\n")
        edges = [0, *chain(*comment_spans(text)), len(text)]  # code and comments alternate between these
        lines: list[list[Piece]] = [[]]
        for (start, end), is_comment in zip(pairwise(edges), cycle([False, True])):
            first, *rest = (Piece(part, is_comment) for part in text[start:end].split("\n"))
            lines[-1].append(first)
            lines += ([part] for part in rest)
        return lines

    def add(self, where: str, part: PartKey, caption: str, counts: Mapping[int, LineCount]) -> None:
        free = (
            other
            for other in self.readings
            if other.where == where and other.counts.keys().isdisjoint(counts)
        )
        if not (reading := next(free, None)):
            self.readings.append(reading := Reading(where))
        reading.parts[part] = caption
        reading.counts |= counts
        reading.owners |= dict.fromkeys(counts, part)


class ShownSources(NamedTuple):
    files: Sequence[SourceFile]
    left_out: Sequence[str]  # for their size


def _counted_parts(case: ShownCase) -> Iterator[tuple[PartProfile, Profile, LineCounts]]:
    """Yield the parts that have counters by line, each variant's costliest first."""
    for profile in case.profiles:
        for part in profile.by_cost:
            if part.counters and part.counters.lines and telling_counters(part, case.results):
                # A line's share is of its own kernel, as in a diagnosis. The main kernel's wins.
                each = [counts_by_line(own.counters) for own in reversed(part.kernels) if own.counters]
                by_place = {place: count for own in each for place, count in own.by_place.items()}
                yield (
                    part,
                    profile,
                    replace(each[-1], by_place=by_place) if each else counts_by_line(part.counters),
                )


def _caption(part: PartProfile, profile: Profile, counts: LineCounts, unit: str) -> str:
    period = f" a {unit}" if profile.whole_pass else ""
    facts = [f"{duration(part.ms)}{period} ({profile.clock})", counted(counts.samples, "sample")]
    if counts.elsewhere >= 0.005:
        facts.append(f"{percent(counts.elsewhere)} of them outside your files")
    return f"{label(part.name)}: {', '.join(facts)}"


def _within_limits(files: Sequence[SourceFile], cited: Collection[str]) -> ShownSources:
    """Choose the files that fit: those that the advice cites, those with counters, then the rest."""
    kept, characters, lines = set(), 0, 0
    for file in sorted(files, key=lambda f: (f.path not in cited, not f.readings, f.path.count("/"))):
        more = characters + len(file.text), lines + file.text.count("\n") + 1
        if more[0] <= MAX_CHARACTERS and more[1] <= MAX_LINES:
            characters, lines = more
            kept.add(id(file))
    return ShownSources([f for f in files if id(f) in kept], [f.path for f in files if id(f) not in kept])


def source_files(results: Results, cases: Sequence[ShownCase], cited: Collection[str]) -> ShownSources:
    files: dict[tuple[str, str], SourceFile] = {}
    staged: dict[tuple[str, str], SourceFile] = {}  # by variant and staged name
    for variant, source in results.sources.items():
        for name, text in sorted(source.texts.items()):
            path = source.own(Place(name, 1)).file
            staged[variant, name] = files.setdefault((path, text), SourceFile(path, text, variant))
    for case in cases:
        for part, profile, counts in _counted_parts(case):
            for name, places in grouped(counts.by_place, lambda place: place.file).items():
                if file := staged.get((part.variant, name)):
                    where = f"{part.variant}, {case.title}"
                    caption = _caption(part, profile, counts, case.unit)
                    file.add(where, case.key(part), caption, {p.line: counts.by_place[p] for p in places})
    return _within_limits(list(files.values()), cited)
