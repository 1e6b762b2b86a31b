"""A kernel that prints."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.core.places import Place
from gpt2_prof.core.units import large_count
from gpt2_prof.core.words import counted
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot, spots_at
from gpt2_prof.diagnoses.offers import Gauge, Offer
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.spills import Spills
from gpt2_prof.source.rewriting.prints import without_prints

PRINTED_LINES = Gauge("lines printed in a pass", large_count, lambda profile: profile.printed_lines, "timing")


@dataclass(frozen=True)
class Printing(KernelProblem):
    printed_lines: int | None  # in a pass, from all kernels. A full buffer drops the rest.

    name = "printing"
    mechanism = "A kernel's `printf` writes to one buffer for the whole GPU, and holds up its warp."
    suggestion = "Remove the `printf`, or put it behind a macro."
    is_simple = is_oversight = in_any_kernel = True

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        """A printf that only reports errors costs nothing, so something must show that it ran."""
        part, c, lines = case.part, case.part.counters, case.own_profile.printed_lines
        local_sectors = c.local_sectors if c else None  # printf takes its arguments through local memory
        if lines == 0 or local_sectors == 0:
            return
        if lines is None and not (local_sectors and (part.of_floor or 1) <= 0.2):
            return
        facts = case.source.record.kernels.get(case.kernel)
        if facts.prints if facts else _calls_of_printf(case):
            # With a unit at work, the kernel is slow for reasons of its own too.
            working = max([part.of_floor or 0, *(c.units.values() if c else ())])
            yield cls(case, max(0, 1 - working), lines)

    def hides(self, other: KernelProblem) -> bool:
        """The counters describe printf, and not the team's code."""
        return self.weight >= 0.5 or isinstance(other, Spills)

    @property
    def evidence(self) -> str:
        lines = self.printed_lines
        return f"a pass prints at least {counted(lines, 'line')}" if lines else "the kernel calls `printf`"

    def locate(self) -> list[Spot]:
        """A call in a branch that never ran has no counters."""
        calls, lines = _calls_of_printf(self.case), self.part.counters.lines if self.part.counters else ()
        ran = {(line.file, line.line) for line in lines if line.instructions}
        return spots_at([place for place in calls if place in ran] or calls)

    def offer(self) -> Offer:
        places = [call.place for call in self.case.source.code.device_calls(self.case.kernel)]
        return Offer("printf", without_prints(self.case.written, places), PRINTED_LINES)


def _calls_of_printf(case: PartCase) -> list[Place]:
    return [call.place for call in case.source.code.device_calls(case.kernel) if call.name == "printf"]
