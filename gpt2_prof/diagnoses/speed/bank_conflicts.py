"""Accesses to shared memory in which a warp's threads meet in one bank."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from gpt2_prof.analysis.counters import WASTEFUL, Counters
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.core.places import Place
from gpt2_prof.core.units import times
from gpt2_prof.core.words import capital, listed, sentences
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import MOST_LINES, Spot, cited
from gpt2_prof.diagnoses.offers import Gauge, Offer
from gpt2_prof.diagnoses.repairs import ROWS_PER_TOKEN
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.source.rewriting.padding import (
    RowLayout,
    described,
    is_left_as_it_was,
    layouts_in,
    padded,
    paddings,
)

CONSECUTIVE = (
    "consecutive threads address consecutive words, and change every index that says which outputs a thread "
    "owns to match"
)


@dataclass(frozen=True)
class BankConflicts(KernelProblem):
    counters: Counters
    excess: float  # its wavefronts over the ideal count

    name = "bank conflicts"
    mechanism = "Threads of a warp that address different words of one bank are served one after another."
    is_simple = True
    explains = (Factor.UNIT, Factor.LATENCY)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        c = case.part.counters
        if c and c.conflict_excess and c.conflict_excess >= WASTEFUL:
            _, shared = c.l1_shares(case.results.sm_count)
            yield cls(case, (1 - 1 / c.conflict_excess) * min(1, shared), c, c.conflict_excess)

    @property
    def evidence(self) -> str:
        return f"shared memory takes {times(self.excess)} the wavefronts of conflict-free access"

    def _lines_as_written(self) -> list[LineCounters]:
        """The compiler may merge the stores of an `if` and its `else`, and file them under the `else`."""
        lines = self.counters.lines_without_copies
        places = [Place(line.file or "", line.line or 0) for line in lines]
        # Older runs have no count of the stores by themselves.
        count = "shared_stores" if self.counters.of_lines("shared_stores") else "wavefronts"
        counted = {place for place, line in zip(places, lines, strict=True) if getattr(line, count)}
        twins = self.case.source.code.twin_stores(self.case.kernel)
        return [
            line.model_copy(update={"line": first.line}) if first and first not in counted else line
            for line, first in zip(lines, map(twins.get, places), strict=True)
        ]

    def locate(self) -> list[Spot]:
        """The compiler may keep no line for a fragment's access, or for a store that converts."""
        lines = self._lines_as_written()
        spots = self.case.hottest_lines("conflicts", lambda n: n.wavefronts - n.ideal_wavefronts, lines)
        if sum(spot.share for spot in spots) >= 0.5:
            return spots
        code, kernel = self.case.source.code, self.case.kernel
        seen = {(line.file, line.line) for line in (*lines, *self.counters.lines) if line.wavefronts}
        fragments = (call.place for call in code.device_calls(kernel) if "_matrix_sync" in call.name)
        unseen = (
            place for place in dict.fromkeys([*code.shared_stores(kernel), *fragments]) if place not in seen
        )
        return [*(Spot(place, suspect=True) for place in unseen), *spots][: MOST_LINES + 2]

    @cached_property
    def _best_pads(self) -> dict[RowLayout, int]:
        return next(iter(paddings(self.case.written, self.case.kernel, self.names_at_fault)), {})

    @property
    def _beyond_padding(self) -> list[Spot]:
        """The lines at fault whose threads meet within one row."""
        return [spot for spot in self.spots if spot.share and is_left_as_it_was(spot.place, self._best_pads)]

    @cached_property
    def suggestion(self) -> str:
        """A tile whose accesses can be worked out is named only if a pad lowers its conflicts."""
        case, extents = self.case, self.case.source.code.extents
        if self._best_pads:
            left = cited(self._beyond_padding, case.source)
            return sentences(
                f"{capital(described(self._best_pads))}.",
                left and f"No pad helps at {left}: there, let {CONSECUTIVE}.",
            )
        understood = layouts_in(case.written, case.kernel)
        tiles = (tile for tile in self.shared_arrays if len(tile.extents) > 1 and tile.name not in understood)
        if not (unpadded := [tile for tile in tiles if not extents.may_be_padded(tile.extents)]):
            if self.part.name in ROWS_PER_TOKEN:
                return "Let consecutive threads address consecutive words, as in a tree whose stride halves."
            if self.part.tensor and "load_matrix_sync" in self.names_at_fault:
                return (
                    "Pad the rows of the tiles that the fragments use by 16 bytes, with every index, every "
                    "fragment's stride and the size of shared memory."
                )
            if understood.keys() & self.names_at_fault:
                return f"Let {CONSECUTIVE}."
            return f"Let {CONSECUTIVE}; or pad the tile's rows, with every index and stride."
        declared = cited((Spot(tile.place) for tile in unpadded), case.source)
        pad = f"Pad each row of {listed(f'`{tile.name}`' for tile in unpadded)} (declared at {declared})"
        is_wide = self.part.tensor or "float4" in self.names_at_fault
        size = "16 bytes, which keeps wide accesses aligned" if is_wide else "one element"
        fragments = ", the fragments' strides included" if self.part.tensor else ""
        return f"{pad} by {size}, and use the new row length wherever the old one steps over rows{fragments}."

    def offer(self) -> Offer:
        edits = padded(self.case.written, self.case.kernel, self.names_at_fault)
        gauge = Gauge.of_counter(Counters.conflict_excess, self.part)
        return Offer("padding", edits, gauge, 1 - sum(spot.share for spot in self._beyond_padding))
