"""Two parts with the same FLOPs and different times: fc and fcproj, or attention's two products."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from gpt2_prof.analysis.changes import distinct_parts
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration, number, times
from gpt2_prof.core.words import at, named
from gpt2_prof.diagnoses.finding import PassFinding
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.time_lost import diagnose
from gpt2_prof.ops import noun, short_label
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class EqualWork(PassFinding):
    cause: KernelProblem = field(kw_only=True)  # of the slower part, and not of the faster
    fast: PartProfile

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        for profile in (p for shape in results.main_shapes for p in results.profiles_at(shape)):
            for names in (("fc", "fcproj"), ("qk", "pv")):
                if len(pair := profile.among(names)) < 2:
                    continue
                fast, slow = sorted(pair, key=lambda part: part.ms)
                inherited = not any(slow is part for part in distinct_parts(results, slow.name, slow.shape))
                if inherited or min(slow.ms / fast.ms, slow.kernel_ms / fast.kernel_ms) < 1.3:
                    continue
                shared = set(map(type, diagnose(fast, results)))
                for fault in diagnose(slow, results)[:1]:
                    if fault.is_main_fault and type(fault) not in shared:
                        yield cls(fault.case, slow.ms - fast.ms, fast, cause=fault)

    @property
    def headline(self) -> str:
        slow, fast = self.cause.part, self.fast
        return (
            f"In {named(self.variant)}, {short_label(slow.name)} takes {times(slow.ms / fast.ms)} as long as "
            f"{short_label(fast.name)} for the same work"
        )

    @property
    def detail(self) -> str:
        fault, slow, fast = self.cause, self.cause.part, self.fast
        limit, control = fault.name_and_evidence, fast.counters and fast.counters.sectors_per_request()
        if isinstance(fault, Uncoalesced) and fault.access == "load" and control:
            limit = f"{fault.name}, at {number(fault.sectors)} sectors each against {number(control)}"
        return (
            f"In {named(self.variant)}{at(slow.shape)}, {noun(slow.name)} takes {duration(slow.ms)} and "
            f"{noun(fast.name)} {duration(fast.ms)}, though both need the same FLOPs and bytes. Only the "
            f"slower is limited by {limit}."
        )
