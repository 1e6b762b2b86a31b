"""A matmul that is faster than another with far higher occupancy."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Self

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import percent, times
from gpt2_prof.core.words import at, named, sentences
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.finding import PassFinding, with_right_parts
from gpt2_prof.ops import MATMULS, noun
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class OccupancyParadox(PassFinding):
    slow: PartProfile
    fast: PartProfile
    full: Counters  # the slower kernel's
    sparse: Counters

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        """Both must use the same arithmetic, so that occupancy is a fair suspect."""
        shape = results.shapes[-1]
        fastest = results.fastest_profile(shape)
        site = fastest.costliest(MATMULS) if fastest else None
        names = [site.name] if site else []
        every = (part for profile in with_right_parts(results, shape, names) for part in profile.among(names))
        parts = [first for first, *_ in grouped(every, lambda part: part.signature).values()]
        measured = sorted(((p, p.counters) for p in parts if p.counters), key=lambda pair: -pair[0].ms)
        for (slow, full), (fast, sparse) in combinations(measured, 2):
            same_run = results.own_run(slow.variant) is results.own_run(fast.variant)
            fuller = full.occupancy and sparse.occupancy and full.occupancy >= 1.5 * sparse.occupancy
            if same_run and fuller and slow.arithmetic == fast.arithmetic and slow.ms >= 1.25 * fast.ms:
                yield cls(PartCase.of(results, slow), slow.ms - fast.ms, slow, fast, full, sparse)

    @property
    def headline(self) -> str:
        full, sparse = (percent(counters.occupancy or 0) for counters in (self.full, self.sparse))
        gain = times(self.slow.ms / self.fast.ms)
        return f"A matmul at {sparse} occupancy runs {gain} faster than one at {full}"

    @property
    def detail(self) -> str:
        slow, full, sparse, cap = self.slow, self.full, self.sparse, self.sparse.occupancy_cap
        fast, registers, issue = named(self.fast.variant), "", None
        if cap and cap.resource == "registers" and 0 < (full.registers or 0) < (sparse.registers or 0):
            registers = (
                f", as it spends {sparse.registers:.0f} registers a thread against {full.registers:.0f}"
            )
        if full.issue_busy and sparse.issue_busy and full.issue_busy < sparse.issue_busy:
            issue = (
                f"Yet it issues an instruction on {percent(sparse.issue_busy)} of cycles against "
                f"{percent(full.issue_busy)}: more warps help only if they are ready to run."
            )
        elif full.instructions and sparse.instructions and full.instructions > 1.5 * sparse.instructions:
            issue = f"Yet it needs {times(full.instructions / sparse.instructions)} fewer instructions."
        return sentences(
            f"In {noun(slow.name)}{at(slow.shape)}, at the same precision, {fast} keeps fewer warps on an SM "
            f"than {named(slow.variant)}{registers}.",
            issue,
        )
