"""A tiled product that does very little arithmetic between one tile's barriers and the next's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.factors import Factor
from gpt2_prof.core.occupancy import WARP
from gpt2_prof.core.units import number
from gpt2_prof.core.work import SIXTEEN_BITS
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.ops import PRODUCTS

FRAGMENT_FLOPS = 2 * 16 * 16 * 8  # of a TF32 `mma_sync`. One in 16 bits has twice as many.
MOST_FRAGMENTS, MOST_MULTIPLY_ADDS = 2.1, 8.5  # in a step, for a warp and for a thread
FEWEST_PRODUCTS = 0.5  # with fewer, most barriers enclose other work than a product's step
LONGER = 4  # times as much work in a step, by which its cost is estimated


@dataclass(frozen=True)
class ShortSteps(KernelProblem):
    products: float  # for every two barriers: a warp's fragments, or a thread's multiply-adds

    name = "little work between barriers"
    mechanism = "However little it computes, a step pays for its indices, its loads and its barriers."
    explains = (Factor.INSTRUCTIONS, Factor.LATENCY, Factor.BARRIERS)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        part, c = case.part, case.part.counters
        if not (c and part.name in PRODUCTS and c.blocks and c.threads and c.of_lines("flops")):
            return
        if sum(line.flops for line in c.lines if line.load_requests) > c.of_lines("flops") / 2:
            return  # its operands come from global memory, so the barriers serve something else
        steps = c.of_lines("barriers") / 2
        if steps < LONGER * c.blocks * c.threads / WARP:  # no loop over tiles
            return
        fragment = FRAGMENT_FLOPS * (2 if part.arithmetic in SIXTEEN_BITS else 1)
        products = c.of_lines("flops") / steps / (fragment if part.tensor else 2 * WARP)
        if FEWEST_PRODUCTS <= products <= (MOST_FRAGMENTS if part.tensor else MOST_MULTIPLY_ADDS):
            computing = c.time_share(line for line in c.lines if line.flops)
            yield cls(case, (1 - computing) * (1 - 1 / LONGER), products)

    @property
    def evidence(self) -> str:
        count = number(self.products, 2).removesuffix(".0")
        who = (
            f"a warp makes {count} 16×16 tensor product"
            if self.part.tensor
            else f"a thread makes {count} multiply-add"
        )
        return f"{who}{'s' if count != '1' else ''} for every two barriers"

    def locate(self) -> list[Spot]:
        return self.case.hottest_lines("FLOPs", lambda line: line.flops)

    @property
    def suggestion(self) -> str:
        each = "several fragments in each warp" if self.part.tensor else "several outputs in each thread"
        return (
            "Stage 32 or more values of the inner dimension at a time, loop over them between the barriers, "
            f"and keep {each}."
        )
