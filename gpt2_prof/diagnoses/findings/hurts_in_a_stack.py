"""An overlay that is faster than the baseline alone, and slows down a stack."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import StackStep, stacks_of, step_to
from gpt2_prof.core import Shape, Speedup
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import at, listed, sentences
from gpt2_prof.diagnoses.finding import Finding, Surprise
from gpt2_prof.diagnoses.problem import VariantCase
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class HurtsInAStack(Finding):
    step: StackStep
    shape: Shape | None
    alone: Speedup
    on_top: Speedup

    interest = Surprise.REVERSAL

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        stacks = (name for name in stacks_of(results) if name in results.sound and results.timings)
        for step in filter(None, (step_to(results, name) for name in stacks)):
            if not step.alone or step.brings_cache:
                continue
            for shape in results.main_shapes:
                alone, on_top = (
                    results.speedup(step.alone, shape),
                    results.speedup(step.after, shape, step.before),
                )
                if alone and on_top and (alone.verdict, on_top.verdict) == ("faster", "slower"):
                    case = VariantCase(results, results.manifest.record(step.after))
                    yield cls(case, step, shape, alone, on_top)

    @property
    def share(self) -> float:
        return 1 - self.on_top.ratio

    @property
    def headline(self) -> str:
        return (
            f"{self.step.alone} gains {times(self.alone.ratio)} alone{at(self.shape)}, but makes "
            f"{self.step.before} {times(1 / self.on_top.ratio)} slower"
        )

    @property
    def detail(self) -> str:
        step = self.step
        stacked, alone = step.saving(self.shape), step.saving(self.shape, alone=True)
        files = listed(f"{lower}'s `{file.rpartition('/')[2]}`" for file, lower, _ in step.newly_hidden)
        if not (stacked and alone and stacked.is_clear and stacked.ms < 0):
            return sentences(files and f"It replaces {files}.", "No trace shows where the time is lost.")
        return sentences(
            files and f"It replaces {files}.",
            f"The work that it changes goes from {duration(alone.before_ms)} to {duration(alone.after_ms)} "
            f"on the baseline, but from {duration(stacked.before_ms)} to {duration(stacked.after_ms)} in "
            "the stack, which already had faster code for it.",
        )
