"""What the check knows of a run. A draft stores it, so that the run itself is not needed again."""

from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel

from gpt2_prof.report.notes.claims.statements import Vocabulary

PASS, ALL_KERNELS, PYTORCH = "the pass", "all kernels", "PyTorch"


class Breadth(IntEnum):
    """How much a time covers. Text that names no op may mean it, if its figure has so many digits."""

    WHOLE = 1
    GROUP = 2
    PART = 3


class MeasuredTime(NamedTuple):
    variant: str
    subject: str  # such as the pass, softmax or a decode step
    shape: str  # as BxT; empty if an import does not give it
    clock: str  # only times of one clock have a ratio
    ms: float
    calls: float = 1
    breadth: Breadth = Breadth.WHOLE


class QuotedFigure(NamedTuple):
    """A time or a ratio that the report gives, with what its sentence names."""

    is_time: bool
    value: float
    direction: int
    variants: list[str]
    subjects: list[str]
    shapes: list[str]


class RunFigures(BaseModel):
    created: str
    gpu: str
    bases: dict[str, str]  # the variant that each is measured against
    titles: dict[str, str]  # by variant
    phrases: dict[str, list[str]]  # the subjects that each may mean
    times: list[MeasuredTime]
    quoted: list[QuotedFigure] = []
    clauses: list[str] = []  # the report's own, if they have a figure

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary([*self.bases], self.phrases, {time.shape for time in self.times})
