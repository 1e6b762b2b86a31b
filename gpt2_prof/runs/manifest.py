"""The run folder's versioned table of contents. docs/reference/run-folder.md describes each field."""

import posixpath
from collections.abc import Sequence
from itertools import chain, takewhile
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from gpt2_prof.core import BASELINE, BUDGET_S, Caveat, ModelConfig, Precision, Shape, Variant
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.metrics import NcuSet
from gpt2_prof.core.places import Place
from gpt2_prof.core.processes import TIMEOUT_S
from gpt2_prof.core.records import StoredShape
from gpt2_prof.runs.checks import Check, logits_right_at
from gpt2_prof.runs.code_paths import CodePaths
from gpt2_prof.runs.records import Perplexity, Scored
from gpt2_prof.runs.stacks import RefusedStack, StackFacts
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.runs.trials import RepairTrial
from gpt2_prof.workloads import WORKLOADS
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import GENERATE, Method

FORMAT = 3

SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
PREPARE_STEPS = ("build", "rules")
CORRECTNESS_STEPS = ("verify", *SANITIZERS)
PROFILE_STEPS = ("perplexity", "timing", "window", "nsys", "ncu")
EXTRA_STEPS = ("perplexity", "window")  # they come with `timing`, for the variants that they apply to
STEPS = tuple(
    step for step in (*PREPARE_STEPS, *CORRECTNESS_STEPS, *PROFILE_STEPS) if step not in EXTRA_STEPS
)
SWEEP = "sweep"  # the one step of a sweep, after its builds
REPAIRS, ALL_REPAIRS = "repairs", "all-repairs"  # of the whole run: trying the most promising, or every one

# A changed output counts as ruined if its perplexity is further than this factor from the reference's.
RUINOUS_FACTOR = 1.25

# `failed` is a verdict on the kernels. `unavailable` is none: the tool was missing, refused or cut short.
State = Literal["pending", "running", "passed", "failed", "unavailable", "skipped"]


class Step(BaseModel):
    state: State = "pending"
    detail: str = ""
    seconds: float | None = None
    launches: int | None = None  # in the export of nsys or ncu, so that a reader can tell if any are lost
    warnings: list[str] = []  # of a verification that passed
    scanned_shapes: int | None = None  # how many a verification tried beyond the usual ones
    shapes_left_out: int = 0  # and how many more were too large or too slow for the GPU
    # By name, the kernels that verification did not launch, or that it did and a sanitizer did not watch.
    missed_kernels: list[str] | None = None  # None if verification recorded no launches
    place: Place | None = None  # of a failed build's first error
    out_of_time: bool = False  # it is unavailable because a job's deadline came first
    needed_arch: str = ""  # such as sm_90, if a build failed on an instruction that only newer GPUs have

    @classmethod
    def profiled(cls, launches: int, remark: str = "") -> "Step":
        return cls(state="passed", detail=f"{launches} launches{remark}", launches=launches)

    @property
    def unfinished(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def cut_short(self) -> bool:
        """Whether a stop or a deadline kept it from its end, so that repeating the command resumes it."""
        return self.unfinished or self.out_of_time

    @property
    def due(self) -> bool:
        """Whether it has no verdict yet, so that resuming the run tries it."""
        return self.unfinished or self.state == "unavailable"


class KernelFacts(BaseModel):
    """What the compiled code of one of the team's kernels holds."""

    multiplies: bool = False
    tensor_formats: list[str] = []
    prints: bool = False
    reads_grid_size: bool = True


class CounterNote(BaseModel):
    """Of a launch in a variant's ncu export, if that was not simply profiled."""

    launch_id: int
    kernel: str  # its short name
    measured_in: str = ""  # the other variant in which the same launch was profiled
    share: float = Field(default=1, gt=0, le=1)  # of its blocks that ncu ran. Reading scales the counts up.


class VariantRecord(BaseModel):
    name: str
    macros: dict[str, str] = {}
    against: str = BASELINE
    optional_ops: list[str] = []  # those that its sources define
    uncallable_ops: list[str] = []  # required ones that it drops, or calls with other parameters
    generation: Method | None = None  # how it generates text; None if the run does not ask it to
    resizes: bool | None = None  # its gpt2_forward reallocates for a new shape
    changes_output: bool = False  # on purpose, so perplexity judges its values in place of the reference
    source_hash: str = ""
    files: dict[str, str] = {}  # each kernel file's SHA-256, as staged
    origins: dict[str, str] = {}  # each staged file's own path, from the workspace's root
    changed: list[str] = []  # those that differ from the baseline's
    flags: list[str] = []
    precision: Precision | None = None  # whose limits it is verified against
    pass_in_halves: bool = False  # its forward pass multiplies FP16 or BF16 on tensor cores
    kernels: dict[str, KernelFacts] = {}  # by short name
    paths: CodePaths = CodePaths()
    may_use_tma: bool = False  # through cuBLAS or by itself
    own_streams: bool = False  # that the default stream may not wait for
    automatic: bool = False  # a stack that the run chose, and that so never sets the exit status
    stack: StackFacts = StackFacts()  # how it was put together, if it is one
    ncu_skips_launches: bool = False  # so its counters can't stand in for the trace
    counters_from: str = ""  # if its counters were kept from an earlier run, when that was created
    counter_notes: list[CounterNote] = []
    verified_in: dict[str, str] = {}  # by op, the other variant in which the same code was checked alone
    crashes_at: list[StoredShape] = []  # the run's shapes at which verification could not finish a pass
    steps: dict[str, Step] = {}  # only the steps that this run asks for
    trials: list[RepairTrial] = []  # of edited copies, which say nothing of the variant itself

    @property
    def variant(self) -> Variant:
        overlays = Variant.named(self.name.partition("@")[0]).overlays
        return Variant(overlays, tuple(self.macros.items()), self.against)

    @property
    def has_cache(self) -> bool:
        """Whether it generates text with a KV cache in this run."""
        return bool(self.generation and self.generation.has_cache)

    def files_unlike(self, other: "VariantRecord") -> list[str]:
        """Return the files whose contents differ, or that only one of the two variants has."""
        own, theirs = self.files, other.files
        return sorted(name for name in own | theirs if own.get(name) != theirs.get(name))

    def state(self, step: str) -> State:
        return self.steps[step].state if step in self.steps else "skipped"

    @property
    def failed_steps(self) -> list[str]:
        return [name for name, step in self.steps.items() if step.state == "failed"]

    @property
    def sound(self) -> bool:
        """Whether nothing has shown these kernels to be wrong. A broken assignment rule does not."""
        return set(self.failed_steps) <= {"rules"}

    @property
    def unjudged(self) -> bool:
        """Whether it changes the output on purpose, and nothing has shown that to be tolerable."""
        return self.changes_output and self.state("perplexity") != "passed"

    def staged_name(self, path: str) -> str | None:
        """Return the staged name of a file, from ncu's path for it or the sanitizer's bare name."""
        path = posixpath.normpath(path)
        whole = (name for name in self.files if f"/{path}".endswith(f"/sources/{name}") or path == name)
        by_name = (name for name in self.files if posixpath.basename(name) == path)
        return next(chain(whole, by_name), None)


class Settings(BaseModel):
    """What was asked for. A job needs nothing but this and the folder."""

    shapes: list[StoredShape] = []  # of the forward pass
    workloads: dict[str, list[StoredShape]] = {}  # the shapes of any other workload
    ops: list[str] = []  # if any are named, only these ops are verified, and not the whole model
    milestone: int = 2
    weights: str = ""
    checkpoint: str = ""  # the converted weights, on the machine that measures
    model: ModelConfig = ModelConfig()
    arch: str = ""
    budget_s: float = Field(default=float(BUDGET_S), ge=0, allow_inf_nan=False)
    timeout_s: float = Field(default=float(TIMEOUT_S), ge=0, allow_inf_nan=False)
    ncu_set: NcuSet = NcuSet.named
    tool_paths: dict[str, str] = {}
    memory_bytes: int | None = None  # free on the GPU when the run began, if its shapes were fitted to that
    too_large: list[StoredShape] = []  # that were asked for, and did not fit

    @property
    def scenarios(self) -> list[Scenario]:
        return [
            Scenario(workload=name, phase=phase, shape=shape)
            for name, shapes in {FORWARD: self.shapes, **self.workloads}.items()
            for phase, shape in WORKLOADS[name].planned(shapes, self.model)
            if shape not in self.too_large
        ]


class MergedRun(BaseModel):
    """One of the runs that a merged report draws on."""

    name: str
    created: str
    command: str
    budget_s: float
    tools: dict[str, str]
    variants: list[str]  # those that are taken from it
    gives_peers: bool


class Merge(BaseModel):
    """The runs behind a merged report. Only the temporary folder of `report RUN RUN...` has this."""

    runs: list[MergedRun]
    arguments: list[str]  # those of `report` that chose the runs and their variants
    taken: list[str] = []  # the variants whose run the team chose with --take
    drift: float  # relative: the most that the same sources' time differs between two runs


class Manifest(BaseModel):
    format: int = FORMAT
    tool_version: str
    created: str  # ISO 8601, UTC
    origin: Literal["measured", "imported"] = "measured"
    command: str = ""
    bundled_kernels: bool = False
    fresh: bool = False  # it keeps no counters from earlier runs
    settings: Settings = Field(default_factory=Settings)
    gpu: Gpu | None = None
    tools: dict[str, str] = {}  # versions: nvcc, driver, torch, nsys, ncu, compute-sanitizer
    variants: list[VariantRecord] = []
    peers: Step | None = None  # this GPU's ceilings and PyTorch's times
    stacks: list[VariantRecord] = []  # built in advance; the best joins `variants` once those are timed
    stacking: Step | None = None  # that choice
    refused_stacks: list[RefusedStack] = []  # those that promised more, but need merging by hand
    repairs: Step | None = None  # their trials. A run is complete without them, so this is no `every_step`.
    seconds: float = Field(default=0, ge=0)  # that its builds and steps have taken, without the trials
    switches: dict[str, str] = {}  # the environment variables that were set and change which kernels run
    caveats: list[Caveat] = []
    merge: Merge | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def notes(self) -> list[str]:
        """Return the caveats' texts, for scripts that read this field of the file."""
        return [caveat.text for caveat in self.caveats]

    def add_caveat(self, caveat: Caveat) -> None:
        if caveat not in self.caveats:
            self.caveats.append(caveat)

    def record(self, name: str) -> VariantRecord:
        return next(variant for variant in self.variants if variant.name == name)

    def before(self, variant: VariantRecord) -> list[VariantRecord]:
        """Return the variants whose steps begin before this one's."""
        return list(takewhile(lambda other: other is not variant, self.variants))

    def nvcc_of(self, variant: str) -> str | None:
        """Return the version of nvcc that compiled a variant. Some sanitizer verdicts depend on it."""
        own = (run.tools for run in (self.merge.runs if self.merge else ()) if variant in run.variants)
        return next(own, self.tools).get("nvcc")

    @property
    def noun(self) -> str:
        """Return what a sentence calls it: a run, or a merge."""
        return "merge" if self.merge else "run"

    @property
    def peers_run(self) -> str:
        """Return the words for the run that measured the ceilings."""
        merged = self.merge.runs if self.merge else ()
        return next((f"the run `{run.name}`" for run in merged if run.gives_peers), "this run")

    @property
    def drift(self) -> float:
        return self.merge.drift if self.merge else 0

    @property
    def kind(self) -> Literal["whole", "op", "sweep"]:
        if any(SWEEP in variant.steps for variant in self.variants):
            return "sweep"
        return "op" if self.settings.ops else "whole"

    @property
    def has_current_libraries(self) -> bool:
        """Whether this release can call its libraries. Those of earlier formats lack some entry points."""
        return self.format == FORMAT

    @property
    def can_resume(self) -> bool:
        """Whether its missing steps can be tried again. An import or a packed copy has no checkpoint."""
        return self.has_current_libraries and bool(self.settings.checkpoint)

    @property
    def lacks_tf32(self) -> bool:
        return bool(self.gpu and self.gpu.lacks_tf32)

    @property
    def asked_for(self) -> list[VariantRecord]:
        return [variant for variant in self.variants if not variant.automatic]

    def scenarios_of(self, variant: VariantRecord) -> list[Scenario]:
        """Return the run's scenarios that a variant takes part in, and gets to the end of."""
        return [
            scenario
            for scenario in self.settings.scenarios
            if (variant.generation or scenario.workload != GENERATE)
            and scenario.shape not in variant.crashes_at
        ]

    def can_profile(self, variant: VariantRecord) -> bool:
        """Whether a variant runs to its end. It is then measured, even if its results are wrong."""
        never_ends = variant.crashes_at and not self.scenarios_of(variant)
        return not (never_ends or {"build", "timing"} & set(variant.failed_steps))

    @property
    def every_step(self) -> list[Step]:
        steps = [step for variant in self.variants for step in variant.steps.values()]
        return [*steps, *filter(None, (self.peers, self.stacking))]

    @property
    def unfinished(self) -> bool:
        return any(step.unfinished for step in self.every_step)


def is_ruined(score: Perplexity) -> bool:
    """Whether a variant's own pass or decoding ruins the text. The window's cost is not its fault."""
    is_own = score.subject in (Scored.PASS, Scored.DECODING)
    return is_own and max(score.ratio, 1 / score.ratio) > RUINOUS_FACTOR


def is_right_at(record: VariantRecord, checks: Sequence[Check], shape: Shape | None) -> bool:
    """Whether its time at this shape is that of the model's whole work."""
    runs = {"build", "timing"}.isdisjoint(record.failed_steps)
    return runs and (record.state("verify") != "failed" or logits_right_at(checks, shape))
