"""A product's tile in shared memory of which each element is read once, by the index that wrote it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import listed
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot, spots_at
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.short_steps import ShortSteps
from gpt2_prof.ops import PRODUCTS


@dataclass(frozen=True)
class UnsharedTile(KernelProblem):
    tiles: Mapping[str, Sequence[Place]]  # with the lines that use each

    name = "a tile that is not shared"
    mechanism = "Shared memory saves global loads only when several threads read each value."
    suggestion = (
        "Let each thread load a different element of the tile, and after the barrier loop over a whole row "
        "or column of it."
    )
    explains = (Factor.INSTRUCTIONS, Factor.UNIT, Factor.LATENCY, Factor.BARRIERS)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        """One index may still be the same in many threads, which would then read more than they write."""
        if not (
            (c := case.part.counters) and case.part.name in PRODUCTS and c.of_lines("shared_store_lanes")
        ):
            return
        tiles = case.source.code.tiles_with_one_index(case.kernel)
        places = {place for uses in tiles.values() for place in uses}
        lines = [line for line in c.lines if (line.file, line.line) in places]
        if (
            0
            < sum(line.shared_load_lanes for line in lines)
            <= 1.05 * sum(line.shared_store_lanes for line in lines)
        ):
            yield cls(case, c.time_share(line for line in lines if line.shared_store_lanes), tiles)

    def hides(self, other: KernelProblem) -> bool:
        return isinstance(other, ShortSteps)

    @property
    def evidence(self) -> str:
        names = listed(f"`{name}`" for name in self.tiles)
        return f"each value in {names} is read once, under the index that wrote it, which saves no load"

    def locate(self) -> list[Spot]:
        return spots_at(sorted({place for uses in self.tiles.values() for place in uses}))
