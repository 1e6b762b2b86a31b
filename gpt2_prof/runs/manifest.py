"""The run folder's versioned table of contents. docs/run-folder.md describes each field."""

from typing import Literal

from pydantic import BaseModel, Field

from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.model import ModelConfig
from gpt2_prof.core.precision import Precision

FORMAT = 1

SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
PREPARE_STEPS = ("build", "rules")
CORRECTNESS_STEPS = ("verify", *SANITIZERS)
PROFILE_STEPS = ("timing", "nsys", "ncu")
STEPS = (*PREPARE_STEPS, *CORRECTNESS_STEPS, *PROFILE_STEPS)

# `failed` is a verdict on the kernels. `unavailable` is none: the tool was missing, refused or cut short.
State = Literal["pending", "running", "passed", "failed", "unavailable", "skipped"]


class Step(BaseModel):
    state: State = "pending"
    detail: str = ""
    seconds: float | None = None

    @property
    def unfinished(self) -> bool:
        return self.state in ("pending", "running")


class VariantRecord(BaseModel):
    name: str
    source_hash: str = ""
    files: dict[str, str] = {}  # each kernel file's SHA-256, as staged
    changed: list[str] = []  # those that differ from the baseline's
    flags: list[str] = []
    precision: Precision | None = None
    steps: dict[str, Step] = {}  # only the steps that this run asks for

    def state(self, step: str) -> State:
        return self.steps[step].state if step in self.steps else "skipped"

    @property
    def failed_steps(self) -> list[str]:
        return [name for name, step in self.steps.items() if step.state == "failed"]

    @property
    def sound(self) -> bool:
        """Nothing has shown these kernels to be wrong. Breaking an assignment rule doesn't make them so."""
        return set(self.failed_steps) <= {"rules"}


class Settings(BaseModel):
    """What was asked for. A job needs nothing but this and the folder."""

    shapes: list[str] = []
    weights: str = ""
    checkpoint: str = ""  # the converted weights, on the machine that measures
    model: ModelConfig = ModelConfig()
    arch: str = ""
    budget_s: float = 6.0
    timeout_s: float = 60.0
    ncu_set: Literal["named", "full"] = "named"
    tool_paths: dict[str, str] = {}


class Manifest(BaseModel):
    format: int = FORMAT
    tool_version: str
    created: str  # ISO 8601, UTC
    origin: Literal["measured", "imported"] = "measured"
    command: str = ""
    bundled_kernels: bool = False
    settings: Settings = Field(default_factory=Settings)
    gpu: Gpu | None = None
    tools: dict[str, str] = {}  # versions: nvcc, driver, torch, nsys, ncu, compute-sanitizer
    variants: list[VariantRecord] = []
    peers: Step | None = None  # this GPU's ceilings and PyTorch's times
    notes: list[str] = []  # caveats that a reader of the results must see

    def variant(self, name: str) -> VariantRecord:
        return next(variant for variant in self.variants if variant.name == name)

    @property
    def unfinished(self) -> bool:
        steps = [step for variant in self.variants for step in variant.steps.values()]
        return any(step.unfinished for step in [*steps, self.peers] if step)
