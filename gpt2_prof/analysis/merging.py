"""Several runs as one: which run each variant is taken from, and how far their times agree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, Shape, Speedup
from gpt2_prof.core.variant import course_order
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, VariantRecord
from gpt2_prof.workloads.generate import GENERATE, SEQUENCE

MOST_DRIFT = 0.10


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    folder: RunFolder
    stored: Manifest  # as its file has it
    results: Results

    def record(self, variant: str) -> VariantRecord | None:
        """With the verdicts that its records show."""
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
        """An import has no sources to go by."""
        known = self.source.is_measured or self.source is other.source
        return known and self.record.source_hash == other.record.source_hash

    @property
    def is_stub(self) -> bool:
        """A folder that nobody has written yet, so that it runs the baseline's code."""
        if not (self.source.is_measured and self.record.variant.overlays):
            return False
        rules = self.source.results.rules[self.record.name]
        return not self.record.changed or any((r.rule, r.level) == ("changes", "failure") for r in rules)

    @property
    def is_timed(self) -> bool:
        """An import has only its profiler's times."""
        results = self.source.results
        keys = results.timings if self.source.is_measured else results.profiles
        return any(name == self.record.name for name, _ in keys)

    @property
    def is_finished(self) -> bool:
        """Its steps have all ended, with a time or with a fault."""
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
    """The newest sources that were written and measured. A fault that any run found in them stays in view."""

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
    phases = [(a.results, b.results)]
    if a.results.generation and b.results.generation:
        phases.append((a.results.generation[SEQUENCE], b.results.generation[SEQUENCE]))
    for old, new in phases:
        for shape in old.shapes:
            key = variant, shape
            x, y, p, q = (
                old.timings.get(key),
                new.timings.get(key),
                old.profiles.get(key),
                new.profiles.get(key),
            )
            if key in old.estimated or key in new.estimated:
                continue
            if x and y:
                yield Repeat(
                    variant, shape, (a, b), (x.ms, y.ms), Speedup.of(x, y).verdict != "too close to call"
                )
            elif p and q and not a.is_measured and p.comparable(q):
                yield Repeat(variant, shape, (a, b), (p.ms, q.ms), True)


def _shared(lists: Iterable[Sequence[Shape | None]]) -> list[Shape]:
    first, *others = [one for one in lists if one] or [[]]
    return [shape for shape in first if shape and all(shape in other for other in others)]


@dataclass(frozen=True)
class Selection:
    sources: Sequence[Source]  # the oldest first
    taken: Mapping[str, Source]  # the user's own choices

    def copies(self, variant: str) -> list[Copy]:
        return [Copy(source, record) for source in self.sources if (record := source.record(variant))]

    @cached_property
    def names(self) -> list[str]:
        """Of all the runs' variants: the baseline, each overlay in the course's order, then the stacks."""
        overlays = {
            one.name: one.variant.overlays for source in self.sources for one in source.stored.variants
        }
        return sorted(overlays, key=lambda name: (len(overlays[name]), course_order(name)))

    @cached_property
    def chosen(self) -> dict[str, Copy]:
        """A stack is left out unless it was built from the chosen sources of its overlays."""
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
        """One that also timed PyTorch's generation, and with its best settings, if there is one."""
        having = (one for one in (self.anchor, *reversed(self.used)) if one.results.peers)
        best = max(having, key=lambda one: (bool(one.sequences), one.results.peers_tuned), default=None)
        return best or next((one for one in self.used if one.stored.peers), None)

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
            records = source.stored.variants
            return {
                name: digest
                for one in records
                for name, digest in one.files.items()
                if name not in one.changed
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
        found: list[Repeat] = []
        for name in self.names:
            for a, b in combinations((copy for copy in self.copies(name) if copy.source in self.used), 2):
                if a.is_same_as(b) or name == BASELINE:
                    found += _repeats(a.source, b.source, name)
        return [one for one in found if one.shape is None or one.shape in (*self.shapes, *self.sequences)]

    @cached_property
    def yardsticks(self) -> list[Repeat]:
        """The baseline's repeats, which show the drift. Where two runs have none, their others."""
        with_baseline = {one.sources for one in self.repeats if one.variant == BASELINE}
        return [one for one in self.repeats if one.variant == BASELINE or one.sources not in with_baseline]

    @property
    def worst(self) -> Repeat | None:
        return max(self.yardsticks, key=lambda one: one.drift, default=None)

    @property
    def unchecked(self) -> list[Source]:
        """The runs whose times nothing ties to the anchor's."""
        tied = {source for one in self.yardsticks if self.anchor in one.sources for source in one.sources}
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

        def only_same(results: Results) -> Results:
            return replace(
                results,
                timings={key: timing for key, timing in results.timings.items() if key[0] in same},
                profiles={key: profile for key, profile in results.profiles.items() if key[0] in same},
                generation={phase: only_same(own) for phase, own in results.generation.items()},
            )

        return only_same(source.results)


@dataclass(frozen=True)
class MergedFolder(RunFolder):
    """It holds each variant's own records. What those were measured against stays in the selection."""

    selection: Selection = field(compare=False)


def with_own_runs(merged: Results, selection: Selection) -> Results:
    shown = selection.shown
    own_runs = {name: shown[copy.source] for name, copy in selection.chosen.items()}
    generation = {
        phase: replace(
            results,
            own_runs={name: run.generation[phase] for name, run in own_runs.items() if run.generation},
        )
        for phase, results in merged.generation.items()
    }
    peers_run = shown[selection.peers_source] if selection.peers_source else None
    return replace(merged, own_runs=own_runs, peers_run=peers_run, generation=generation)
