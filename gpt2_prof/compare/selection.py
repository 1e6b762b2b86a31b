"""Several runs as one: which run each variant is taken from, and how far their times agree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from gpt2_prof.analysis.results import Results
from gpt2_prof.compare.pairs import Pair
from gpt2_prof.core import BASELINE, Shape
from gpt2_prof.core.variant import course_order
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, VariantRecord
from gpt2_prof.workloads.generate import GENERATE

MOST_DRIFT = 0.10


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    folder: RunFolder
    stored: Manifest  # as its file has it
    results: Results

    def record(self, variant: str) -> VariantRecord | None:
        """Return a variant's record, with the verdicts that its files show, if the run has it."""
        return self.results.manifest.record(variant) if variant in self.results.variants else None

    @property
    def shapes(self) -> list[Shape | None]:
        asked = self.stored.settings.shapes
        return [*asked] if asked and self.is_measured else self.results.shapes

    @property
    def is_measured(self) -> bool:
        return self.stored.origin == "measured"

    @property
    def sequences(self) -> list[Shape]:
        return self.stored.settings.workloads.get(GENERATE, [])


class Copy(NamedTuple):
    """A variant as one of the runs has it."""

    source: Source
    record: VariantRecord

    def is_same_as(self, other: "Copy") -> bool:
        """Return whether both have the same sources. Two imports never do, since they hold none."""
        known = self.source.is_measured or self.source is other.source
        return known and self.record.source_hash == other.record.source_hash

    @property
    def is_stub(self) -> bool:
        """Whether nobody has written its folder yet, so that it runs the baseline's code."""
        if not (self.source.is_measured and self.record.variant.overlays):
            return False
        rules = self.source.results.rules[self.record.name]
        return not self.record.changed or any((r.rule, r.level) == ("changes", "failure") for r in rules)

    @property
    def is_timed(self) -> bool:
        """Whether it has a time: by the timer, or in an import by the profiler."""
        keys = self.source.results.timings if self.source.is_measured else self.source.results.profiles
        return any(name == self.record.name for name, _ in keys)

    @property
    def is_finished(self) -> bool:
        """Whether its steps have all ended, with a time or with a fault."""
        ended = not any(step.unfinished for step in self.record.steps.values())
        return ended and (self.is_timed or not self.record.sound)


class Repeat(NamedTuple):
    """One variant's time in two runs."""

    variant: str
    shape: Shape | None
    sources: tuple[Source, Source]
    ms: tuple[float, float]
    beyond_noise: bool

    @property
    def drift(self) -> float:
        return max(self.ms) / min(self.ms) - 1

    @property
    def is_far_off(self) -> bool:
        return self.beyond_noise and self.drift > MOST_DRIFT


def _best(copies: Sequence[Copy]) -> Copy:
    """Return a copy of the newest sources that were measured, preferring one that shows a fault in them."""

    def merit(copy: Copy) -> tuple[bool, bool, bool, bool, int]:
        record = copy.record
        done = sum(step.state == "passed" for step in record.steps.values()) + bool(record.generation)
        has_speedup = record.against in copy.source.results.measured
        return not record.sound, copy.is_timed, has_speedup, bool(record.failed_steps), done

    def progress(copy: Copy) -> tuple[bool, bool, bool]:
        return not copy.is_stub, copy.is_finished, copy.is_finished or copy.is_timed

    newest = max(reversed(copies), key=progress)
    return max((copy for copy in reversed(copies) if copy.is_same_as(newest)), key=merit)


def _is_built_from(stack: Copy, part: Copy) -> bool:
    if own := stack.source.record(part.record.name):
        return part.is_same_as(Copy(stack.source, own))
    overlays, files = stack.record.variant.overlays, stack.record.files
    later = tuple(f"kernels_{name}/" for name in overlays[overlays.index(part.record.name) + 1 :])
    origins = {name: stack.record.origins.get(name, "") for name in files}
    owed = [name for name in part.record.changed if name in files and not origins[name].startswith(later)]
    owed += [name for name in files if origins[name].startswith(f"kernels_{part.record.name}/")]
    return all(part.record.files.get(name, files[name]) == files[name] for name in owed)


def _repeats(a: Source, b: Source, variant: str) -> Iterator[Repeat]:
    for both in Pair(a.results, variant, b.results, variant).comparisons:
        measured = both.timings or (None if a.is_measured else both.profiles)
        if measured and not any(side.estimated for side in both.sides):
            beyond_noise = not both.difference or both.difference.verdict != "too close to call"
            yield Repeat(variant, both.shape, (a, b), (measured[0].ms, measured[1].ms), beyond_noise)


def _shared(lists: Iterable[Sequence[Shape | None]]) -> list[Shape]:
    first, *others = list(filter(None, lists)) or [[]]
    return [shape for shape in first if shape and all(shape in other for other in others)]


@dataclass(frozen=True)
class Selection:
    sources: Sequence[Source]  # the oldest first
    taken: Mapping[str, Source]  # the user's own choices

    def copies(self, variant: str) -> list[Copy]:
        return [Copy(source, record) for source in self.sources if (record := source.record(variant))]

    @cached_property
    def names(self) -> list[str]:
        """All the runs' variants: the baseline, each overlay in the course's order, then the stacks."""
        overlays = {v.name: v.variant.overlays for source in self.sources for v in source.stored.variants}
        return sorted(overlays, key=lambda name: (len(overlays[name]), course_order(name)))

    @cached_property
    def chosen(self) -> dict[str, Copy]:
        """The copy that is reported of each variant. A stack must be of its overlays' chosen sources."""
        chosen: dict[str, Copy] = {}
        for name in self.names:
            copies = [copy for copy in self.copies(name) if self.taken.get(name, copy.source) is copy.source]
            overlays = copies[0].record.variant.overlays
            parts = [chosen[part] for part in overlays if part in chosen and len(overlays) > 1]
            if fitting := [copy for copy in copies if all(_is_built_from(copy, part) for part in parts)]:
                chosen[name] = _best(fitting)
        return chosen

    @cached_property
    def used(self) -> list[Source]:
        return [source for source in self.sources if self.variants_from(source)]

    def variants_from(self, source: Source) -> list[str]:
        return [name for name, copy in self.chosen.items() if copy.source is source]

    @property
    def anchor(self) -> Source:
        """The run of the baseline, or else of the first variant."""
        return next(iter(self.chosen.values())).source

    @cached_property
    def peers_source(self) -> Source | None:
        """The run that gives PyTorch's times: if possible one with generation, and with tuned settings."""
        having = (source for source in (self.anchor, *reversed(self.used)) if source.results.peers)
        best = max(having, key=lambda run: (bool(run.sequences), run.results.peers_tuned), default=None)
        return best or next((source for source in self.used if source.stored.peers), None)

    @property
    def shapes(self) -> list[Shape]:
        return _shared(source.shapes for source in self.used)

    @property
    def sequences(self) -> list[Shape]:
        return _shared(source.sequences for source in self.used)

    @property
    def other_baselines(self) -> Iterator[tuple[Source, Source, list[str]]]:
        """Two runs whose baselines differ, and in which files. Each variant shows those that it inherits."""

        def inherited(source: Source) -> dict[str, str]:
            return {
                name: digest
                for record in source.stored.variants
                for name, digest in record.files.items()
                if name not in record.changed
                # An overlay's own copy may differ in its comments.
                if not any(
                    record.origins.get(name, "").startswith(f"kernels_{o}/") for o in record.variant.overlays
                )
            }

        for a, b in combinations(self.used, 2):
            ours, theirs, x, y = inherited(a), inherited(b), a.record(BASELINE), b.record(BASELINE)
            files = sorted(name for name in ours if theirs.get(name, ours[name]) != ours[name])
            if files or (x and y and x.source_hash != y.source_hash):
                yield a, b, files

    @property
    def other_bases(self) -> Iterator[Copy]:
        """The overlays that were measured against other sources of their basis than the chosen ones."""
        for copy in self.chosen.values():
            basis = copy.record.against
            if (
                len(copy.record.variant.overlays) == 1
                and basis != BASELINE
                and (own := copy.source.record(basis))
            ):
                kept = self.chosen.get(basis)
                if not (kept and kept.is_same_as(Copy(copy.source, own))):
                    yield copy

    @cached_property
    def repeats(self) -> list[Repeat]:
        """Each time that two runs took of the same sources. Imports are taken to share their baseline."""
        return [
            repeat
            for name in self.names
            for a, b in combinations((copy for copy in self.copies(name) if copy.source in self.used), 2)
            if a.is_same_as(b) or name == BASELINE
            for repeat in _repeats(a.source, b.source, name)
            if repeat.shape in (None, *self.shapes, *self.sequences)
        ]

    @cached_property
    def controls(self) -> list[Repeat]:
        """The repeats that show the drift between runs: the baseline's, or any if two runs have none."""
        with_baseline = {repeat.sources for repeat in self.repeats if repeat.variant == BASELINE}
        return [r for r in self.repeats if r.variant == BASELINE or r.sources not in with_baseline]

    @property
    def worst(self) -> Repeat | None:
        return max(self.controls, key=lambda repeat: repeat.drift, default=None)

    @property
    def unchecked(self) -> list[Source]:
        """The runs whose times nothing ties to the anchor's."""
        tied = {source for r in self.controls if self.anchor in r.sources for source in r.sources}
        return [source for source in self.used if source is not self.anchor and source not in tied]

    @cached_property
    def shown(self) -> dict[Source, Results]:
        """Each used run's results, less the variants that are reported with other sources."""
        return {source: self._as_shown(source) for source in self.used}

    def _as_shown(self, source: Source) -> Results:
        same = {
            name
            for name, kept in self.chosen.items()
            if (record := source.record(name)) and (name == BASELINE or kept.is_same_as(Copy(source, record)))
        }
        return source.results.measuring_only(same)
