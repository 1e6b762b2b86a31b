"""Overlays that speed up the forward pass, and slow down a step of the KV cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.generation import KERNEL_BOUND, GenerationResults, idle_share, where_it_waits
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import stacks_of
from gpt2_prof.core import Shape, Speedup, Timing
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import sentences
from gpt2_prof.diagnoses.finding import Finding, Surprise
from gpt2_prof.diagnoses.problem import VariantCase
from gpt2_prof.ops import group_noun
from gpt2_prof.workloads.generate import DECODE
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class SlowerCachedStack(Finding):
    cache: str  # the stack's overlay that has it
    context: Shape
    alone: Timing
    stacked: Timing

    interest = Surprise.REVERSAL

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        for stack in (name for name in stacks_of(results) if name in results.sound):
            own = GenerationResults(results).of_run(stack)
            for cache in (name for name in results.variant(stack).overlays if name in own.cached):
                for context in own.planned(DECODE):
                    alone, stacked = (own.timing(name, DECODE, context) for name in (cache, stack))
                    if alone and stacked and Speedup.of(alone, stacked).verdict == "slower":
                        case = VariantCase(results, results.manifest.record(stack))
                        yield cls(case, cache, context, alone, stacked)

    @property
    def share(self) -> float:
        return 1 - self.alone.ms / self.stacked.ms

    @property
    def headline(self) -> str:
        return f"The other optimizations make a cached step {times(self.stacked.ms / self.alone.ms)} slower"

    @property
    def detail(self) -> str:
        return sentences(
            f"At {self.context.length:,} tokens a step takes {duration(self.stacked.ms)} in {self.variant}, "
            f"and {duration(self.alone.ms)} with {self.cache} alone.",
            self._reason(),
        )

    def _reason(self) -> str | None:
        generation = GenerationResults(self.case.results).of_run(self.variant)
        alone, stacked = (
            next((step for step in generation.profiles(name, DECODE) if step.shape == self.context), None)
            for name in (self.cache, self.variant)
        )
        if not (alone and stacked and alone.clock == stacked.clock):
            return None
        if stacked.ms < alone.ms and stacked.timeline and idle_share(stacked) >= KERNEL_BOUND:
            return (
                f"The kernels are faster, {duration(stacked.ms)} against {duration(alone.ms)}, but the GPU "
                f"now waits for {percent(idle_share(stacked))} of the step, {where_it_waits(stacked)}."
            )
        losses = {group: ms - alone.groups.get(group, 0) for group, ms in stacked.groups.items()}
        group = max(losses, key=losses.__getitem__)
        if losses[group] < 0.5 * (self.stacked.ms - self.alone.ms):
            return None
        return (
            f"With one token a sequence, the stack spends {duration(losses[group])} more in "
            f"{group_noun(group)}."
        )
