"""A matmul that is faster than another with far higher occupancy."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Self

from gpt2_prof.analysis.changes import distinct_parts
from gpt2_prof.analysis.counters import Counters
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import percent, times
from gpt2_prof.core.words import at, counted, named, sentences
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.finding import PassFinding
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
        parts = distinct_parts(results, site.name, shape) if site else []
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
        told = [
            f"For {noun(slow.name)}{at(slow.shape)}, {named(slow.variant)} keeps "
            f"{percent(full.occupancy or 0)} of the warp slots filled and {named(self.fast.variant)} only "
            f"{percent(sparse.occupancy or 0)}, in the same precision."
        ]
        if cap and cap.resource == "registers" and 0 < (full.registers or 0) < (sparse.registers or 0):
            told.append(
                f"The faster one spends {sparse.registers:.0f} registers a thread against "
                f"{full.registers:.0f}, which leaves room for {counted(cap.blocks, 'block')} on an SM."
            )
        if full.issue_busy and sparse.issue_busy and full.issue_busy < sparse.issue_busy:
            told.append(
                "Occupancy only buys the chance to hide latency: with all its warps the slower kernel issues "
                f"an instruction on {percent(full.issue_busy)} of cycles, and the faster on "
                f"{percent(sparse.issue_busy)}."
            )
        hits = sparse.l1_hits if sparse.shared_wavefronts else None
        if hits is not None and full.l1_hits and full.l1_hits > hits + 0.3:
            told.append(
                f"The L1 hit rate misleads in the same way ({percent(full.l1_hits)} against "
                f"{percent(hits)}), since it leaves out the reuse in shared memory and registers."
            )
        return sentences(*told)
