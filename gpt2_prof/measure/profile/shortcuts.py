"""What ncu is spared in a variant: launches that it has met before, most of a very slow grid, and layers.

Each shortcut is checked against the trace afterwards. If one did not hold, the variant is profiled in full.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpt2_prof.core import InputError, ModelConfig
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.metrics import GRID_SIZE
from gpt2_prof.core.records import read_record
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.exports.ncu import Launch, NcuExport, read_ncu
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.measure.engine.jobs import ShortGrid
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.measure.profile.first_calls import Foretold, came_true, foretold, launch_limit, traced_launches
from gpt2_prof.ops import MODEL_OPS, OTHER, matmul
from gpt2_prof.runs.keys import PASS_RANGE, is_window_call
from gpt2_prof.runs.manifest import CounterNote
from gpt2_prof.runs.records import SourceCounters

# A launch over SLOW_NS runs only its first blocks: enough for SHORT_NS, and for LEAST_WAVES of full SMs.
SLOW_NS, SHORT_NS, LEAST_WAVES, THREADS_PER_SM = 100e6, 25e6, 20, 2048
# How far two times of one launch may lie apart: a share of the longer, and some nanoseconds more.
SAME_SHARE, SAME_NS = 0.15, 5000


class DidNotHold(InputError):
    """The launches were not those that a shortcut relied on."""


class CounterRecord(NamedTuple):
    """An export, with what belongs to its launches by their numbers."""

    export: NcuExport
    lines: dict[int, list[LineCounters]]
    notes: dict[int, CounterNote]

    def followed_by(self, more: "CounterRecord") -> "CounterRecord":
        """Return it with the launches of another record, which has no notes."""
        first, second = self.export, more.export
        export = replace(
            first, launches=[*first.launches, *second.launches], units=first.units | second.units
        )
        lines = {len(first.launches) + number: own for number, own in more.lines.items()}
        return CounterRecord(export, self.lines | lines, self.notes)


def _take_as_long(ns: float, other_ns: float) -> bool:
    return abs(ns - other_ns) <= SAME_SHARE * max(ns, other_ns) + SAME_NS


def _twins(task: Task, expected: Sequence[Foretold]) -> dict[int, tuple[str, int]]:
    """Return, by a launch's number, the variant that first has one like it, and that one's number."""
    earlier = task.manifest.before(task.variant)
    lenders = [other for other in earlier if other.state("ncu") in ("pending", "running", "passed")]
    first: dict[Foretold, tuple[str, int, int]] = {}
    for variant in (*lenders, task.variant):
        for number, launch in enumerate(foretold(replace(task, variant=variant))):
            first.setdefault(launch, (variant.name, number, launch.ns))
    return {
        number: (name, there)
        for number, launch in enumerate(expected)
        for name, there, ns in [first[launch]]
        if launch.code and (name, there) != (task.variant.name, number) and _take_as_long(ns, launch.ns)
    }


def ranges_by_site(model: ModelConfig) -> dict[str, list[str]]:
    """Return the names by which the shim knows each call site. The logits need not be padded."""
    sizes = grouped(
        [*model.matmuls.values(), (model.vocab, model.channels)], lambda n_k: model.matmul_site(*n_k)
    )
    matmuls = {site: [f"{matmul.OP.name} {n}x{k}" for n, k in own] for site, own in sizes.items()}
    return matmuls | {op: [op] for op in MODEL_OPS if op != matmul.OP.name}


def _stored(task: Task) -> CounterRecord:
    variant, path = task.variant, task.run.record(task.variant.name, "lines")
    if variant.state("ncu") != "passed" or not task.run.ncu_export(variant.name).exists():
        raise DidNotHold(f"{variant.name} has no counters")
    lines = read_record(path, SourceCounters).launches if path.exists() else []
    export = read_ncu(task.run.ncu_export(variant.name))
    of_passes = [launch for launch in export.launches if not is_window_call(launch.ranges)]
    if not came_true(foretold(task), of_passes, task):
        raise DidNotHold(f"ncu's launches of {variant.name} are not its trace's")
    notes = {note.launch_id: note for note in variant.counter_notes}
    return CounterRecord(export, {launch.launch_id: launch.lines for launch in lines}, notes)


@dataclass(frozen=True)
class Shortcuts:
    task: Task
    expected: list[Foretold]
    borrowed: dict[int, tuple[str, int]]  # by a launch's number: its twin's variant and number
    passed_over: dict[str, list[str]]  # by a pass's range, the ops whose launches are all borrowed

    @classmethod
    def of(cls, task: Task) -> "Shortcuts | None":
        """An op's call is left out if every launch of it has a twin."""
        if not (expected := foretold(task)):
            return None
        twins, ranges = _twins(task, expected), ranges_by_site(task.manifest.settings.model)
        unmatched = [launch for number, launch in enumerate(expected) if number not in twins]
        whole = {launch.call for launch in expected if launch.site in ranges} - {u.call for u in unmatched}
        borrowed = {number: twin for number, twin in twins.items() if expected[number].call in whole}
        by_pass = grouped(sorted(whole), lambda call: call[0])
        return cls(
            task,
            expected,
            borrowed,
            {label: [name for _, site in calls for name in ranges[site]] for label, calls in by_pass.items()},
        )

    @property
    def own(self) -> list[Foretold]:
        return [launch for number, launch in enumerate(self.expected) if number not in self.borrowed]

    @property
    def is_thinned(self) -> bool:
        """Whether only the first few of an op's many alike launches are expected."""
        traced = traced_launches(self.task)
        return traced is not None and bool(launch_limit(traced))

    @property
    def layers(self) -> int | None:
        """One layer has every op's first call. Only launches between the ops may need the others."""
        between = [(launch.label, launch.kernel) for launch in self.expected if launch.site == OTHER]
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
        if share > 1 or not any(grid.blocks == expected.blocks for grid in self.short_grids):
            raise DidNotHold(f"{expected.kernel} has another grid than in the trace")
        if not _take_as_long((launch.duration_ns or 0) / share, expected.ns):
            raise DidNotHold(f"the first blocks of {expected.kernel} are not like the others")
        return CounterNote(launch_id=number, kernel=expected.kernel, share=share)

    def _borrow(self, number: int, source: CounterRecord, into: CounterRecord) -> None:
        (name, there), expected, variant = self.borrowed[number], self.expected[number], self.task.variant
        twin, theirs = source.export.launches[there], self.task.manifest.record(name).files
        ranges = tuple(expected.label if PASS_RANGE.fullmatch(own) else own for own in twin.ranges)
        into.export.launches.append(replace(twin, ranges=ranges))
        if lines := source.lines.get(there):
            if any(theirs.get(line.file) != variant.files.get(line.file) for line in lines if line.file):
                raise DidNotHold(f"{expected.kernel} may stand at other lines than in {name}")
            into.lines[number] = lines
        first = source.notes.get(there, CounterNote(launch_id=there, kernel=expected.kernel))
        lender = first.measured_in or (name if name != variant.name else "")
        if lender or first.share < 1:
            into.notes[number] = first.model_copy(update={"launch_id": number, "measured_in": lender})

    def completed(self, own: CounterRecord | None) -> CounterRecord:
        """Return what ncu measured with the borrowed launches put in their places."""
        task, sources = self.task, {}
        if own and not came_true(self.own, own.export.launches, task):
            raise DidNotHold("ncu's launches are not the trace's")
        for name in sorted({name for name, _ in self.borrowed.values()} - {task.variant.name}):
            task.wait_for(name, "ncu")
            sources[name] = _stored(replace(task, variant=task.manifest.record(name)))
        exports = [source.export for source in (own, *sources.values()) if source]
        units = {name: unit for export in exports for name, unit in export.units.items()}
        sources[task.variant.name] = whole = CounterRecord(
            replace(exports[0], launches=[], units=units), {}, {}
        )
        measured = enumerate(own.export.launches if own else ())
        for number in range(len(self.expected)):
            if number in self.borrowed:
                self._borrow(number, sources[self.borrowed[number][0]], whole)
                continue
            there, launch = next(measured)
            whole.export.launches.append(launch)
            if own and there in own.lines:
                whole.lines[number] = own.lines[there]
            if note := self._note_on_own(number, launch):
                whole.notes[number] = note
        return whole
