"""What the rules and the verifier warn of, and what a run has no result for. None of it fails a variant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.stacking import lost_files
from gpt2_prof.core import BASELINE
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import brief, capital, listed
from gpt2_prof.diagnoses.problem import Problem, Urgency, VariantCase, VariantProblem
from gpt2_prof.diagnoses.settling import settled
from gpt2_prof.runs.checks import Check, first_warnings
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.config import FINAL


@dataclass(frozen=True)
class RuleWarning(VariantProblem):
    result: RuleResult

    urgency = Urgency.WARNING

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        """A stack that the run chose answers to no rule, and HiddenFile tells of covered files."""
        results = () if case.record.automatic else case.results.rules[case.variant]
        warnings = (rule for rule in results if rule.level == "warning" and rule.rule != "covered-files")
        return (cls(case, rule) for rule in filter(None, (settled(own, case) for own in warnings)))

    def is_symptom(self, others: Sequence[Problem]) -> bool:
        """A call whose cost was measured needs no warning from its source alone."""
        return any(self.place in other.places for other in others if other.ms is not None)

    @property
    def measured_place(self) -> Place | None:
        return next(iter(self.result.places), None)

    @property
    def headline(self) -> str:
        return f"check: {self.result.problem}."

    @property
    def repair(self) -> str:
        return f"{capital(self.result.remedy or 'see whether that is what you meant')}."


@dataclass(frozen=True)
class HiddenFile(VariantProblem):
    """A file that one overlay of a stack changes, and a later one replaces."""

    file: Place
    lower: str
    upper: str

    urgency = Urgency.WARNING
    repair = "Merge the two versions in a folder of their own."

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        results = case.results
        faster_was_chosen = case.record.automatic and results.manifest.settings.milestone == FINAL
        # LossyStack tells of the losses that the run has recorded.
        for file, lower, upper in () if case.record.stack.losses else lost_files(results, case.variant):
            if not faster_was_chosen or results.adds_cache(upper):
                yield cls(case, results.sources[lower].own(Place(file, 1)), lower, upper)

    @property
    def measured_place(self) -> Place:
        return self.file

    @property
    def headline(self) -> str:
        return (
            f"{self.upper} replaces {self.file.file}, so the stack loses what {self.lower} does in that file."
        )


@dataclass(frozen=True)
class VerifierWarning(VariantProblem):
    check: Check

    urgency = Urgency.WARNING

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        return (cls(case, check) for check in first_warnings(case.results.checks[case.variant]))

    @property
    def headline(self) -> str:
        return f"verify: {self.check.describe()}"

    @property
    def aside(self) -> str:
        """An op that fails its usual cases is not given the hard inputs."""
        untried = listed(
            variant
            for variant, checks in self.case.results.checks.items()
            if self.check.hard and all(check.site != self.check.site for check in checks)
            if any(check.op == self.check.op and not check.passed for check in checks)
        )
        return untried and f"This input was not tried in {untried}, where the op fails other cases."

    @property
    def repair(self) -> str:
        return (
            "GPT-2 needs no change; other models might."
            if self.check.hard
            else "Write all that is read later."
        )


@dataclass(frozen=True)
class MissingResult(VariantProblem):
    name: str  # of the step
    reason: str

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        return (cls(case, name, step.detail) for name, step in case.record.steps.items() if step.due)

    @property
    def headline(self) -> str:
        return f"{self.name} has no result: {brief(self.reason) or 'it has not run yet'}."

    @property
    def repair(self) -> str:
        if self.case.results.manifest.can_resume:
            return "Once the cause is gone, resume the run. If one of its files is damaged, repeat it."
        return "Once the cause is gone, measure again."


@dataclass(frozen=True)
class MissingStack(VariantProblem):
    reason: str

    variant = BASELINE
    repair = "Once the cause is gone, resume the run."

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        manifest = case.results.manifest
        if (
            case.record is manifest.variants[-1]
            and manifest.stacking
            and manifest.stacking.state == "unavailable"
        ):
            yield cls(case, manifest.stacking.detail)

    @property
    def headline(self) -> str:
        return f"No stack was measured: {brief(self.reason)}."
