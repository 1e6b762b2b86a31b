"""The record of a verification: each comparison with the reference."""

import re
from collections.abc import Sequence
from enum import Enum
from math import inf
from typing import Self

from pydantic import BaseModel, model_validator

from gpt2_prof.core import Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.cublas import Cublas
from gpt2_prof.core.records import StoredShape
from gpt2_prof.ops import HARD_SITES, STANDALONE_OPS


class Symptom(Enum):
    """How a comparison failed, by words of its `problem`. Runs have stored these words since format 1."""

    HANG = "^it hangs"
    CRASH = "^the process "
    STRAY_WRITE = "^it writes |^it overwrites "
    UNWRITTEN = "were never written"
    IMPRECISE = "^the worst row |^RMSE |^the course's strict limit "
    WRONG_VALUES = ""


class Accuracy(BaseModel):
    """An output against the float64 reference. The errors are None when nothing could be compared."""

    passed: bool
    max_error: float | None = None  # the course's measure
    rmse: float | None = None
    relative_error: float | None = None  # the worst row's ‖out - ref‖ / ‖ref‖
    relative_limit: float | None = None
    centred_error: float | None = None  # for logits, that error once each row's mean is removed
    problem: str = ""  # what is wrong, and where
    cause: str = ""  # the likely reason
    warning: str = ""
    # For an op with a limit on each value: how many miss it, and how many more only by FP32's rounding.
    strict_misses: int | None = None
    rounding_misses: int | None = None
    excused: bool = False  # it passed although its values differ, since the variant changes them on purpose

    @property
    def symptom(self) -> Symptom | None:
        return None if self.passed else next(one for one in Symptom if re.search(one.value, self.problem))

    @property
    def finished(self) -> bool:
        return self.symptom not in (Symptom.HANG, Symptom.CRASH)

    @property
    def only_differs(self) -> bool:
        """It failed, but every output is a number and nothing else was touched."""
        return self.symptom in (Symptom.IMPRECISE, Symptom.WRONG_VALUES) and self.max_error is not None

    def describe(self) -> str:
        return f"{self.problem or self.warning}." + (f" Likely cause: {self.cause}." if self.cause else "")


class Check(Accuracy):
    op: str  # or a workload, for its logits
    site: str  # which matmul, phase or hard input; otherwise the op again
    shape: StoredShape
    alignment: int | None = None  # of the activations, in bytes; None where the model lays them out

    @property
    def misaligned(self) -> bool:
        """Its buffers lay as the course packs them. A whole pass has no alignment of our choosing."""
        return self.alignment not in (16, None)

    @property
    def hard(self) -> bool:
        """Its input was made to be hard, so it says nothing of the tokens that are timed."""
        return self.site in HARD_SITES

    def may_explain(self, wrong_pass: "Check") -> bool:
        """A fault that only a hard input shows is taken to explain only logits that are wrong in its way."""
        alike = (self.relative_error is None) == (wrong_pass.relative_error is None)
        return not self.passed and (alike or not self.hard)

    def describe(self) -> str:
        name = self.op if self.site == self.op else f"{self.op} ({self.site})"
        aligned = f", {self.alignment}-byte aligned" if self.alignment else ""
        return f"{name} at {self.shape}{aligned}: {super().describe()}"


class Buffer(BaseModel):
    count: int  # of four-byte values
    filled: int = 0  # so many at its start hold random values
    zeroed: bool = False  # and the rest zeros
    integers_below: int | None = None  # if they are not floats


class BareCall(BaseModel):
    """The arguments of one call, from which a process without torch can make it."""

    op: str
    site: str
    shape: StoredShape
    scalars: dict[str, int | float | None]
    buffers: dict[str, Buffer]


class Verification(BaseModel):
    checks: list[Check]
    # In a run with --op: the calls that the sanitizers watch, and those that ncu profiles.
    sanitized_calls: list[BareCall] = []
    profiled_calls: list[BareCall] = []
    cublas: Cublas | None = None  # what the kernels were verified with, and so are timed with

    @model_validator(mode="after")
    def _go_by_the_errors(self) -> Self:
        """A stored comparison whose own figures deny it has not passed."""
        for check in self.checks:
            errors = (check.max_error, check.rmse, check.relative_error)
            limit = inf if check.excused or check.warning else check.relative_limit or inf
            possible = all(0 <= error < inf for error in errors if error is not None)
            if check.passed and not (possible and (check.relative_error or 0) <= limit):
                check.passed, check.problem = False, "its recorded error is not within the limit"
            if not possible:
                check.max_error = check.rmse = check.relative_error = None
        return self


def first_warnings(checks: Sequence[Check]) -> list[Check]:
    """One for each op and input, whatever the shape."""
    warned = grouped((check for check in checks if check.warning), lambda check: (check.op, check.site))
    return [alike[0] for alike in warned.values()]


def logits_right_at(checks: Sequence[Check], shape: Shape | None) -> bool:
    """A stray write, or a fault at an alignment that the model doesn't meet, leaves a pass's values right."""
    own = [c for c in checks if c.shape == shape and c.op not in STANDALONE_OPS and not c.hard]
    wrong = (c for c in own if c.symptom not in (None, Symptom.STRAY_WRITE) and not c.misaligned)
    return any(check.alignment is None and check.passed for check in own) and not any(wrong)
