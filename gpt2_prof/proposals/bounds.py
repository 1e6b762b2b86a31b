"""The pass that a proposal would improve, and the most that it could save there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.changes import Combination, best_combination
from gpt2_prof.analysis.limits import kernel_of
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import FLOAT, MODEL, Shape
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, brief, listed, named
from gpt2_prof.diagnoses.cases import function_of
from gpt2_prof.diagnoses.lines import in_brackets, spots_at
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.proposals.repaired import SLIGHT, after_repairs
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class Basis:
    """The pass of a run's best kernels at one shape."""

    results: Results
    assignment: Assignment
    best: Combination

    @property
    def shape(self) -> Shape | None:
        return self.best.host.shape

    @property
    def ms(self) -> float:
        return self.best.profile.pass_ms

    def parts(self, *names: str) -> list[PartProfile]:
        return self.best.profile.among(names)

    def after_repairs_ms(self, parts: Sequence[PartProfile]) -> float:
        return sum(after_repairs(part, self.results).ms for part in parts)

    def weight_bytes(self, parts: Sequence[PartProfile]) -> float:
        matmuls = self.results.manifest.settings.model.matmuls
        return sum(FLOAT * math.prod(matmuls.get(part.name, [0])) * (part.calls or 0) for part in parts)

    def reading_ms(self, parts: Sequence[PartProfile]) -> float:
        """Return the time for the parts' weights to come from DRAM, or 0 without a ceiling."""
        ceilings = self.results.ceilings
        return 1000 * self.weight_bytes(parts) / ceilings.dram if ceilings else 0

    def removing(self, name: str) -> "Bound":
        """Return the bound on a proposal that does away with a whole part."""
        return Bound(self, self.after_repairs_ms(self.parts(name)), self.parts(name))

    def calls_library(self, *names: str) -> bool:
        """Return whether cuBLAS computes any of these parts, whose kernels a team can't edit."""
        return any(part.in_library for part in self.parts(*names))

    def function(self, part: str) -> str:
        """Return the host function of a part, with its place in the team's own folders."""
        return self._defined(function_of(part), part)

    def kernel(self, part: str) -> str:
        """Return a part's main kernel likewise, or its host function if it has no kernel of the team's."""
        own = [found for found in self.parts(part) if not found.in_library]
        return self._defined(own[0].main.kernel, part) if own else self.function(part)

    def _defined(self, name: str, part: str) -> str:
        source = self.results.sources[next((p.variant for p in self.parts(part)), self.best.host.variant)]
        place = source.code.definition(name)
        return f"`{brief(name, 70)}`{in_brackets(spots_at([place] if place else []), source)}"

    def call_lines(self, part: str, which: slice = slice(None)) -> str:
        """Return the lines of gpt2.cuh that call a part's op, in brackets, or nothing."""
        source = self.results.sources[self.best.host.variant]
        places = [place for place in source.code.uses(function_of(part)) if place.file == MODEL]
        return in_brackets(spots_at(sorted(places)[which]), source)


@dataclass(frozen=True)
class Bound:
    """The most that one proposal could save at one shape, beyond what simple repairs would."""

    basis: Basis
    profiled_ms: float
    parts: Sequence[PartProfile] = ()  # those that it would change
    host_repairs_ms: float = 0  # what repairing the host code would save first

    @property
    def ms(self) -> float:
        return self.basis.best.profile.within_pass(self.profiled_ms)

    @property
    def left_ms(self) -> float:
        return self.basis.after_repairs_ms(self.parts)

    @property
    def share(self) -> float:
        return self.ms / self.basis.ms

    @property
    def cost_ms(self) -> float:
        return sum(part.ms for part in self.parts)

    @property
    def gain(self) -> str:
        """The saving against today's code, and beyond the simple repairs where those overlap with it."""
        repairs = self.host_repairs_ms + self.cost_ms - self.left_ms
        if not self.host_repairs_ms and self.left_ms >= SLIGHT * self.cost_ms:
            return duration(self.ms)
        today = duration(self.basis.best.profile.within_pass(self.profiled_ms + repairs))
        if self.parts and self.profiled_ms >= self.left_ms:  # the parts go, so they need no repair
            return f"{today} of today's pass, or {duration(self.ms)} after those repairs"
        return f"{duration(self.ms)} beyond those repairs; the two together, {today}"

    @property
    def cost(self) -> str:
        """The parts' time, and what simple repairs would leave of it. Each estimated repair is named."""
        now = f"{duration(self.cost_ms)}{at(self.basis.shape)}"
        if self.left_ms >= SLIGHT * self.cost_ms:
            return now
        found = [after_repairs(part, self.basis.results) for part in self.parts]
        untried = sorted((fault for own in found for fault in own.untried), key=lambda fault: -fault.part_ms)
        if not untried:
            return f"{now}, or {duration(self.left_ms)} with the measured repairs"
        main = [fault.name for fault in untried if not fault.part.is_side_kernel]
        names = (fault.name if fault.name in main else kernel_of(fault.part) for fault in untried)
        measured = "the measured repairs, and " if any(own.measured for own in found) else ""
        faults = listed(dict.fromkeys(names))
        return f"{now}, or an estimated {duration(self.left_ms)} after {measured}repairing {faults}"

    @property
    def tuning(self) -> str | None:
        """Say so if a fault beyond the simple ones holds the part back, and the saving includes it."""
        cause = limiter_of(max(self.parts, key=lambda part: part.ms), self.basis.results)
        if not (cause and cause.is_main_fault and not cause.is_simple):
            return None
        return f"Part of that is due to {cause.name}, which tuning alone might remove."


def bases_of(results: Results, assignment: Assignment) -> list[Basis]:
    combinations = (best_combination(results, shape) for shape in results.main_shapes)
    return [Basis(results, assignment, best) for best in combinations if best and best.host.whole_pass]


def combination_name(best: Combination) -> str:
    """Return text such as "req_1 with req_3's softmax"."""
    loans = [
        f"{named(variant)}'s {listed(g for g, donor in best.borrowed.items() if donor.variant == variant)}"
        for variant in dict.fromkeys(donor.variant for donor in best.borrowed.values())
    ]
    return named(best.host.variant) + (f" with {listed(loans)}" if loans else "")
