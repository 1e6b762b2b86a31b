"""A KV cache whose step is slower than that of a variant which recomputes every token."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Self

from gpt2_prof.analysis.generation import GenerationResults
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape, Speedup, Timing
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import faster_or_slower, named, sentences
from gpt2_prof.diagnoses.finding import Finding, Surprise
from gpt2_prof.diagnoses.problem import VariantCase
from gpt2_prof.ops import group_noun
from gpt2_prof.workloads.generate import DECODE
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class CacheLoses(Finding):
    rival: str  # which recomputes
    steps: dict[Shape, tuple[Timing, Timing]]  # the rival's and the cache's, at each context
    worst: Shape

    interest = Surprise.REVERSAL

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        generation = GenerationResults(results)
        sound = [variant for variant in generation.timed if variant in results.sound]
        for cached, rival in product(sound, sound):
            if cached not in generation.cached or rival in generation.cached:
                continue
            own = GenerationResults(results.run_with(cached, rival))
            steps = {
                context: (theirs, ours)
                for context in own.planned(DECODE)
                if (theirs := own.timing(rival, DECODE, context))
                if (ours := own.timing(cached, DECODE, context))
            }
            gains = {context: Speedup.of(*both) for context, both in steps.items()}
            if lost := {context: gain.ratio for context, gain in gains.items() if gain.verdict == "slower"}:
                worst = min(lost, key=lost.__getitem__)
                yield cls(VariantCase(results, results.manifest.record(cached)), rival, steps, worst)

    @property
    def share(self) -> float:
        return 1 - Speedup.of(*self.steps[self.worst]).ratio

    @property
    def headline(self) -> str:
        return (
            f"At {self.worst.length:,} tokens, the KV cache of {named(self.variant)} loses to recomputing in "
            f"{named(self.rival)}"
        )

    @property
    def detail(self) -> str:
        theirs, ours = self.steps[self.worst]
        gains = {
            context: Speedup.of(*both) for context, both in self.steps.items() if context.B == self.worst.B
        }
        won = [context for context, gain in gains.items() if gain.verdict == "faster"]
        nearest = min(won, key=lambda context: abs(context.length - self.worst.length), default=None)
        traced = GenerationResults(self.case.results).profiles(self.variant, DECODE)
        step = next((profile for profile in traced if profile.shape == self.worst), None)
        return sentences(
            f"A cached step takes {duration(ours.ms)}, and a whole pass over those tokens "
            f"{duration(theirs.ms)}.",
            step is not None
            and f"The cache saves work, but {percent(step.share_of(step.largest_group))} of the step's GPU "
            f"time is still in {group_noun(step.largest_group)}.",
            f"At {nearest.length:,} tokens the cache is {faster_or_slower(gains[nearest])}."
            if nearest
            else "It wins at no context that was timed.",
        )
