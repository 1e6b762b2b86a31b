"""A part whose time hardly grows with its work, since the small shape leaves SMs empty."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import at, capital, sentences
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.finding import PassFinding
from gpt2_prof.diagnoses.speed.small_grid import SmallGrid
from gpt2_prof.ops import noun
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class FreeTokens(PassFinding):
    cause: SmallGrid = field(kw_only=True)  # of the part with few tokens
    many: PartProfile  # the same part with many
    more_work: float

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        small, large = (results.profiles.get((BASELINE, results.shapes[end])) for end in (0, -1))
        if not (small and large and small.shape and large.shape):
            return
        if not (small.clock == large.clock and small.right and large.right):
            return
        more_work = large.shape.tokens / small.shape.tokens
        for name, few in small.parts.items():
            many, grid = large.parts.get(name), SmallGrid.first_in(PartCase(results, small, few))
            if not (many and few.work and many.work and grid and (many.blocks or 0) > grid.blocks):
                continue
            if more_work >= 4 * many.ms / few.ms:
                yield cls(grid.case, few.ms, many, more_work, cause=grid)

    @property
    def headline(self) -> str:
        growth = f"{self.more_work:.3g}× the tokens in {times(self.many.ms / self.cause.part.ms)} the time"
        return f"{capital(noun(self.many.name))} handles {growth}"

    @property
    def detail(self) -> str:
        few, many, blocks = self.cause.part, self.many, self.many.blocks or 0
        return sentences(
            f"In the baseline it takes {duration(few.ms)}{at(few.shape)} and {duration(many.ms)}"
            f"{at(many.shape)}. At the small shape {self.cause.evidence}, so added blocks find free SMs.",
            blocks <= self.cause.sms
            and f"Even {blocks:.0f} get one each, so both times are a single block's.",
        )
