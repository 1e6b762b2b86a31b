"""Arithmetic in FP64, of which GPT-2 needs none."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.counters import Counters, Unit
from gpt2_prof.analysis.factors import Factor
from gpt2_prof.analysis.limits import SATURATED
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.units import percent
from gpt2_prof.core.words import listed
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.lines import Spot, spots_at
from gpt2_prof.diagnoses.offers import Gauge, Offer
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.source.rewriting.doubles import in_single_precision


@dataclass(frozen=True)
class DoublePrecision(KernelProblem):
    busy: float | None  # the FP64 pipe
    instruction_share: float | None

    name = "double precision"
    mechanism = "One double, even a constant without `f`, turns each operation that it reaches into FP64."
    suggestion = "Give each constant an `f`, and call the float functions, such as `tanhf`."
    is_simple = is_oversight = True
    explains = (Factor.UNIT, Factor.INSTRUCTIONS, Factor.LATENCY)

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        """Without the FP64 counter, a busy SM and a double in the source are the evidence."""
        if (c := case.part.counters) is None or case.part.in_library:
            return
        share = ratio(c.of_lines("fp64_instructions"), c.of_lines("instructions"))
        weight = max(c.fp64_busy or 0, share or 0)
        unexplained = c.busiest is Unit.OTHER and {Unit.FP32, Unit.ISSUE} <= c.units.keys()
        if c.fp64_busy is None and unexplained and case.source.code.doubles(c.kernel):
            weight = c.units[Unit.OTHER]
        if weight >= 0.02:
            if (memory := c.memory_bound) >= SATURATED:
                weight = max(0.02, weight * min(1, weight / memory))  # the wait for memory hides it
            yield cls(case, min(1, weight), c.fp64_busy, share)

    @property
    def evidence(self) -> str:
        share = self.instruction_share
        seen = [f"{percent(share)} of its instructions are FP64"] if share else []
        seen += [f"the FP64 pipe is {percent(self.busy)} busy"] if self.busy else []
        return (
            listed(seen) or "the source computes in double, and the SM is busy with something other than FP32"
        )

    def locate(self) -> list[Spot]:
        """A double that is declared on one line may cost on another."""
        written = self.case.source.code.doubles(self.case.kernel)
        if not (counted_lines := self.case.hottest_lines("FP64 work", lambda line: line.fp64_instructions)):
            return spots_at(written)
        return [spot for spot in counted_lines if spot.place in written] or [
            *spots_at(written[:1]),
            *counted_lines,
        ]

    @property
    def aside(self) -> str:
        on_hopper = self.case.results.manifest.settings.arch.startswith("sm_90")
        return (
            "Delta's A40 runs FP64 at 1/64 of FP32's rate, so it would cost far more there."
            if on_hopper
            else ""
        )

    def offer(self) -> Offer:
        edits = in_single_precision(self.case.written, self.case.kernel)
        return Offer("float", edits, Gauge.of_counter(Counters.fp64_busy, self.part))
