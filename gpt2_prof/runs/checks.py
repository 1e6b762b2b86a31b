"""The record of a verification: each comparison with the reference."""

from collections.abc import Sequence
from enum import StrEnum
from math import inf
from typing import NamedTuple, Self

from pydantic import BaseModel, model_validator

from gpt2_prof.core import ModelConfig, Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.cublas import Cublas
from gpt2_prof.core.mistakes import Cause, Mistake
from gpt2_prof.core.records import StoredShape
from gpt2_prof.core.words import listed, sentences
from gpt2_prof.ops import HARD_SITES, STANDALONE_OPS
from gpt2_prof.workloads.hard_weights import HARD_WEIGHTS


class Symptom(StrEnum):
    """How a comparison failed."""

    HANG = "hang"
    CRASH = "crash"
    STRAY_WRITE = "stray-write"
    UNWRITTEN = "unwritten"
    IMPRECISE = "imprecise"
    WRONG_VALUES = "wrong-values"


class Fault(NamedTuple):
    """One thing that is wrong with a call."""

    problem: str
    symptom: Symptom = Symptom.WRONG_VALUES
    cause: Cause = ""
    buffer: str = ""
    within_course_limits: bool = False


class GenerationStep(BaseModel, frozen=True):
    position: int | None  # of the new token; None for the prompt
    second_sequence: bool = False  # the cache had held another sequence before

    def __str__(self) -> str:
        step = "the prompt" if self.position is None else f"the step at position {self.position}"
        return f"{step} of a second sequence" if self.second_sequence else step


class Accuracy(BaseModel):
    """An output against the float64 reference. The errors are None when nothing could be compared.

    `problem`, `cause` and `warning` are for people. A program goes by the other fields.
    """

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
    symptom: Symptom | None = None  # None if it passed
    buffer: str = ""  # the one that a stray write changed or overran
    mistake: Mistake | None = None  # the known one that `cause` names
    step: GenerationStep | None = None  # in generation, the first that was wrong
    within_course_limits: bool = False  # it misses only our limit, and no other check misses the course's
    varies: bool = False  # when it was repeated, it was right or otherwise wrong

    @model_validator(mode="after")
    def _match_symptom_to_verdict(self) -> Self:
        self.symptom = None if self.passed else self.symptom or Symptom.WRONG_VALUES
        return self

    def fail(self, fault: Fault) -> Self:
        """Record this fault in place of any earlier one, and return the same object."""
        self.passed, self.symptom = False, fault.symptom
        self.problem, self.buffer = fault.problem, fault.buffer
        self.within_course_limits = fault.within_course_limits
        self.explain(fault.cause)
        return self

    def explain(self, cause: Cause) -> None:
        """Replace the likely cause."""
        self.cause, self.mistake = str(cause), cause if isinstance(cause, Mistake) else None

    def vary(self, cause: str) -> None:
        """Record that repeats gave other outputs. The size and place of this error then show nothing."""
        self.varies, self.within_course_limits = True, False
        self.symptom = Symptom.WRONG_VALUES if self.symptom is Symptom.IMPRECISE else self.symptom
        self.explain(cause)

    @property
    def finished(self) -> bool:
        return self.symptom not in (Symptom.HANG, Symptom.CRASH)

    @property
    def only_differs(self) -> bool:
        """Whether it failed although every output is a number and nothing else was touched."""
        return self.symptom in (Symptom.IMPRECISE, Symptom.WRONG_VALUES) and self.max_error is not None

    def describe(self) -> str:
        allowed = ", though within the course's limits" if self.within_course_limits else ""
        cause = f" Likely cause: {self.cause}." if self.cause else ""
        return f"{self.problem or self.warning}{allowed}.{cause}"


class Check(Accuracy):
    op: str  # or a workload, for its logits
    site: str  # which matmul, phase or hard input; otherwise the op again
    shape: StoredShape
    alignment: int | None = None  # of the activations, in bytes; None where the model lays them out
    scanned: bool = False  # it is one of a scan's, whose data is made up
    slow: bool = False  # it took so long that a scan does without its larger shapes
    kernels: list[str] = []  # the symbols of those that it launched; stored only if it failed
    extent: str = ""  # for people: at which of the shapes that were tried this op is wrong
    in_partial_tiles: bool = False  # those shapes are the ones whose last tile is partial
    suspects: list[str] = []  # by short name, the kernels that all its wrong calls launch, and no right one

    @property
    def misaligned(self) -> bool:
        """Whether an op's buffers were packed as the course packs them, and not aligned to 16 bytes."""
        return self.alignment not in (16, None)

    @property
    def hard(self) -> bool:
        """Whether its input was made to be hard. Such a check says nothing of the tokens that are timed."""
        return self.site in HARD_SITES or self.site in HARD_WEIGHTS

    def may_explain(self, wrong_pass: "Check") -> bool:
        """Whether this check failed in a way that could make that pass wrong.

        A failure on a hard input counts only if both outputs are finite, or neither is. One that a scan met
        at another shape counts only for generation, which runs at many, or if it varies.
        """
        if self.scanned and not (
            self.hard or self.varies or wrong_pass.shape.new or self.shape == wrong_pass.shape
        ):
            return False
        alike = (self.relative_error is None) == (wrong_pass.relative_error is None)
        return not self.passed and (alike or not self.hard)

    def describe(self) -> str:
        name = self.op if self.site == self.op else f"{self.op} ({self.site})"
        aligned = f", {self.alignment}-byte aligned" if self.alignment else ""
        suspects = bool(self.suspects) and f"Only the wrong calls launch {listed(self.suspects)}."
        return sentences(f"{name} at {self.shape}{aligned}: {super().describe()}", self.extent, suspects)


class Scan(BaseModel):
    """The shapes at which a scan tried one call site, small model or hard input."""

    op: str
    site: str
    alignment: int | None
    right: list[StoredShape]
    wrong: list[StoredShape]
    relative_error: float  # the largest that is finite


class Buffer(BaseModel):
    count: int  # of four-byte values
    filled: int = 0  # so many at its start hold random values
    zeroed: bool = False  # and the rest zeros
    integers_below: int | None = None  # if they are not floats
    offset: int = 0  # the bytes before it in its allocation, which misalign it
    is_weight: bool = False


class BareCall(BaseModel):
    """The arguments of one call, from which a process without torch can make it."""

    op: str
    site: str
    shape: StoredShape
    scalars: dict[str, int | float | None]
    buffers: dict[str, Buffer]


class Visit(BaseModel):
    """A case that the sanitizers can repeat: an op's call, or a phase on a model cut to these sizes.

    It has neither if only hard inputs launched its kernels.
    """

    kernels: list[str]  # that it is the cheapest way to launch
    work: float  # by which visits are ranked
    call: BareCall | None = None
    phase: str = ""
    shape: StoredShape | None = None
    model: ModelConfig | None = None


class Verification(BaseModel):
    checks: list[Check]  # the usual cases, and the first failures and warnings of the scans
    scans: list[Scan] = []
    too_large: list[StoredShape] = []  # that the scans left out, since the GPU's memory can't hold them
    too_slow: list[StoredShape] = []  # that they left out for kernels that had been slow at smaller ones
    unlaunched: list[str] = []  # the symbols of the kernels that the code can reach, but no case did
    visits: list[Visit] = []
    # The ops' calls for racecheck. With --op, those for every sanitizer, and those that ncu profiles.
    sanitized_calls: list[BareCall] = []
    profiled_calls: list[BareCall] = []
    cublas: Cublas | None = None  # what the kernels were verified with, and so are timed with

    @model_validator(mode="after")
    def _fail_impossible_passes(self) -> Self:
        """Fail each stored check that is marked as passed although its errors are over its limit."""
        for check in self.checks:
            errors = (check.max_error, check.rmse, check.relative_error)
            limit = inf if check.excused or check.warning else check.relative_limit or inf
            possible = all(0 <= error < inf for error in errors if error is not None)
            if check.passed and not (possible and (check.relative_error or 0) <= limit):
                check.fail(Fault("its recorded error is not within the limit"))
            if not possible:
                check.max_error = check.rmse = check.relative_error = None
        return self


def first_warnings(checks: Sequence[Check]) -> list[Check]:
    """Return the first check with a warning for each op and input, whatever its shape."""
    warned = grouped((check for check in checks if check.warning), lambda check: (check.op, check.site))
    return [alike[0] for alike in warned.values()]


def logits_right_at(checks: Sequence[Check], shape: Shape | None) -> bool:
    """Whether the checks show that a pass at this shape gives the right values.

    A stray write does not speak against that, nor does a fault at an alignment that the model never has.
    """
    own = [c for c in checks if c.shape == shape and c.op not in STANDALONE_OPS and not c.hard]
    wrong = (c for c in own if c.symptom not in (None, Symptom.STRAY_WRITE) and not c.misaligned)
    return any(check.alignment is None and check.passed for check in own) and not any(wrong)
