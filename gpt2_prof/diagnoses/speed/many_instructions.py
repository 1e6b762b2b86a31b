"""A kernel whose instructions alone take much longer to issue than its floor allows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import SATURATED, UNIT_NAMES
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.units import large_count, number, percent
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.repairs import fewer_instructions
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.ops import PRODUCTS


@dataclass(frozen=True)
class ManyInstructions(KernelProblem):
    counters: Counters

    name = "its count of instructions"
    is_fault = False
    explains = (Factor.INSTRUCTIONS,)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        c = case.part.counters
        if c and c.instructions and (weight := case.share_of(Factor.INSTRUCTIONS)) >= 1 / 3:
            yield cls(case, weight, c)

    @property
    def label(self) -> str:
        return "instruction count"

    @property
    def evidence(self) -> str:
        c, tensor = self.counters, self.part.tensor
        useful = c.of_lines("tensor_instructions" if tensor else "math_instructions")
        text = f"a call issues {large_count(c.instructions or 0)} warp instructions"
        if self.part.name in PRODUCTS and (each := ratio(c.of_lines("instructions"), useful)):
            kind = "tensor" if tensor else "arithmetic"
            text = f"it issues {number(each, 2)} instructions for each {kind} one"
            loads = {"global": c.of_lines("load_requests"), "shared-memory": c.of_lines("shared_loads")}
            if not tensor and loads[most := max(loads, key=loads.__getitem__)] >= 0.1 * useful:
                text += f", {number(loads[most] / useful, 2)} of them {most} loads"
        if c.busiest and c.units[c.busiest] >= SATURATED:
            text += f", with {UNIT_NAMES[c.busiest]} {percent(c.units[c.busiest])} busy"
        return text

    def locate(self) -> list[Spot]:
        return self.case.hottest_lines("instructions", lambda line: line.instructions)

    @property
    def suggestion(self) -> str:
        return fewer_instructions(self.part)
