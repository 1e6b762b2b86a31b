"""What `gpt2prof bench --json` prints. docs/bench.md describes each field."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from gpt2_prof.bench.request import MODES, PROTOTYPE_OPS
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.precision import Precision

Layout = Literal["aligned", "packed"]


class Case(BaseModel, frozen=True):
    """What a row is about."""

    op: str
    variant: str
    shape: str
    path: str | None = None  # portable or hopper; for split-K, the mode
    engine: str | None = None  # portable or hopper, where `path` is a split-K mode
    layout: Layout | None = None
    slices_asked: int | None = None
    group_size: int | None = None

    @property
    def matmul_path(self) -> str | None:
        return self.engine or (self.path if self.path in ("portable", "hopper") else None)

    @property
    def library(self) -> str:
        """Which of its variant's builds it runs."""
        if self.op in PROTOTYPE_OPS:
            return "prototypes"
        if self.path in MODES:
            return "split_k"
        return "softmax" if self.op == "softmax" else self.layout or "aligned"


class Row(Case, frozen=True):
    verified: bool = False
    ms: float | None = None
    peer: str | None = None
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
    def failed(cls, case: Case, problem: str, refused: bool = False) -> "Row":
        return cls(**case.model_dump(), problem=problem, refused=refused or None)

    @property
    def case(self) -> Case:
        return Case(**self.model_dump(include=set(Case.model_fields)))

    def with_shares(self, ceilings: Mapping[str, float]) -> "Row":
        def share(rate: float | None, unit: float, ceiling: str) -> float | None:
            return rate * unit / ceilings[ceiling] if rate and ceiling in ceilings else None

        compute = share(self.tflops, 1e12, f"{self.precision}_flops_per_s")
        dram = share(self.gb_per_s, 1e9, "dram_bytes_per_s")
        return self.model_copy(update={"compute_share": compute, "dram_share": dram})


def rounded(value: object) -> object:
    return float(f"{value:.6g}") if isinstance(value, float) else value


class Results(BaseModel):
    format: int = 1
    gpu: str
    device: Gpu
    created: str
    versions: dict[str, str]
    ceilings: dict[str, float]
    sources: dict[str, str]
    rows: list[Row]

    def to_json(self) -> str:
        """The fields that every row has are there even when null; the others only where they apply."""
        document = self.model_dump()
        always = ("ms", "peer", "peer_ms")
        document["rows"] = [
            {key: rounded(value) for key, value in row.items() if value is not None or key in always}
            for row in document["rows"]
        ]
        return json.dumps(document, indent=1, allow_nan=False)


class Job(BaseModel):
    """What a child process knows from its start."""

    cases: list[Case]
    checkpoint: Path | None = None
    compiled_shape: str | None = None  # the forward pass that also meets torch.compile


class Turn(BaseModel):
    """What it learns once the builds are done."""

    libraries: dict[str, Path]  # aligned, packed, softmax, split_k, prototypes or ceilings
    precision: Precision
