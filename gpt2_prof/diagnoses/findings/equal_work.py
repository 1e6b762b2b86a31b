"""Two parts with the same FLOPs and different times: fc and fcproj, or attention's two products."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Self

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration, number, times
from gpt2_prof.core.words import at, named
from gpt2_prof.diagnoses.finding import PassFinding, with_right_parts
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.time_lost import diagnose
from gpt2_prof.ops import short_label
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class EqualWork(PassFinding):
    cause: KernelProblem = field(kw_only=True)  # of the slower part, and not of the faster
    fast: PartProfile

    @classmethod
    def detect(cls, results: Results, assignment: Assignment) -> Iterator[Self]:
        for shape, names in product(results.main_shapes, (("fc", "fcproj"), ("qk", "pv"))):
            seen = set()
            for profile in with_right_parts(results, shape, names):
                if len(pair := profile.among(names)) < 2:
                    continue
                fast, slow = sorted(pair, key=lambda part: part.ms)
                inherited = slow.signature in seen
                seen.add(slow.signature)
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
            limit = f"{fault.name}, at {number(fault.sectors)} sectors a load against {number(control)}"
        return (
            f"They take {duration(slow.ms)} and {duration(fast.ms)}{at(slow.shape)}, for the same FLOPs and "
            f"bytes. Only the slower is limited by {limit}."
        )
