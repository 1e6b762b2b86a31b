"""The one matmul of the logits, which takes as long as several layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import large_count, number, percent
from gpt2_prof.core.words import at, named
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding, Surprise
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class CostlyLogits(PassFinding):
    layers: float  # that take as long as the logits

    interest = Surprise.PLAIN_FACT

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        profile = results.fastest_profile(results.shapes[-1])
        logits = profile.parts.get("logits") if profile else None
        if profile and logits and logits.calls == 1 and logits.ms > 0.15 * profile.ms:
            layers = results.manifest.settings.model.layers * logits.ms / (profile.ms - logits.ms)
            if layers >= 2:
                yield cls(PassCase(results, profile), logits.ms, layers)

    @property
    def headline(self) -> str:
        return f"The last matmul costs as much as {number(self.layers, 2)} whole layers"

    @property
    def detail(self) -> str:
        model = self.case.results.manifest.settings.model
        return (
            f"The logits matmul runs once and takes {percent(self.stake_ms / self.profile.ms)} of "
            f"{named(self.variant)}'s GPU time{at(self.profile.shape)}. Each token meets "
            f"{large_count(model.padded_vocab * model.channels)} weights in it, and "
            f"{large_count(12 * model.channels**2)} in all four matmuls of a layer."
        )
