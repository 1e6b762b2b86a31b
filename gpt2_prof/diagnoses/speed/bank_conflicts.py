"""Accesses to shared memory in which a warp's threads meet in one bank."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import WASTEFUL, Counters
from gpt2_prof.core.units import times
from gpt2_prof.core.words import listed
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import MOST_LINES, Spot, cited
from gpt2_prof.diagnoses.offers import Gauge, Offer
from gpt2_prof.diagnoses.repairs import ROWS_PER_TOKEN
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.source.rewriting.padding import padded


@dataclass(frozen=True)
class BankConflicts(KernelProblem):
    counters: Counters
    excess: float  # its wavefronts over the ideal count

    name = "bank conflicts"
    mechanism = "Threads of a warp that address different words of one bank are served one after another."
    is_simple = True

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        c = case.part.counters
        if c and c.conflict_excess and c.conflict_excess >= WASTEFUL:
            _, shared = c.l1_shares(case.results.sm_count)
            yield cls(case, (1 - 1 / c.conflict_excess) * min(1, shared), c, c.conflict_excess)

    @property
    def evidence(self) -> str:
        return f"shared memory takes {times(self.excess)} the wavefronts of conflict-free access"

    def locate(self) -> list[Spot]:
        """The compiler may keep no line for a fragment's access, or for a store that converts."""
        lines = self.counters.lines_without_copies
        spots = self.case.hottest_lines("conflicts", lambda n: n.wavefronts - n.ideal_wavefronts, lines)
        if sum(spot.share for spot in spots) >= 0.5:
            return spots
        code, kernel = self.case.source.code, self.case.kernel
        seen = {(line.file, line.line) for line in self.counters.lines if line.wavefronts}
        fragments = (call.place for call in code.device_calls(kernel) if "_matrix_sync" in call.name)
        unseen = (
            place for place in dict.fromkeys([*code.shared_stores(kernel), *fragments]) if place not in seen
        )
        return [*(Spot(place, suspect=True) for place in unseen), *spots][: MOST_LINES + 2]

    @property
    def suggestion(self) -> str:
        extents = self.case.source.code.extents
        tiles = (array for array in self.shared_arrays if len(array.extents) > 1)
        if not (unpadded := [tile for tile in tiles if not extents.may_be_padded(tile.extents)]):
            reduces = self.part.name in ROWS_PER_TOKEN
            how = "as in a tree whose stride halves" if reduces else "or pad the tile's rows"
            return f"Let consecutive threads address consecutive words of shared memory, {how}."
        declared = cited((Spot(tile.place) for tile in unpadded), self.case.source)
        pad = f"Pad each row of {listed(f'`{tile.name}`' for tile in unpadded)} (declared at {declared})"
        if any(name.endswith("_matrix_sync") for name in self.names_at_fault):
            return f"{pad} by 16 bytes, and give the fragments the new row length as stride."
        if self.part.tensor or "float4" in self.names_at_fault:
            return f"{pad} by 16 bytes, which keeps wide accesses aligned."
        return f"{pad} by one element, so that a column spreads over the banks."

    def offer(self) -> Offer:
        edits = padded(self.case.written, self.case.kernel, self.names_at_fault)
        return Offer("padding", edits, Gauge.of_counter(Counters.conflict_excess, self.part.name))
