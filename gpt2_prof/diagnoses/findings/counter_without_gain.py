"""Overlays that remove the waste that a counter shows, and leave the kernel's time as it was."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from gpt2_prof.analysis.changes import changes_of
from gpt2_prof.analysis.limits import SATURATED
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import TRACE_NOISE
from gpt2_prof.core.metrics import Metrics
from gpt2_prof.core.units import percent, times
from gpt2_prof.core.words import at, listed, sentences
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.finding import PassFinding
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops import noun
from gpt2_prof.workspace.assignment import Assignment

MOST_TOLD = 2
DRAM = "DRAM traffic"
# Each counter's name in a sentence, and the factor by which it must fall.
COUNTERS = {
    Metrics.conflict_excess: ("shared-memory wavefronts", 1.5),
    Metrics.sector_excess: ("sectors", 1.2),
    Metrics.dram_bytes: (DRAM, 2),
}


class IdleCut(NamedTuple):
    """A counter that fell in a part whose time did not move."""

    old: PartProfile
    new: PartProfile
    counter: str  # its name in a sentence
    factor: float


def _cuts(results: Results, variant: str) -> Iterator[IdleCut]:
    for change in changes_of(results, variant)[-1:]:
        pairs = sorted(change.edited_pairs, key=lambda pair: -pair[1].ms)
        for old, new in pairs:
            if not (old.counters and new.counters and 1 / TRACE_NOISE < old.ms / new.ms < TRACE_NOISE):
                continue
            for metric, (name, least) in COUNTERS.items():
                before, after = metric.of(old.counters), metric.of(new.counters)
                if before and after and before / after >= least:
                    yield IdleCut(old, new, name, before / after)


@dataclass(frozen=True)
class CounterWithoutGain(PassFinding):
    cuts: list[IdleCut]  # one for each overlay

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        """One overlay's result is for its own section. It is a finding only as part of a pattern."""
        firsts = filter(None, (next(_cuts(results, variant), None) for variant in results.single_overlays))
        cuts = sorted(firsts, key=lambda cut: -cut.factor)[:MOST_TOLD]
        if len(cuts) > 1:
            yield cls(PartCase.of(results, cuts[0].new), cuts[0].new.ms, cuts)

    @property
    def headline(self) -> str:
        return f"In {listed(cut.new.variant for cut in self.cuts)}, a better counter buys no time"

    @property
    def detail(self) -> str:
        return sentences(*map(self._sentence, self.cuts))

    def _sentence(self, cut: IdleCut) -> str:
        part, limiter = cut.new, limiter_of(cut.new, self.case.results)
        dram_busy = cut.old.counters and cut.old.counters.dram_busy
        why = f"its limit is {limiter.name}" if limiter else "its time stays the same"
        if cut.counter == DRAM and dram_busy and dram_busy < SATURATED:
            why = f"DRAM was only {percent(dram_busy)} busy{f', and {why}' if limiter else ''}"
        return (
            f"{part.variant} cuts the {cut.counter} of {noun(part.name)}{at(part.shape)} by "
            f"{times(cut.factor)}, but {why}."
        )
