"""A part that moves its bytes faster than DRAM can, since they stay in L2."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import bandwidth, size
from gpt2_prof.core.words import at, capital, named
from gpt2_prof.diagnoses.cases import PassCase
from gpt2_prof.diagnoses.finding import PassFinding
from gpt2_prof.ops import noun
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class FasterThanDram(PassFinding):
    part: str
    bytes_per_s: float
    ceiling: float
    bytes: float
    l2_bytes: int

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        l2_bytes = results.manifest.gpu and results.manifest.gpu.l2_bytes
        if not (l2_bytes and results.ceilings):
            return
        dram = results.ceilings.dram
        for profile in filter(None, map(results.fastest_profile, results.main_shapes)):
            for part in profile.parts.values() if profile.clock == "nsys" else ():
                if part.work and part.work.bytes < l2_bytes and (rate := part.bytes_per_s or 0) > 1.05 * dram:
                    yield cls(
                        PassCase(results, profile), part.ms, part.name, rate, dram, part.work.bytes, l2_bytes
                    )

    @property
    def headline(self) -> str:
        return f"{capital(noun(self.part))} runs faster than DRAM allows"

    @property
    def detail(self) -> str:
        return (
            f"In {named(self.variant)}{at(self.profile.shape)} it moves {bandwidth(self.bytes_per_s)}, and "
            f"DRAM's ceiling is {bandwidth(self.ceiling)}. Its {size(self.bytes)} fit in the "
            f"{self.l2_bytes / 2**20:g} MiB L2, so not all of them need to come from DRAM. ncu flushes the "
            "caches first, and can't see this."
        )
