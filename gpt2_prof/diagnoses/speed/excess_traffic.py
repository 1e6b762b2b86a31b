"""A kernel that moves far more bytes through DRAM or L2 than its work needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import SCATTERED, WASTEFUL, Unit
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import UNIT_NAMES
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.core.units import percent, size
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot
from gpt2_prof.diagnoses.problem import Problem
from gpt2_prof.diagnoses.repairs import READ_ONCE
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.ops import PRODUCTS


def _streaming_excess(profile: Profile) -> float:
    """Return the residual add's L2 traffic over its bytes. A split L2 counts even those twice."""
    add = profile.parts.get("residual")
    if add and add.work and add.counters and add.counters.l2_bytes:
        return add.counters.l2_bytes / add.work.bytes
    return 2


@dataclass(frozen=True)
class ExcessTraffic(KernelProblem):
    level: Unit
    moved: float  # bytes in one call
    needed: float
    streamed: float  # what reading or writing the needed bytes once would move at this level
    busy: float
    has_masked_scores: bool
    explains = (Factor.UNIT, Factor.LATENCY)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        part, c = case.part, case.part.counters
        if not (c and part.work):
            return
        needed = part.work.bytes
        levels = (
            (Unit.DRAM, c.dram_bytes, c.dram_busy, 1),
            (Unit.L2, c.l2_bytes, c.l2_busy, _streaming_excess(case.own_profile)),
        )
        for level, moved, busy, usual in levels:
            if moved and busy and busy >= 0.6 and (excess := moved / needed / usual) >= WASTEFUL:
                if level is Unit.L2 and c.may_be_scattered(by=max(SCATTERED, 0.7 * excess)):
                    return  # that traffic is a symptom of uncoalesced accesses
                whole_square = excess < 2.5 and (c.dram_bytes or 0) >= 1.3 * needed
                masked = part.name in ("qk", "softmax", "pv") and whole_square
                weight = busy * (1 - 1 / excess) * busy / c.busiest_bound  # a busier unit hides it
                yield cls(case, weight, level, moved, needed, usual * needed, busy, masked)
                return

    def is_symptom(self, others: Sequence[Problem]) -> bool:
        """Excess traffic on the very lines whose accesses are uncoalesced has the same repair."""
        scattered = (other for other in others if isinstance(other, Uncoalesced) and other.ms >= self.ms)
        places = {spot.place for other in scattered for spot in other.spots if spot.measure}
        return bool(self.spots) and all(spot.place in places for spot in self.spots)

    @property
    def name(self) -> str:
        return f"excess traffic to {UNIT_NAMES[self.level]}"

    @property
    def evidence(self) -> str:
        data = f"for {size(self.needed)} of data"
        if self.streamed > 1.1 * self.needed:
            data = (
                f"where streaming its {size(self.needed)} of data once would move about {size(self.streamed)}"
            )
        moves = f"one call moves {size(self.moved)} through {UNIT_NAMES[self.level]}"
        return f"{moves} {data}, and keeps it {percent(self.busy)} busy"

    @property
    def mechanism(self) -> str | None:
        if not self.has_masked_scores:
            return None
        return (
            "Only the causal half of the scores is needed, so reading or writing the masked half is waste, "
            "even if it is zeros."
        )

    def locate(self) -> list[Spot]:
        spots = self.case.hottest_lines("sectors", lambda line: line.load_sectors + line.store_sectors)
        # A line that stops at the diagonal moves half as much as one that doesn't.
        whole_rows = self.has_masked_scores and self.part.name == "softmax"
        return [spot for spot in spots if not whole_rows or spot.share > 0.7 * spots[0].share]

    @property
    def suggestion(self) -> str:
        if self.has_masked_scores and self.part.name == "softmax":
            return (
                "Write each row only up to the diagonal, but first see that PV reads no further: cuBLAS and "
                "plain tiled kernels read whole rows."
            )
        if self.has_masked_scores:
            return "Skip the tiles above the diagonal, which the mask hides."
        if self.part.name in PRODUCTS:
            return "Use larger tiles, so that each operand is read fewer times."
        return READ_ONCE
