"""Which comparisons a verification makes. Parent and child both work from this list."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from gpt2_prof.core.model import OPS, ModelConfig, Shape
from gpt2_prof.core.precision import Precision
from gpt2_prof.runs.records import Check

FORWARD = "forward"
COURSE_SHAPE = Shape(4, 64)
RAGGED_SHAPE = Shape(1, 35)  # fills no tile


@dataclass(frozen=True)
class Case:
    op: str
    site: str
    shape: Shape
    alignment: int | None

    def result(self, passed: bool, **fields: Any) -> Check:
        return Check(
            op=self.op,
            site=self.site,
            shape=str(self.shape),
            alignment=self.alignment,
            passed=passed,
            **fields,
        )


class VerifyJob(BaseModel):
    library: str
    checkpoint: str
    precision: Precision
    cases: list[Case]
    device: str = "cuda"


class Event(BaseModel):
    """A line of the child's journal. It says where the child was if it never comes back."""

    index: int
    in_kernels: bool = False
    check: Check | None = None


def plan_cases(config: ModelConfig, shapes: list[Shape]) -> list[Case]:
    """Op by op, aligned first, so that a fault which ends an op's cases has passes to be set against."""
    fitting = [shape for shape in (COURSE_SHAPE, RAGGED_SHAPE) if config.max_positions >= shape.T]
    shapes = list(dict.fromkeys([*fitting, *shapes]))
    # What the course's packed layout gives: 8 bytes with an even number of tokens, 4 with an odd one.
    layouts = [(shape, 16) for shape in shapes] + [(shape, 4 if shape.tokens % 2 else 8) for shape in shapes]
    cases = [
        Case(op, site, shape, alignment)
        for op in OPS
        for shape, alignment in layouts
        for site in (config.matmuls if op == "matmul" else [op])
    ]
    return cases + [Case(FORWARD, FORWARD, shape, None) for shape in shapes]
