"""The one record of measured times, and the files that hold it."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from gpt2_prof.core import Dims, Peer, PeerMode, Timing, Work
from gpt2_prof.core.records import StoredShape, StoredSize
from gpt2_prof.core.timing import ClockName, common_clock
from gpt2_prof.workloads.forward import FORWARD


class Scenario(BaseModel, frozen=True):
    """A phase of a workload at one shape. With a variant's name, this is the key of a result."""

    workload: str = FORWARD
    phase: str = FORWARD
    shape: StoredShape


class Measurement(BaseModel, frozen=True):
    """The times that one process took of one subject at one shape, by one clock.

    The subject is a phase of a workload. `op` narrows that to single calls, and `peer` says that PyTorch,
    cuBLAS or a copy did the work in place of the variant's kernels.
    """

    variant: str = ""  # empty in peers.json, and before format 3
    workload: str = FORWARD
    phase: str = FORWARD
    op: str | None = None
    site: str | None = None  # which of the op's calls in a pass
    peer: Peer | None = None
    mode: PeerMode | None = None  # how PyTorch ran a phase in a run
    call: str | None = None  # the way of calling the peer that was the fastest
    shape: Annotated[StoredShape | StoredSize, Field(union_mode="left_to_right")]
    clock: ClockName = "wall"
    ms: list[float]  # the samples

    calls: int = 1  # in one pass
    work: Work | None = None  # of one call, without FLOPs unless it multiplies matrices
    tuned: bool = False  # format 1 timed PyTorch with its default settings, which can be much slower
    printed_lines: int | None = None  # in one pass; only the first round counts them
    estimated: bool = False  # a sequence's time, from some of its steps
    reallocation_ms: float | None = None  # what a sequence's steps with a new T take beyond the others

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if isinstance(self.shape, Dims) and not self.op:
            raise ValueError("only an op has a shape of the form MxNxK")
        return self

    @property
    def timing(self) -> Timing:
        return timing_of([self])


def timing_of(rounds: Sequence[Measurement]) -> Timing:
    """Summarize the measurements that one or more processes took of the same subject."""
    return Timing.of(
        [measured.ms for measured in rounds], common_clock(measured.clock for measured in rounds)
    )


class Rounds(BaseModel):
    """timing.json: a measurement for each scenario and process. Processes differ by more than passes do."""

    rounds: list[Measurement]


class Timings(BaseModel):
    """window.json, ops.json and peers.json. Only the last has ceilings."""

    ceilings: dict[str, float] = {}  # by the names in core/work.py
    timings: list[Measurement]
