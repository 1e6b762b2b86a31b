"""Kernels so fast that the GPU spends much of the pass between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import at, named, sentences
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding
from gpt2_prof.diagnoses.speed.launch_gaps import LaunchGaps
from gpt2_prof.diagnoses.time_lost import host_limiter
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class IdleGpu(PassFinding):
    gaps: LaunchGaps
    baseline: LaunchGaps | None  # if its GPU is idle for far less of the pass

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        shape = results.shapes[0]
        profile, base = results.fastest_profile(shape), results.profiles.get((BASELINE, shape))
        if profile and isinstance(gaps := host_limiter(profile, results), LaunchGaps):
            before = LaunchGaps.detect(PassCase(results, base)) if base and base.right else ()
            contrast = next((found for found in before if 0 < found.weight < gaps.weight / 3), None)
            yield cls(gaps.case, gaps.ms, gaps, contrast)

    @property
    def headline(self) -> str:
        idle = percent(self.gaps.weight)
        return f"In {named(self.variant)}, the GPU is idle for {idle} of a pass{at(self.profile.shape)}"

    @property
    def detail(self) -> str:
        return sentences(
            f"That is {duration(self.gaps.ms)}, in the gaps between {self.gaps.launches:,} launches "
            f"@{{layer}}.",
            self.baseline is not None
            and f"The baseline's {self.baseline.launches:,} launches leave it idle for only "
            f"{percent(self.baseline.weight)}: a gap costs about the same however fast the kernels beside it "
            "are.",
        )
