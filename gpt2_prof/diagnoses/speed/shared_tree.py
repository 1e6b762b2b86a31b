"""A reduction whose tree in shared memory is much of its kernel's instructions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor
from gpt2_prof.core.units import percent
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot, spots_at
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.source.patterns import Statement

LEAST_SHARE = 0.35  # of the instructions


@dataclass(frozen=True)
class SharedTree(KernelProblem):
    trees: Sequence[Statement]
    instruction_share: float

    name = "a reduction tree in shared memory"
    mechanism = (
        "Every warp steps through every level of a tree, though ever fewer threads have a value to add."
    )
    suggestion = (
        "Reduce within each warp by `__shfl_xor_sync`, and pass only one value a warp through shared memory, "
        "with a barrier before it is read."
    )
    explains = (Factor.INSTRUCTIONS, Factor.BARRIERS, Factor.LANES, Factor.LATENCY)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        if not ((c := case.part.counters) and c.of_lines("wavefronts")):
            return
        found = case.source.code.trees(case.kernel)
        trees = [tree for tree in found if any(line.wavefronts for line in case.lines_in([tree]))]
        lines = case.lines_in(trees)
        if (share := sum(line.instructions for line in lines) / c.of_lines("instructions")) >= LEAST_SHARE:
            yield cls(case, c.time_share(lines), trees, share)

    @property
    def evidence(self) -> str:
        trees = f"its {len(self.trees)} trees are" if len(self.trees) > 1 else "the tree is"
        return f"{trees} {percent(self.instruction_share)} of the kernel's instructions"

    def locate(self) -> list[Spot]:
        return spots_at(tree.place for tree in self.trees)
