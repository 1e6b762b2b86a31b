"""What memcheck, initcheck or synccheck finds in a kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from gpt2_prof.diagnoses.correctness.wrong_result import WrongResult
from gpt2_prof.diagnoses.lines import Spot, in_brackets, lines_of_hazard
from gpt2_prof.diagnoses.problem import Problem, TopicKey, Urgency, VariantCase, VariantProblem
from gpt2_prof.diagnoses.repairs import CHECK_THE_INDEX
from gpt2_prof.exports.hazards import Hazard
from gpt2_prof.runs.checks import Symptom
from gpt2_prof.workspace.assignment import Assignment

# By tool: what the kernel does, and the repair.
FINDINGS = {
    "memcheck": ("accesses memory out of bounds or misaligned", CHECK_THE_INDEX),
    "initcheck": ("reads memory that nothing has written", "Write it first, or mask the read."),
    "synccheck": (
        "has a barrier that not all threads reach",
        "Move the barrier out of the branch, and let no thread return before it.",
    ),
}


@dataclass(frozen=True)
class BadAccess(VariantProblem):
    hazard: Hazard

    urgency = Urgency.SANITIZER
    tools = tuple(FINDINGS)

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        return (
            cls(case, hazard) for hazard in case.results.hazards[case.variant] if hazard.tool in cls.tools
        )

    def locate(self) -> list[Spot]:
        return lines_of_hazard(self.hazard)

    def is_symptom(self, others: Sequence[Problem]) -> bool:
        """A wrong result may name the same line. And a read of an unwritten output is the writer's fault."""
        named = {
            spot
            for other in others
            if isinstance(other, WrongResult) and other.suspect
            for spot in other.spots
        }
        unwritten = any(
            check.symptom is Symptom.UNWRITTEN for check in self.case.results.checks[self.variant]
        )
        return not named.isdisjoint(self.spots) or (unwritten and self.hazard.tool == "initcheck")

    @property
    def step(self) -> str:
        return self.hazard.tool

    @property
    def topic(self) -> TopicKey:
        return self.hazard, *self.places

    @property
    def headline(self) -> str:
        if not self.hazard.kernel:
            return f"It fails {self.hazard.tool}."
        what, _ = FINDINGS[self.hazard.tool]
        return f"`{self.hazard.kernel}` {what}{in_brackets(self.spots, self.case.source)}."

    @property
    def repair(self) -> str:
        return FINDINGS[self.hazard.tool][1]

    @property
    def checker_output(self) -> str:
        hazard = self.hazard
        what = f"race between {hazard.what} and {hazard.other_what}" if hazard.other_what else hazard.what
        return f"{hazard.tool}: {what}."
