"""One step for one variant, and how it runs the model under a tool."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.processes import Ending, profiler_environment, run_child
from gpt2_prof.measure.blame import outside_cause
from gpt2_prof.measure.passes import Passes
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, VariantRecord
from gpt2_prof.runs.records import Timing
from gpt2_prof.toolchain.discovery import require_tool, tool_version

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
class Made:
    """What became of a child that was to make passes."""

    ending: Ending
    began: bool  # it got as far as the kernels
    timing: Timing | None  # None unless every pass was made


@dataclass(frozen=True)
class Task:
    run: RunFolder
    manifest: Manifest
    variant: VariantRecord
    step: str
    shares_gpu: bool = False

    @property
    def output(self) -> Path:
        return self.run.output(self.variant.name, self.step)

    def tool(self, name: str) -> Path:
        path = require_tool(name, self.manifest.settings.tool_paths)
        self.manifest.tools[name] = tool_version(path)
        return path

    def passes(self, purpose: Literal["timing", "sanitizer", "nsys", "ncu"]) -> Passes:
        settings = self.manifest.settings
        return Passes(
            purpose=purpose,
            library=str(self.run.library(self.variant.name)),
            checkpoint=settings.checkpoint,
            vocab=settings.model.vocab,
            shapes=settings.shapes,
            budget_s=settings.budget_s / TIMING_ROUNDS,
            result=str(self.output.with_suffix(".passes")),
        )

    def make(
        self,
        job: Passes,
        under: Sequence[str | Path] = (),
        slowdown: float = 1,
        enough: Callable[[], bool] = lambda: False,
    ) -> Made:
        """Run the passes under a tool."""
        per_shape_s = job.budget_s + 3 * slowdown * self.manifest.settings.timeout_s
        deadline = time.monotonic() + 120 + len(job.shapes) * per_shape_s
        env = profiler_environment() if job.purpose in ("nsys", "ncu") else None
        result = Path(job.result)
        result.unlink(missing_ok=True)
        ending = run_child(
            [*under, *job.command()], self.output, lambda: enough() or time.monotonic() > deadline, env
        )
        written = result.read_text() if result.exists() else None
        result.unlink(missing_ok=True)
        return Made(ending, written is not None, Timing.model_validate_json(written) if written else None)

    def refusal(self, ending: Ending) -> InputError:
        printed = self.output.read_text(errors="replace")
        remedy = next((remedy for words, remedy in PROFILER_REMEDIES.items() if words in printed), None)
        if remedy:
            return InputError(remedy)
        return outside_cause(self.step, ending) or InputError(
            f"{self.step} {ending.describe()}; see {self.output.relative_to(self.run.path)}"
        )
