"""What `gpt2prof bench --json` prints. docs/reference/benchmarks.md describes each field."""

import json
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from gpt2_prof.core import Dims, Peer, Speedup, Work
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.records import StoredSize
from gpt2_prof.core.timing import ClockName
from gpt2_prof.core.work import DRAM_RATE
from gpt2_prof.ops import OPS
from gpt2_prof.runs.timings import Measurement

Layout = Literal["aligned", "packed"]
SPLIT_MODES = ("parallel", "serial", "stream-k")
MODES = ("auto", "none", *SPLIT_MODES)


class BenchCase(BaseModel, frozen=True):
    """One op or phase of one variant, at one shape and with one setting."""

    op: str
    variant: str = ""
    shape: StoredSize
    path: str | None = None  # portable or hopper; for split-K, the mode
    engine: str | None = None  # portable or hopper, where `path` is a split-K mode
    layout: Layout | None = None
    slices_asked: int | None = None
    group_size: int | None = None

    @property
    def matmul_path(self) -> str | None:
        return self.engine or (self.path if self.path in ("portable", "hopper") else None)

    @property
    def shim(self) -> str:
        if self.path in MODES:
            return "split_k"
        return OPS[self.op].shim if self.op in OPS else "model"

    @property
    def split_k_request(self) -> tuple[Dims, str, int] | None:
        """The sizes, mode and slices to ask of op_10's schedules, if this case has a mode."""
        size, slices = self.shape, self.slices_asked or 0
        return (size, str(self.path), slices) if self.path in MODES and isinstance(size, Dims) else None

    @property
    def library(self) -> str:
        """Which of its variant's builds it runs."""
        return "packed" if self.layout == "packed" else self.shim


class BenchRow(BenchCase, frozen=True):
    """A case beside one peer. Its times and rates are derived from measurements, by CaseResult."""

    verified: bool = False
    ms: float | None = None
    peer: Peer | None = None
    peer_ms: float | None = None
    peer_call: str | None = None
    ratio: float | None = None
    spread: float | None = None
    samples: int | None = None
    clock: ClockName | None = None
    max_error: float | None = None
    rms_error: float | None = None
    tflops: float | None = None
    gb_per_s: float | None = None
    compute_share: float | None = None
    dram_share: float | None = None
    precision: str | None = None
    schedule: str | None = None
    slices: int | None = None
    blocks_per_sm: float | None = None
    refused: bool | None = None
    problem: str | None = None

    @classmethod
    def failed(cls, case: BenchCase, problem: str, refused: bool = False) -> "BenchRow":
        return cls(**case.model_dump(), problem=problem, refused=refused or None)

    @property
    def case(self) -> BenchCase:
        return BenchCase(**self.model_dump(include=set(BenchCase.model_fields)))

    def with_shares(self, ceilings: Mapping[str, float]) -> "BenchRow":
        def share(rate: float | None, unit: float, ceiling: str) -> float | None:
            return rate * unit / ceilings[ceiling] if rate and ceiling in ceilings else None

        compute = share(self.tflops, 1e12, f"{self.precision}_flops_per_s")
        dram = share(self.gb_per_s, 1e9, DRAM_RATE)
        return self.model_copy(update={"compute_share": compute, "dram_share": dram})


class CaseResult(BaseModel):
    """What the bench's child process found for one case."""

    facts: BenchRow  # all but the times, and what is derived from them
    timings: list[Measurement] = []  # if it is verified: its own, then each peer's

    def rows(self) -> list[BenchRow]:
        """Return a row for each peer, or else the one row that says why there is no time."""
        return [self._row(self.timings[0], theirs) for theirs in self.timings[1:]] or [self.facts]

    def _row(self, ours: Measurement, theirs: Measurement) -> BenchRow:
        timing, work = ours.timing, ours.work or Work(0, 0)
        speedup = Speedup.of(theirs.timing, timing)
        derived = {
            "verified": True,
            "ms": timing.ms,
            "peer": theirs.peer,
            "peer_ms": theirs.timing.ms,
            "peer_call": theirs.call,
            "ratio": speedup.ratio,
            "spread": speedup.spread,
            "samples": timing.samples,
            "clock": ours.clock,
            "tflops": work.flops / timing.ms / 1e9 or None,
            "gb_per_s": work.bytes / timing.ms / 1e6 or None,
        }
        return self.facts.model_copy(update=derived)


def rounded(value: object) -> object:
    return float(f"{value:.6g}") if isinstance(value, float) else value


class BenchResults(BaseModel):
    format: int = 1
    gpu: str
    device: Gpu
    created: str
    versions: dict[str, str]
    ceilings: dict[str, float]
    sources: dict[str, str]
    rows: list[BenchRow]

    def to_json(self) -> str:
        """Return the JSON. Null fields are left out, but for those that every row has."""
        document = self.model_dump()
        always = ("ms", "peer", "peer_ms")
        document["rows"] = [
            {key: rounded(value) for key, value in row.items() if value is not None or key in always}
            for row in document["rows"]
        ]
        return json.dumps(document, indent=1, allow_nan=False)
