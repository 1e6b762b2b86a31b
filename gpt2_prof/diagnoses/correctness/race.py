"""Two accesses to shared memory that no barrier orders, as racecheck finds them."""

from collections.abc import Sequence

from gpt2_prof.diagnoses.correctness.bad_access import BadAccess
from gpt2_prof.diagnoses.correctness.wrong_result import races_behind
from gpt2_prof.diagnoses.lines import cited, lines_of_hazard
from gpt2_prof.diagnoses.offers import Offer
from gpt2_prof.diagnoses.problem import Problem
from gpt2_prof.source.rewriting.barriers import RacingLines, with_barriers


class Race(BadAccess):
    tools = ("racecheck",)

    def is_symptom(self, others: Sequence[Problem]) -> bool:
        """A wrong result that it explains leaves the repair to it."""
        return False

    @property
    def strikes_in(self) -> list[str]:
        """The variants that have this race, and a result that varies where it runs."""
        results = self.case.results
        return [
            variant
            for variant, checks in results.checks.items()
            if any(self.hazard in races_behind(check, variant, results) for check in checks if check.varies)
        ]

    @property
    def only_writes(self) -> bool:
        return self.hazard.what == self.hazard.other_what == "Write"

    @property
    def headline(self) -> str:
        hazard, lines = self.hazard, [cited([spot], self.case.source) for spot in self.spots]
        opening = f"`{hazard.kernel}` has a race in shared memory"
        if not lines:
            return f"{opening}."
        if len(lines) == 2:
            own, other = hazard.what.lower(), (hazard.other_what or "").lower()
            accesses = f"the {own} at {lines[0]} and another thread's {other} at {lines[1]}"
            return f"{opening}: nothing orders {accesses}."
        if self.only_writes:
            return f"{opening}: at {lines[0]}, several threads write the same word."
        reader = "a thread of the same warp" if hazard.within_warp else "a thread"
        return f"{opening}: at {lines[0]}, {reader} may read a word before another has written it."

    @property
    def repair(self) -> str:
        barrier = "`__syncwarp()`" if self.hazard.within_warp else "`__syncthreads()`"
        if not self.spots:
            return f"Put {barrier} between the accesses."
        if len(self.spots) == 2:
            loop = (
                "; in a loop, also from the second back to the first" if self.hazard.what == "Write" else ""
            )
            return f"Put {barrier} between the two lines{loop}."
        if self.only_writes:
            return "Let one thread write it, or use an atomic."
        return f"Put {barrier} after each step, outside the branch."

    def offer(self) -> Offer:
        """One edit repairs all of a kernel's races, since racecheck fails it while any is left."""
        races = [
            RacingLines(lines[0].place, lines[-1].place, hazard.within_warp)
            for hazard in self.case.results.hazards[self.variant]
            if hazard.tool in self.tools and (lines := lines_of_hazard(hazard))
        ]
        needs_an_atomic = self.only_writes and len(self.spots) == 1
        edits = [] if needs_an_atomic else with_barriers(self.case.written, self.hazard.kernel, races)
        return Offer("barrier", edits)
