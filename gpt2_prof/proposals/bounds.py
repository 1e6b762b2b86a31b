"""The pass that a proposal would improve, and the most that it could save there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.changes import Combination, best_combination
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import FLOAT, Shape
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import at, listed, named
from gpt2_prof.proposals.repaired import after_repairs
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

    def time_and_share(self, ms: float) -> str:
        """Return text such as "2 ms at 4×64, 10% of the pass"."""
        share = self.best.profile.within_pass(ms) / self.ms
        whole = "the combined pass" if self.best.borrowed else "the pass"
        return f"{duration(ms)}{at(self.shape)}, {percent(share)} of {whole}"


@dataclass(frozen=True)
class Bound:
    """The most that one proposal could save at one shape, beyond what simple repairs would."""

    basis: Basis
    profiled_ms: float
    parts: Sequence[PartProfile] = ()  # those that it would change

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
    def cost(self) -> str:
        return self.basis.time_and_share(self.cost_ms)

    @property
    def repairs(self) -> str | None:
        """A sentence on what simple repairs would leave of the parts, if they would save anything."""
        if self.left_ms >= 0.97 * self.cost_ms:
            return None
        found = [after_repairs(part, self.basis.results) for part in self.parts]
        faults = sorted((fault for own in found for fault in own.untried), key=lambda fault: -fault.part_ms)
        names = listed(dict.fromkeys(f.name for f in faults if f.part_ms >= 0.1 * faults[0].part_ms))
        left = f"{duration(self.left_ms)} of the {duration(self.cost_ms)}"
        if any(own.measured for own in found):
            if not faults:
                return f"The repairs that were measured on a copy leave {left}."
            names += ", beyond the repairs that were measured on a copy,"
        return f"Repairing {names} would leave an estimated {left}, and the bound grows if it leaves more."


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
