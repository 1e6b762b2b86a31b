"""The record of a repair that was made in a copy of a variant's sources, and then tried."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from gpt2_prof.core import Speedup
from gpt2_prof.core.places import Place
from gpt2_prof.core.records import StoredShape
from gpt2_prof.core.timing import LEAST_MS, MOST_MS
from gpt2_prof.workloads.forward import FORWARD

TOGETHER = "together"  # the kind of the trial that makes several kept repairs at once

Milliseconds = Annotated[float, Field(ge=LEAST_MS, le=MOST_MS)]


class TrialState(StrEnum):
    KEPT = "kept"
    OUTDONE = "outdone"  # another edit for the same repair was kept, so this one may not have been checked
    NO_GAIN = "no-gain"
    SAME_CODE = "same-code"  # it compiles to what the variant already has
    UNCOMPILABLE = "uncompilable"
    WRONG = "wrong"  # it fails a check that the variant does not
    UNCURED = "uncured"  # the defect is still there
    CONFLICT = "conflict"  # no two of the kept repairs go together


class TrialGain(BaseModel):
    """The times of the unedited variant and of the edited one, taken in turns."""

    phase: str = FORWARD
    shape: StoredShape
    # `timer`: the whole phase. `trace`: nsys's time for `subjects` in it. `call`: one call of an op alone.
    mode: Literal["timer", "trace", "call"] = "timer"
    subjects: list[str] = []  # the kernels that the edit changes, or else the ops
    before_ms: Milliseconds
    after_ms: Milliseconds
    noise: float = Field(ge=0)  # the relative difference that counts

    @property
    def speedup(self) -> Speedup:
        return Speedup(self.before_ms / self.after_ms, 0, self.noise)

    @property
    def saved_ms(self) -> float:
        """Negative for a loss, and 0 within the noise."""
        return 0 if self.speedup.verdict == "too close to call" else self.before_ms - self.after_ms


class GaugeMove(BaseModel):
    """The quantity that the repair should lower, if the diagnosis is right."""

    label: str
    shape: StoredShape
    before: float
    after: float
    before_text: str
    after_text: str


class RepairedPart(BaseModel):
    """One part's time in the traces of a forward pass."""

    name: str
    shape: StoredShape
    before_ms: Milliseconds
    after_ms: Milliseconds


class TriedProblem(BaseModel):
    """What tells a variant's problem from its others."""

    name: str  # of its class
    place: Place | None  # its first line, by staged name
    parts: list[str] = []  # of a pass, that have it


class RepairTrial(BaseModel):
    digest: str  # of the edited sources; for TOGETHER, of the kept repairs that it chose among
    kind: str
    summary: str
    state: TrialState
    edits: int = 1  # how many ways there are to make its repair
    reason: str = ""  # the compiler's or the checker's words, if it failed
    problem: TriedProblem | None = None
    places: list[Place] = []  # the first changed line of each file, by staged name
    cures: str = ""  # the step whose finding it removes, if it repairs a defect
    passes: list[str] = []  # the checks that the edited copy passed
    still_fails: list[str] = []  # those that it fails, as the variant does
    unchecked: list[str] = []  # those without a verdict, as for the variant
    gains: list[TrialGain] = []
    examined: bool = False  # its gauge and its parts have been read, as far as the tools allowed
    gauge: GaugeMove | None = None
    parts: list[RepairedPart] = []
    patch: str = ""  # the file's name in the run's patches/, if it is kept
    members: list[str] = []  # for TOGETHER, the digests of the trials whose edits it has
    logs: str = ""  # the folder of its copy's records and output, from the run's

    @property
    def kept(self) -> bool:
        return self.state is TrialState.KEPT

    @property
    def saved_ms(self) -> float:
        """Its savings less its losses, over the shapes. It ranks trials, and is never quoted."""
        return sum(gain.saved_ms for gain in self.gains)

    @property
    def main_gain(self) -> TrialGain | None:
        """The largest saving, or without any the largest loss, or else the longest time."""
        return max(self.gains, key=lambda g: (g.saved_ms > 0, abs(g.saved_ms), g.before_ms), default=None)
