"""Two variants of one run side by side: their passes, their parts, and the counters that moved."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpt2_prof.analysis.changes import DRIFT, Change
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import TRACE_NOISE
from gpt2_prof.compare.runs import Gap, missing_timings
from gpt2_prof.compare.unpaired import Unpaired, unpaired_profiles
from gpt2_prof.core import Shape, Speedup, Timing
from gpt2_prof.core.containers import grouped
from gpt2_prof.ops import OTHER, group_of
from gpt2_prof.runs.manifest import SANITIZERS, VariantRecord
from gpt2_prof.workloads.generate import SEQUENCE

# Attributes of Counters. The shares lie between 0 and 1.
AMOUNTS = (
    "instructions",
    "l2_bytes",
    "dram_bytes",
    "sector_excess",
    "conflict_excess",
    "registers",
    "blocks",
)
SHARES = ("occupancy", "l1_busy", "l2_busy", "dram_busy", "fma_busy", "tensor_busy")
SHARE_OFFSET = 0.1  # added to both sides, so that a unit that stays nearly idle does not rank first
CLEAR_MOVE = 1.25
NOTABLE_SHARE = 0.01  # of a pass
SHOWN_PARTS, SHOWN_COUNTERS = 2, 5


class PassTimes(NamedTuple):
    shape: Shape | None
    timings: tuple[Timing | None, Timing | None]
    speedup: Speedup | None
    estimated: tuple[bool, bool]


class CounterMove(NamedTuple):
    counter: str
    before: float
    after: float

    @property
    def size(self) -> float:
        offset = SHARE_OFFSET if self.counter in SHARES else 0
        return abs(math.log((self.after + offset) / (self.before + offset)))


def counter_moves(old: PartProfile, new: PartProfile) -> list[CounterMove]:
    """The largest first."""
    read = ((name, getattr(old.counters, name), getattr(new.counters, name)) for name in (*AMOUNTS, *SHARES))
    moves = (CounterMove(n, a, b) for n, a, b in read if None not in (a, b) and (n in SHARES or (a and b)))
    clear = (move for move in moves if move.size > math.log(CLEAR_MOVE))
    return sorted(clear, key=lambda move: -move.size)[:SHOWN_COUNTERS]


@dataclass(frozen=True)
class VariantPair:
    results: Results
    first: str
    second: str

    @property
    def names(self) -> tuple[str, str]:
        return self.first, self.second

    @property
    def records(self) -> tuple[VariantRecord, VariantRecord]:
        return self.results.manifest.record(self.first), self.results.manifest.record(self.second)

    @property
    def faulty(self) -> list[str]:
        """No speedup is given if there are any."""
        return [record.name for record in self.records if not record.sound]

    @property
    def differing_files(self) -> list[str]:
        first, second = self.records
        return first.files_unlike(second)

    @cached_property
    def passes(self) -> list[PassTimes]:
        """Forward passes, and then generated sequences."""
        found = []
        for phase in filter(None, (self.results, self.results.generation.get(SEQUENCE))):
            for shape in phase.shapes:
                a, b = (self.first, shape), (self.second, shape)
                speedup = None if self.faulty else phase.speedup(self.second, shape, over=self.first)
                if any(timings := (phase.timings.get(a), phase.timings.get(b))):
                    found.append(
                        PassTimes(shape, timings, speedup, (a in phase.estimated, b in phase.estimated))
                    )
        return found

    @cached_property
    def changes(self) -> list[Change]:
        """At each shape at which their profiles can be set against each other."""
        profiles = self.results.profiles
        both = ((profiles.get((self.first, s)), profiles.get((self.second, s))) for s in self.results.shapes)
        return [
            Change(a, b, self.differing_files) for a, b in both if a and b and self.results.comparable(a, b)
        ]

    @property
    def unpaired(self) -> list[Unpaired]:
        return list(unpaired_profiles(self.results, self.first, self.results, self.second))

    @property
    def counted_parts(self) -> list[tuple[PartProfile, PartProfile]]:
        """At the largest shape with counters: the parts whose time moved most, each of another group."""
        for change in reversed(self.changes):
            pairs = [
                (a, b) for a, b in matched_parts(change) if a.counters and b.counters and b.name != OTHER
            ]
            pairs.sort(key=lambda pair: -abs(pair[0].ms - pair[1].ms))
            if by_group := grouped(pairs, lambda pair: group_of(pair[1].name)):
                return [alike[0] for alike in by_group.values()][:SHOWN_PARTS]
        return []

    @property
    def failures(self) -> list[str]:
        """The second's failed steps. A rule that the first breaks too is not held against it."""
        was, now = self.records
        return [step for step in now.failed_steps if step != "rules" or was.state(step) != "failed"]

    @property
    def gaps(self) -> Iterator[Gap]:
        was, now = self.records
        owed = {"verify": True, "perplexity": now.changes_output}
        owed |= {tool: was.state(tool) == "passed" for tool in SANITIZERS}
        for step in (step for step in owed if owed[step] and now.state(step) not in ("passed", "failed")):
            yield Gap(self.results, self.second, step)
        for variant in self.names:
            yield from missing_timings(self.results, variant)


def _has_moved(old: PartProfile, new: PartProfile, pass_ms: float) -> bool:
    """Whatever its header and launches say: a helper file or a macro can change any kernel."""
    ratio = max(old.ms / new.ms, new.ms / old.ms)
    return ratio > DRIFT or (ratio > TRACE_NOISE and abs(old.ms - new.ms) > NOTABLE_SHARE * pass_ms)


def matched_parts(change: Change) -> list[tuple[PartProfile, PartProfile]]:
    """The parts that differ and are right. A fused one, on either side, is set against what it replaces."""
    backwards = Change(change.after, change.before, change.edited).pairs
    split = [(old, new) for new, old in backwards if new.pieces and old.name not in change.after.parts]
    alike = ((change.before.parts[new.name], new) for new in change.untouched)
    moved = [(a, b) for a, b in alike if not (a.wrong or b.wrong) and _has_moved(a, b, change.before.ms)]
    return [*change.pairs, *split, *moved]
