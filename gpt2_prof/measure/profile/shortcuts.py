"""What ncu is spared in a variant: launches that an earlier one has, most of a very slow grid, and layers.

Each shortcut is checked against the trace afterwards. If one did not hold, the variant is profiled in full.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from gpt2_prof.core import InputError
from gpt2_prof.core.metrics import GRID_SIZE
from gpt2_prof.core.records import read_record
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import Launch, NcuExport, read_ncu
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.measure.engine.jobs import ShortGrid
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.measure.profile.first_calls import Foretold, came_true, foretold
from gpt2_prof.runs.manifest import CounterNote
from gpt2_prof.runs.records import SourceCounters

# A launch over SLOW_NS runs only its first blocks: enough for SHORT_NS, and for LEAST_WAVES of full SMs.
SLOW_NS, SHORT_NS, LEAST_WAVES, THREADS_PER_SM = 100e6, 25e6, 20, 2048
# How far two times of one launch may lie apart: a share of the longer, and some nanoseconds more.
SAME_SHARE, SAME_NS = 0.15, 5000


class DidNotHold(InputError):
    """The launches were not those that a shortcut relied on."""


class Profiled(NamedTuple):
    """An export, with what belongs to its launches by their numbers."""

    export: NcuExport
    lines: dict[int, list[LineCounters]]
    notes: dict[int, CounterNote]


def _take_as_long(ns: float, other_ns: float) -> bool:
    return abs(ns - other_ns) <= SAME_SHARE * max(ns, other_ns) + SAME_NS


def _twins(task: Task, expected: Sequence[Foretold]) -> Iterator[tuple[int, tuple[str, int]]]:
    """Yield each launch's number with the earlier variants that have it too, and its number there."""
    for other in takewhile(lambda other: other is not task.variant, task.manifest.variants):
        if other.state("ncu") not in ("pending", "running", "passed"):
            continue
        free = dict(enumerate(foretold(replace(task, variant=other))))
        for number, launch in enumerate(expected):
            alike = (n for n, twin in free.items() if twin == launch and _take_as_long(twin.ns, launch.ns))
            if (found := next(alike, None)) is not None:
                del free[found]
                yield number, (other.name, found)


def _stored(task: Task) -> Profiled:
    variant, path = task.variant, task.run.record(task.variant.name, "lines")
    if variant.state("ncu") != "passed" or not task.run.ncu_export(variant.name).exists():
        raise DidNotHold(f"{variant.name} has no counters")
    lines = read_record(path, SourceCounters).launches if path.exists() else []
    export = read_ncu(task.run.ncu_export(variant.name))
    if not came_true(foretold(task), export.launches, task):
        raise DidNotHold(f"ncu's launches of {variant.name} are not its trace's")
    notes = {note.launch_id: note for note in variant.counter_notes}
    return Profiled(export, {launch.launch_id: launch.lines for launch in lines}, notes)


@dataclass(frozen=True)
class Shortcuts:
    task: Task
    expected: list[Foretold]
    borrowed: dict[int, tuple[str, int]]  # by a launch's number: the other variant, and the number there

    @classmethod
    def of(cls, task: Task) -> "Shortcuts | None":
        if not (expected := foretold(task)):
            return None
        twins = dict(reversed(list(_twins(task, expected))))  # the first variant's counts
        # ncu leaves kernels out by their names, so all launches of one are borrowed, or none.
        own = {launch.kernel for number, launch in enumerate(expected) if number not in twins}
        return cls(task, expected, {n: twin for n, twin in twins.items() if expected[n].kernel not in own})

    @property
    def own(self) -> list[Foretold]:
        return [launch for number, launch in enumerate(self.expected) if number not in self.borrowed]

    @property
    def left_out(self) -> list[str]:
        return sorted({self.expected[number].kernel for number in self.borrowed})

    @property
    def layers(self) -> int | None:
        """One layer has every op's first call. Only launches between the ops may need the others."""
        between = [launch for launch in self.expected if not launch.in_op]
        return 1 if len(between) == len(set(between)) else None

    @property
    def short_grids(self) -> list[ShortGrid]:
        """Blocks start in order, so the first many behave as they do in the whole grid."""
        variant, gpu = self.task.variant, self.task.manifest.gpu
        symbols = {symbol for own in variant.paths.kernels.values() for symbol in own}
        grids = []
        for launch in self.own:
            facts = variant.kernels.get(launch.kernel)
            if launch.ns > SLOW_NS and facts and not facts.reads_grid_size and gpu and gpu.sm_count:
                waves = launch.blocks * launch.threads / (gpu.sm_count * THREADS_PER_SM)
                if (share := max(SHORT_NS / launch.ns, LEAST_WAVES / waves)) <= 0.5:
                    named = (symbol for symbol in symbols if short_name(symbol) == launch.kernel)
                    grids += [ShortGrid(symbol, launch.blocks, share) for symbol in named]
        return grids

    def _note_on_own(self, number: int, launch: Launch) -> CounterNote | None:
        expected = self.expected[number]
        share = (launch.metrics.get(GRID_SIZE) or expected.blocks) / expected.blocks
        if math.isclose(share, 1):
            return None
        if share > 1 or not _take_as_long((launch.duration_ns or 0) / share, expected.ns):
            raise DidNotHold(f"the first blocks of {expected.kernel} are not like the others")
        return CounterNote(launch_id=number, kernel=expected.kernel, share=share)

    def completed(self, own: Profiled | None) -> Profiled:
        """Return what ncu measured with the borrowed launches put in their places."""
        task, variant = self.task, self.task.variant
        if own and not came_true(self.own, own.export.launches, task):
            raise DidNotHold("ncu's launches are not the trace's")
        lenders = {}
        for name in dict.fromkeys(name for name, _ in self.borrowed.values()):
            task.wait_for(name, "ncu")
            lenders[name] = _stored(replace(task, variant=task.manifest.record(name)))
        own_numbers = iter(range(len(self.own)))
        launches, lines, notes = [], {}, {}
        for number, expected in enumerate(self.expected):
            name, there = self.borrowed.get(number) or ("", next(own_numbers))
            source = lenders.get(name, own)
            assert source
            launches.append(replace(source.export.launches[there], process=0))
            if there in source.lines:
                lines[number] = source.lines[there]
            if name:
                theirs = task.manifest.record(name).files
                files = {line.file for line in lines.get(number, ()) if line.file}
                if any(theirs.get(file) != variant.files.get(file) for file in files):
                    raise DidNotHold(f"{expected.kernel} may stand at other lines than in {name}")
                first = source.notes.get(there, CounterNote(launch_id=0, kernel=expected.kernel))
                notes[number] = first.model_copy(
                    update={"launch_id": number, "measured_in": first.measured_in or name}
                )
            elif note := self._note_on_own(number, launches[-1]):
                notes[number] = note
        exports = [source.export for source in (own, *lenders.values()) if source]
        units = {name: unit for export in exports for name, unit in export.units.items()}
        return Profiled(replace(exports[0], launches=launches, units=units), lines, notes)
