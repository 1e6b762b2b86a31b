"""A step that failed, such as a build, where its own words are all that is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from gpt2_prof.core.words import brief
from gpt2_prof.diagnoses.lines import Spot, in_brackets
from gpt2_prof.diagnoses.problem import Problem, TopicKey, Urgency, VariantCase, VariantProblem
from gpt2_prof.runs.manifest import SANITIZERS, Step
from gpt2_prof.workspace.assignment import Assignment

STATEMENTS = {
    "build": "It does not compile",
    "verify": "It fails verification",
    "timing": "It crashes when timed",
    "window": "Its attention fails at one of the lengths at which the window is timed",
    "perplexity": "It fails on real text",
}
URGENCIES = {"build": Urgency.BUILD} | dict.fromkeys(SANITIZERS, Urgency.SANITIZER)


@dataclass(frozen=True)
class FailedStep(VariantProblem):
    name: str
    result: Step

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        return (
            cls(case, name, case.record.steps[name]) for name in case.record.failed_steps if name != "rules"
        )

    def is_symptom(self, others: Sequence[Problem]) -> bool:
        return any(isinstance(other, VariantProblem) and other.step == self.name for other in others)

    def locate(self) -> list[Spot]:
        return [Spot(self.result.place)] if self.result.place else []

    @property
    def urgency(self) -> Urgency:
        return URGENCIES.get(self.name, Urgency.WRONG)

    @property
    def topic(self) -> TopicKey:
        return tuple(self.places or [self.variant, self.name])

    @property
    def headline(self) -> str:
        if self.result.needed_arch:
            return f"It needs {self.result.needed_arch}, a newer GPU than this one."
        failure = STATEMENTS.get(self.name, f"It fails {self.name}")
        return f"{failure}{in_brackets(self.spots, self.case.source)}."

    @property
    def repair(self) -> str | None:
        return "Run it on such a GPU." if self.result.needed_arch else None

    @property
    def checker_output(self) -> str:
        return f"{self.name}: {brief(self.result.detail, 2000)}."
