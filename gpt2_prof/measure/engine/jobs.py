"""The kinds of work that child processes do."""

from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from gpt2_prof.core import ModelConfig, Precision
from gpt2_prof.core.cublas import Cublas
from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.core.processes import child_environment
from gpt2_prof.core.records import StoredShape
from gpt2_prof.measure.engine.child import ChildJob
from gpt2_prof.measure.timing.timer import Effort
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.scan import ScanPlan
from gpt2_prof.runs.bench_records import BenchCase
from gpt2_prof.runs.checks import BareCall, Check, Visit
from gpt2_prof.runs.records import Scored
from gpt2_prof.runs.timings import Measurement, Scenario

Purpose = Literal["timing", "sanitizer", "nsys", "ncu"]
# cuBLAS and cuBLASLt choose among more kernels when they have 32 MiB to work in.
CUBLAS_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
PEER_SETTINGS = {CUBLAS_WORKSPACE: ":4096:8", "CUBLASLT_WORKSPACE_SIZE": "32768"}
PRECISION_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")


def peer_environment() -> dict[str, str]:
    """Return the environment in which PyTorch and cuBLAS run at their best, in the precision asked for."""
    kept = {name: value for name, value in child_environment().items() if name not in PRECISION_OVERRIDES}
    return kept | PEER_SETTINGS


class CallRequest(NamedTuple):
    op: str
    site: str
    shape: StoredShape
    model: ModelConfig


class ModelJob(ChildJob):
    """Work on one variant's model."""

    library: Path
    checkpoint: Path


class VerifyJob(ModelJob):
    """It posts its Cublas. For each case that is due it then posts Starting, perhaps a Visit, and a Check."""

    module = "gpt2_prof.measure.verify.worker"
    precision: Precision
    cases: list[VerifyCase]
    scan: ScanPlan | None = None  # of the cases that follow these
    done: list[Check] = Field(default=[])  # by earlier processes
    timed: list[StoredShape] = Field(default=[])  # the shapes at which the run wants to measure
    changes_output: bool = False
    calls: list[CallRequest] = Field(default=[])  # for each it first posts a BareCall


class Starting(BaseModel):
    case: VerifyCase


class TorchlessJob(ModelJob):
    """Work in a process without torch, which by itself would load another cuBLAS than verification did."""

    imports_torch = False

    cublas: Cublas | None = None  # the copy that was verified

    def open_library(self) -> ModelLibrary:
        if self.cublas:
            self.cublas.load()
        return ModelLibrary(self.library)


class ShortGrid(NamedTuple):
    """A launch of which the profiled pass runs only the first blocks."""

    symbol: str
    blocks: int  # of the whole grid
    share: float  # the least that is run


class PassesJob(TorchlessJob):
    """It posts its Cublas; for `timing` a Measurement for each scenario; and for a sanitizer, Launched."""

    module = "gpt2_prof.measure.engine.passes_worker"
    purpose: Purpose
    scenarios: list[Scenario]
    budget_s: float  # for each scenario
    clear_outputs: bool = False
    count_printing: bool = False
    unwarmed: list[Scenario] = Field(default=[])  # so slow that nsys traces the first pass
    passed_over: dict[str, list[str]] = Field(default={})  # by "PHASE SHAPE", the ops that ncu leaves out
    short_grids: list[ShortGrid] = Field(default=[])
    calls: list[BareCall] = Field(default=[])  # of ops alone, each made once
    # Each with the checkpoint of its model. One is made only if some of its kernels have not been launched.
    visits: list[tuple[Visit, Path]] = Field(default=[])
    visits_s: float = 0  # after so long, no further visit is begun


class Launched(BaseModel):
    kernels: list[str]


class TimedGroup(NamedTuple):
    """Calls that are timed in turns with each other."""

    shape: StoredShape
    calls: list[tuple[str, str]]  # ops and their sites; with none, the whole pass is timed
    effort: Effort


class TimingRequest(NamedTuple):
    """Groups of one library's calls. If something is wrong in one, no other keeps its times."""

    variant: str
    library: Path
    precision: Precision
    groups: list[TimedGroup]


class TimingJob(ChildJob):
    """It posts a TimingResult for each request, in order."""

    module = "gpt2_prof.measure.timing.worker"
    requests: list[TimingRequest]
    model: ModelConfig
    checkpoint: Path
    own_streams: bool  # the kernels may use streams that the default stream does not wait for
    cases: list[VerifyCase] = Field(default=[])  # that each library must pass before it is timed
    changes_output: bool = False
    with_peer: bool = False  # each op is timed beside cuBLAS or PyTorch, if it has such a peer
    ends_at_stray_write: bool = False  # which may have hit the reference model that later requests need


class TimingResult(BaseModel):
    timings: list[Measurement] = []
    failures: list[Check] = []


class PerplexityJob(ModelJob):
    """It posts a Perplexity for each subject that gives numbers, or a Remark on why there is none."""

    module = "gpt2_prof.measure.text.perplexity_worker"
    tokens: list[int]
    subjects: list[Scored]


class PeersJob(ChildJob):
    """It posts one Timings record."""

    module = "gpt2_prof.measure.timing.peers_worker"
    ceilings_library: Path
    checkpoint: Path | None = None
    scenarios: list[Scenario] = Field(default=[])
    with_fp16: bool = False


class BenchJob(ChildJob):
    """It waits for a BenchTurn, and posts a CaseResult for each case and perhaps a Remark."""

    module = "gpt2_prof.measure.bench.worker"
    cases: list[BenchCase]
    checkpoint: Path | None = None
    compiled_shape: StoredShape | None = None  # the forward pass that torch.compile also runs


class BenchTurn(BaseModel):
    libraries: dict[str, Path]  # by BenchCase.library
    precision: Precision
    pass_in_halves: bool = False  # then PyTorch in FP16 is a peer too
    with_own_streams: list[str] = []  # the libraries whose ops the wall clock must time


class Remark(BaseModel):
    text: str
