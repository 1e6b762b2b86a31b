"""What `gpt2prof bench --json` prints. docs/reference/benchmarks.md describes each field."""

import json
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from gpt2_prof.core import Peer
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.records import StoredSize
from gpt2_prof.core.work import DRAM_RATE
from gpt2_prof.ops import OPS

Layout = Literal["aligned", "packed"]
SPLIT_MODES = ("parallel", "serial", "stream-k")
MODES = ("auto", "none", *SPLIT_MODES)


class BenchCase(BaseModel, frozen=True):
    """What a row is about."""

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
    def library(self) -> str:
        """Which of its variant's builds it runs."""
        return "packed" if self.layout == "packed" else self.shim


class BenchRow(BenchCase, frozen=True):
    verified: bool = False
    ms: float | None = None
    peer: Peer | None = None
    peer_ms: float | None = None
    peer_call: str | None = None
    ratio: float | None = None
    spread: float | None = None
    samples: int | None = None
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
        """The fields that every row has are there even when null; the others only where they apply."""
        document = self.model_dump()
        always = ("ms", "peer", "peer_ms")
        document["rows"] = [
            {key: rounded(value) for key, value in row.items() if value is not None or key in always}
            for row in document["rows"]
        ]
        return json.dumps(document, indent=1, allow_nan=False)
