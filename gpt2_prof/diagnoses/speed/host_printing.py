"""Printed lines that no kernel accounts for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.core import BASELINE
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import at, counted
from gpt2_prof.diagnoses.lines import Spot, spots_at
from gpt2_prof.diagnoses.offers import Offer
from gpt2_prof.diagnoses.problem import Urgency, VariantCase, VariantProblem
from gpt2_prof.diagnoses.speed.printing import PRINTED_LINES, Printing
from gpt2_prof.diagnoses.time_lost import faults_in
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.source.rewriting.prints import PRINTS, without_prints
from gpt2_prof.workspace.assignment import Assignment


@dataclass(frozen=True)
class HostPrinting(VariantProblem):
    profile: Profile
    calls: set[Place]  # that could be the one

    urgency = Urgency.TIME
    repair = "Remove the printing."

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        profile, source = next(reversed(case.results.main_profiles(case.variant)), None), case.source
        if case.repeats_overlays or not (profile and profile.printed_lines):
            return
        if any(isinstance(fault, Printing) for fault in faults_in(profile, case.results)):
            return
        functions = ["gpt2_forward", *(op.function for op in MODEL_OPS.values())]
        calls = (call for function in functions for call in source.code.calls(function))
        places = {call.place for call in calls if call.name in PRINTS and not call.once}
        places = {place for place in places if place.file.startswith("kernels/")} or places
        if case.variant == BASELINE or not all(map(source.is_inherited, places)):
            yield cls(case, profile, places)

    def locate(self) -> list[Spot]:
        return spots_at(self.calls) if len(self.calls) == 1 else []

    @property
    def headline(self) -> str:
        return f"A pass prints {counted(self.profile.printed_lines or 0, 'line')}{at(self.profile.shape)}."

    def offer(self) -> Offer:
        return Offer("printf", without_prints(self.case.written, self.calls), PRINTED_LINES)
