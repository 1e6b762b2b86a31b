"""The records of measured times."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from gpt2_prof.core import Peer, PeerMode, Work
from gpt2_prof.core.records import StoredShape
from gpt2_prof.core.timing import LEAST_MS, MOST_MS
from gpt2_prof.workloads.forward import FORWARD


class Scenario(BaseModel, frozen=True):
    """What was measured. With a variant's name, this is the key of a result."""

    workload: str = FORWARD
    phase: str = FORWARD
    shape: StoredShape


class Round(Scenario, frozen=True):
    """Wall-clock times of whole passes in one process. Rounds differ by more than passes within one."""

    ms: list[float]
    printed_lines: int | None = None  # in one pass; only the first round counts them
    estimated: bool = False  # a sequence's time, from some of its steps
    reallocation_ms: float | None = None  # what a sequence's steps with a new T take beyond the others


class Rounds(BaseModel):
    rounds: list[Round]


class OpSamples(BaseModel):
    """The GPU's times for single calls of an op, each with a cold L2."""

    op: str
    shape: StoredShape
    ms: list[float]


class OpTimings(BaseModel):
    timings: list[OpSamples]


Samples = list[Annotated[float, Field(ge=LEAST_MS, le=MOST_MS)]]


class SiteSamples(BaseModel):
    """The times of an op at one of its call sites, or of a whole pass, in one process."""

    op: str
    site: str
    shape: StoredShape
    calls: int  # in a pass
    work: Work  # of one call, without FLOPs unless it multiplies matrices
    ms: Samples = []
    peer: Peer | None = None
    peer_ms: Samples = []


class SiteTimings(BaseModel):
    timings: list[SiteSamples]

    @model_validator(mode="after")
    def _all_have_samples(self) -> Self:
        if not all(one.ms for one in self.timings):
            raise ValueError("a call has no times")
        return self


class PeerTiming(Scenario, frozen=True):
    peer: Peer
    mode: PeerMode
    tuned: bool = False  # format 1 timed PyTorch with its default settings, which can be much slower
    ms: list[float]


class Peers(BaseModel):
    ceilings: dict[str, float]  # dram_bytes_per_s, fp32_flops_per_s, tf32_flops_per_s
    timings: list[PeerTiming]
