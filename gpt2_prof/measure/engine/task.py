"""One step for one variant, and how it runs the model under a tool."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpt2_prof.core import Caveat, InputError
from gpt2_prof.core.cublas import Cublas
from gpt2_prof.core.processes import Ending, Say, profiler_environment
from gpt2_prof.core.writes import rule_out_failed_write
from gpt2_prof.measure.engine.bare_call import window_call
from gpt2_prof.measure.engine.blame import outside_cause
from gpt2_prof.measure.engine.child import ChildOutcome, run_in_child
from gpt2_prof.measure.engine.jobs import PassesJob, Purpose
from gpt2_prof.measure.verify.inheritance import RightOps
from gpt2_prof.ops import local_attention
from gpt2_prof.runs.checks import BareCall
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step, VariantRecord
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.toolchain.discovery import require_tool, tool_version
from gpt2_prof.workloads.generate import GENERATE, profiled

if TYPE_CHECKING:
    import pandas as pd

Command = list[str | Path]

TIMING_ROUNDS = 3
ON_DELTA = 'on Delta the job needs --constraint="projects,perf,nvperf"'
PROFILER_REMEDIES = {
    "ERR_NVGPUCTRPERM": f"the driver refuses the GPU's counters (ERR_NVGPUCTRPERM); {ON_DELTA}, "
    "elsewhere ask the administrator",
    "driver resource was unavailable": f"another program, such as DCGM, holds the GPU's counters; {ON_DELTA}",
    "libdw": "nsys can't convert its trace; install libdw (Debian: libdw1)",
}


@dataclass(frozen=True)
class Company:
    """The steps that run beside one."""

    shares_gpu: bool = False
    turns: Path | None = None  # the folder of the locks by which their children measure in turn
    earlier: Mapping[str, threading.Event] = field(default_factory=dict)  # by label, set as each one ends


@dataclass(frozen=True)
class Shared:
    """What a run's steps have worked out, so that no other has to."""

    right_ops: RightOps = field(default_factory=RightOps)
    race_free: dict[str, set[str]] = field(default_factory=dict)  # by an op's digest, its clean kernels
    traces: dict[str, "pd.DataFrame"] = field(default_factory=dict)  # by variant
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Task:
    run: RunFolder
    manifest: Manifest
    variant: VariantRecord
    step: str
    company: Company = field(default_factory=Company)
    say: Say = lambda _: None  # for a step so long that it shows its own progress
    shared: Shared = field(default_factory=Shared)

    @property
    def label(self) -> str:
        return f"{self.variant.name} {self.step}"

    def wait_for(self, variant: str, step: str) -> None:
        """Wait for the end of a step, if it began before this one and still runs beside it."""
        if ended := self.company.earlier.get(f"{variant} {step}"):
            ended.wait()

    @property
    def output(self) -> Path:
        return self.run.output(self.variant.name, self.step)

    def tool(self, name: str) -> Path:
        path = require_tool(name, self.manifest.settings.tool_paths)
        self.manifest.tools[name] = tool_version(path)
        return path

    def scenarios(self, purpose: Purpose) -> list[Scenario]:
        scenarios, method = self.manifest.scenarios_of(self.variant), self.variant.generation
        if self.manifest.settings.ops:
            return []
        if purpose == "timing" or not method:
            return scenarios
        planned = [(case.phase, case.shape) for case in scenarios if case.workload == GENERATE]
        kept = profiled(planned, method) if purpose == "nsys" or method.has_cache else []
        return [case for case in scenarios if case.workload != GENERATE or (case.phase, case.shape) in kept]

    def _calls(self, purpose: Purpose) -> list[BareCall]:
        if self.manifest.settings.ops:
            verification = self.run.verification(self.variant.name)
            return verification.profiled_calls if purpose == "ncu" else verification.sanitized_calls
        windowed = purpose == "sanitizer" and local_attention.NAME in self.variant.optional_ops
        return [window_call(self.manifest.settings.model)] if windowed else []

    def passes(self, purpose: Purpose) -> PassesJob:
        settings = self.manifest.settings
        return PassesJob(
            purpose=purpose,
            library=self.run.library(self.variant.name),
            checkpoint=Path(settings.checkpoint),
            scenarios=self.scenarios(purpose),
            budget_s=settings.budget_s / TIMING_ROUNDS,
            cublas=self.run.verification(self.variant.name).cublas,
            calls=self._calls(purpose),
            turns=self.company.turns,
        )

    def run_passes(self, job: PassesJob, slowdown: float = 1, **how: Any) -> ChildOutcome:
        """Run a job in a child process. `slowdown` allows for the tool that it runs under."""
        each_s = job.budget_s + 3 * slowdown * self.manifest.settings.timeout_s
        patience_s = 120 + (len(job.scenarios) + len(job.calls) + len(job.visits)) * each_s
        env = profiler_environment() if job.purpose in ("nsys", "ncu") else None
        outcome = run_in_child(job, self.output, patience_s, env=env, **how)
        for used in outcome.results(Cublas):
            if job.cublas and used.version != job.cublas.version:
                differs = f"Some steps used cuBLAS {used.version}, but verification used {job.cublas.version}"
                self.manifest.add_caveat(Caveat(differs))
        return outcome

    def refusal(self, ending: Ending) -> InputError:
        """Return the error for a process that ended without a verdict, with any known remedy."""
        rule_out_failed_write(self.output.parent, ending.tail)  # nsys exits 0 even then
        printed = self.output.read_text(errors="replace")
        for words, remedy in PROFILER_REMEDIES.items():
            if words in printed:
                return InputError(remedy)
        unexplained = f"{self.step} {ending.describe()}; see {self.output.relative_to(self.run.path)}"
        return outside_cause(self.step, ending) or InputError(unexplained)


StepRunner = Callable[[Task], Step]  # returns its verdict, or raises InputError when it has none
