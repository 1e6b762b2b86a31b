"""A profiled pass, and one part of it, with the questions that diagnoses ask of their counters and code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpt2_prof.analysis.design import call_of, measured_launch
from gpt2_prof.analysis.factors import Factor, Factors, factors_of
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import Value, grouped
from gpt2_prof.core.places import Place
from gpt2_prof.diagnoses.lines import LEAST_SHARE, MOST_LINES, Spot, spots_at
from gpt2_prof.diagnoses.problem import Case
from gpt2_prof.exports.ncu_source import LineCounters
from gpt2_prof.ops import OP_OF_PART, PRODUCTS
from gpt2_prof.source.call_kinds import MATRIX_CALL
from gpt2_prof.source.patterns import Statement
from gpt2_prof.source.running.trace import MemoryAccess
from gpt2_prof.source.running.values import Space
from gpt2_prof.workloads.generate import DECODE, PREFILL


def function_of(part: str) -> str:
    """Return the host function that launches a part's kernels."""
    return OP_OF_PART[part].function if part in OP_OF_PART else "gpt2_forward"


@dataclass(frozen=True, eq=False)
class PassCase(Case):
    profile: Profile

    @property
    def variant(self) -> str:
        return self.profile.variant


@dataclass(frozen=True, eq=False)
class PartCase(PassCase):
    """In a pass that combines several variants' best kernels, the part may be another variant's."""

    part: PartProfile

    @classmethod
    def of(cls, results: Results, part: PartProfile) -> "PartCase":
        return cls(results, results.profiles[part.variant, part.shape], part)

    @property
    def variant(self) -> str:
        return self.part.variant

    @property
    def own_profile(self) -> Profile:
        """The pass in which the part was measured."""
        return self.results.profiles[self.part.variant, self.part.shape]

    @property
    def kernel(self) -> str:
        return self.part.main.kernel

    @property
    def is_product(self) -> bool:
        """Whether the kernel is a matrix product's own."""
        return self.part.name in PRODUCTS and not self.part.is_side_kernel

    @property
    def peers(self) -> list[PartProfile]:
        """The same work at this shape in other variants, where it is right and has counters."""
        parts = (own.parts.get(self.part.name) for own in self.results.profiles.values())
        same = (
            part for part in parts if part and (part.shape, part.work) == (self.part.shape, self.part.work)
        )
        return [part for part in same if part.variant != self.variant and part.counters and not part.wrong]

    @cached_property
    def factors(self) -> Factors | None:
        return factors_of(self.part)

    @cached_property
    def global_accesses(self) -> list[MemoryAccess]:
        """What one block reads and writes, by the source. Empty where that can't be followed."""
        if self.profile.phase in (PREFILL, DECODE) or not (call := call_of(self.results, self.part)):
            return []
        launch, is_causal = measured_launch(call, self.part), not call.op.products and call.op.multiplies
        trace = launch and next(call.traces(launch, is_causal and not self.part.is_side_kernel), None)
        return (
            [own for own in trace.accesses if own.space is Space.GLOBAL and not own.by_warp] if trace else []
        )

    def share_of(self, *factors: Factor) -> float:
        """Return the share of the kernel's time that these factors account for, or 0 if that is unknown."""
        return 1 - 1 / self.factors.of(factors) if self.factors else 0

    def lines_in(self, statements: Sequence[Statement]) -> list[LineCounters]:
        lines = self.part.counters.lines if self.part.counters else ()
        return [line for line in lines if any(own.holds(line.file, line.line) for own in statements)]

    def hottest_lines(
        self, measure: str, count: Callable[[LineCounters], float], lines: Sequence[LineCounters] = ()
    ) -> list[Spot]:
        """Return the team's lines with the highest counts. Other code counts only in the total."""
        lines = lines or (self.part.counters.lines if self.part.counters else ())
        total = sum(max(0, count(line)) for line in lines)
        by_place = grouped(lines, lambda line: Place(line.file or "", line.line or 0))
        counts = {place: sum(max(0, count(line)) for line in same) for place, same in by_place.items()}
        hot = ((place, n) for place, n in counts.items() if all(place) and n and n >= LEAST_SHARE * total)
        spots = (Spot(place, measure, n / total) for place, n in hot)
        return sorted(spots, key=lambda spot: -spot.share)[:MOST_LINES]

    def stalled_lines(self) -> list[Spot]:
        """ncu files the wait at a barrier under the first line that runs after it."""
        lines = self.part.counters.lines if self.part.counters else ()
        waiting = {(line.file, line.line) for line in lines if line.barrier_samples > line.samples / 2}
        return [
            replace(spot, measure="warp time, at the barrier before it") if spot.place in waiting else spot
            for spot in self.hottest_lines("warp time", lambda line: line.samples)
        ]

    def launch_lines(self, grid: bool = False) -> list[Spot]:
        """Return the line that launches the kernel or calls the library, or the one that sets the grid."""
        code, function = self.source.code, function_of(self.part.name)
        if self.part.in_library:
            calls = [call for call in code.calls(function) if MATRIX_CALL.match(call.name)]
            return spots_at(call.place for call in self._own(calls))
        sites = [site for site in code.launches(function) if site.kernel == self.kernel]
        return spots_at(site.grid if grid else site.place for site in self._own(sites))

    def _own(self, sites: Sequence[Value]) -> Sequence[Value]:
        """Where one kernel serves both of attention's products, the first launch is QK^T and the last PV."""
        return sites[-1:] if self.part.name == "pv" else sites[:1]
