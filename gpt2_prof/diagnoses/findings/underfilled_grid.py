"""Matmuls that leave SMs empty at the small shape."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import percent
from gpt2_prof.core.words import at, counted, named
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.finding import PassFinding, Surprise
from gpt2_prof.diagnoses.speed.small_grid import SmallGrid
from gpt2_prof.ops import MATMULS, noun
from gpt2_prof.workspace.assignment import CUBLAS, SPLIT_K, Assignment


@dataclass(frozen=True)
class UnderfilledGrid(PassFinding):
    cause: SmallGrid = field(kw_only=True)  # of the costliest

    interest = Surprise.PLAIN_FACT

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        for profile in [] if results.using(SPLIT_K, assignment) else results.profiles_at(results.shapes[0]):
            cases = (PartCase(results, profile, part) for part in profile.among(MATMULS))
            grids = [grid for case in cases for grid in SmallGrid.detect(case)]
            if grids and profile.variant not in results.using(CUBLAS, assignment):
                idle_ms = sum(grid.part.kernel_ms * grid.weight for grid in grids)
                worst = max(grids, key=lambda grid: grid.part.ms)
                yield cls(worst.case, idle_ms, cause=worst)

    @property
    def headline(self) -> str:
        part, empty = self.cause.part, self.cause.sms - self.cause.blocks
        return f"In {named(self.variant)}{at(part.shape)}, {noun(part.name)} leaves {empty:.0f} SMs empty"

    @property
    def detail(self) -> str:
        grid, share = self.cause, self.cause.part.of_floor
        reach = f" and reaches {percent(share)} of its floor's speed" if share else ""
        return (
            f"It launches {counted(grid.blocks, 'block')} on {grid.sms} SMs{reach}. Smaller tiles would fill "
            "the GPU, but reuse less of what they load."
        )
