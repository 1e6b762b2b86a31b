"""The JSON files that the measuring steps leave in a run folder."""

from typing import Literal

from pydantic import BaseModel


class Check(BaseModel):
    """One comparison with the float64 reference. The errors are None when nothing could be compared."""

    op: str  # one of model.OPS, or "forward" for the logits
    site: str  # which matmul; otherwise the op again
    shape: str
    alignment: int | None = None  # of the activations, in bytes; None where the model lays them out
    passed: bool
    max_error: float | None = None  # the course's measure
    rmse: float | None = None
    relative_error: float | None = None  # the worst row's ‖out - ref‖ / ‖ref‖
    relative_limit: float | None = None
    problem: str = ""  # what is wrong, and where
    cause: str = ""  # the likely reason
    warning: str = ""

    def describe(self) -> str:
        name = self.op if self.site == self.op else f"{self.op} ({self.site})"
        aligned = f", {self.alignment}-byte aligned" if self.alignment else ""
        cause = f" Likely cause: {self.cause}." if self.cause else ""
        return f"{name} at {self.shape}{aligned}: {self.problem or self.warning}.{cause}"


class Verification(BaseModel):
    checks: list[Check]


class RuleResult(BaseModel):
    rule: str
    level: Literal["pass", "warning", "failure"]
    message: str


class Rules(BaseModel):
    results: list[RuleResult]


class Round(BaseModel):
    """Wall-clock times of whole passes in one process. Rounds differ by more than passes within one."""

    shape: str
    ms: list[float]


class Timing(BaseModel):
    rounds: list[Round]


class PeerTiming(BaseModel):
    peer: str  # torch-fp32, torch-tf32
    mode: Literal["eager", "graph"]
    shape: str
    ms: list[float]


class Peers(BaseModel):
    ceilings: dict[str, float]  # dram_bytes_per_s, fp32_flops_per_s, tf32_flops_per_s
    timings: list[PeerTiming]
