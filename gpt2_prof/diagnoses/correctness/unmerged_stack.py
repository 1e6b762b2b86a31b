"""Overlays that don't work together as they are. The team wrote no such code, so it fails no variant."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.stacking import IdleFile, idle_files, new_failures
from gpt2_prof.core import BASELINE
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import brief, capital, listed
from gpt2_prof.diagnoses.problem import Urgency, VariantCase, VariantProblem
from gpt2_prof.runs.stacks import RefusedStack, StackLoss, how_to_merge, problems_of
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.config import FINAL


@dataclass(frozen=True)
class UnmeasuredStack(VariantProblem):
    stack: RefusedStack

    urgency = Urgency.WARNING

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        manifest = case.results.manifest
        return (cls(case, stack) for stack in manifest.refused_stacks if case.record is manifest.variants[-1])

    @property
    def variant(self) -> str:
        return next((loss.overlay for loss in self.stack.losses), BASELINE)

    @property
    def measured_place(self) -> Place | None:
        return next((Place(loss.file, loss.line) for loss in self.stack.losses), None)

    @property
    def headline(self) -> str:
        return f"The stack {self.stack.name} was not measured: {self.stack.problem}."

    @property
    def repair(self) -> str:
        return f"To combine them, {self.stack.remedy}."


@dataclass(frozen=True)
class LossyStack(VariantProblem):
    """A stack that the team named, and that lacks something of one of its overlays."""

    losses: list[StackLoss]

    urgency = Urgency.WARNING

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        if losses := case.record.stack.losses:
            yield cls(case, losses)

    @property
    def measured_place(self) -> Place:
        return Place(self.losses[0].file, self.losses[0].line)

    @property
    def headline(self) -> str:
        return f"A stack that you name is its folders copied in order, so {problems_of(self.losses)}."

    @property
    def repair(self) -> str:
        return f"To keep it all, {how_to_merge(self.losses)}."


@dataclass(frozen=True)
class UnusedInStack(VariantProblem):
    """Kernels that the build of a stack has, and that its trace lacks."""

    idle: IdleFile

    urgency = Urgency.WARNING
    repair = "Copy the overlays into one new folder, and launch those kernels there."

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        """The last milestone's path drops kernels on purpose, where others are faster."""
        results, record = case.results, case.record
        if not (record.stack.losses or (record.automatic and results.manifest.settings.milestone == FINAL)):
            yield from (cls(case, idle) for idle in idle_files(results, case.variant))

    @property
    def measured_place(self) -> Place:
        return self.case.source.own(Place(self.idle.file, 0))

    @property
    def headline(self) -> str:
        return f"By its trace, the stack {self.idle.problem}."


@dataclass(frozen=True)
class FailedStack(VariantProblem):
    """A stack that the run chose, and that fails a step which none of its overlays fails."""

    steps: list[str]

    urgency = Urgency.WARNING

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        if steps := new_failures(case.results, case.variant):
            yield cls(case, steps)

    @property
    def headline(self) -> str:
        overlays = listed(self.case.record.variant.overlays)
        return (
            f"gpt2prof put {overlays} together, and that stack fails {listed(self.steps)}, which none of "
            "them fails alone. It is not code that you hand in."
        )

    @property
    def checker_output(self) -> str:
        return capital(brief(self.case.record.steps[self.steps[0]].detail))

    @property
    def repair(self) -> str:
        record = self.case.record
        files = listed(record.origins.get(file, file) for file in record.changed)
        return f"To combine them, copy {files} into one new folder, and run `gpt2prof verify` on that."
