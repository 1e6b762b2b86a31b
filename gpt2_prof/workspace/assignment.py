"""The term's assignment. Its lists and numbers change, so they are data: see assignment.toml."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field, ValidationError

from gpt2_prof.core import InputError, Precision, Variant
from gpt2_prof.ops import OP_OF_PART
from gpt2_prof.workspace.config import Section, first_problem, read_toml
from gpt2_prof.workspace.project import Project

BUNDLED = Path(__file__).with_name("assignment.toml")

if TYPE_CHECKING:
    PartName = str
else:
    PartName = Literal[tuple(OP_OF_PART)]


# The two techniques that rules and findings single out.
CUBLAS, SPLIT_K = "cublas", "split-k"


class Overlay(Section):
    title: str
    technique: str
    applies_to: list[PartName] = Field(default=[])
    precision: Precision | None = None  # None where the assignment leaves it open
    required: bool = False


class ProposalRules(Section):
    fewest: int = Field(default=2, ge=0)
    most: int = Field(default=4, ge=0)
    barred: list[str] = Field(default=[])


class Assignment(Section):
    course: str = ""
    milestone: str = Field(pattern=r"^[\w.-]{1,20}$")
    overlays: dict[str, Overlay] = Field(default={})
    proposals: ProposalRules = ProposalRules()

    def overlays_of(self, variant: Variant) -> list[Overlay]:
        """The overlays of a variant or stack that the assignment knows."""
        return [self.overlays[name] for name in variant.overlays if name in self.overlays]

    def techniques_of(self, variant: Variant) -> list[str]:
        return [overlay.technique for overlay in self.overlays_of(variant)]


def load_assignment(project: Project) -> Assignment:
    path = project.path(project.config.assignment) if project.config.assignment else BUNDLED
    try:
        return Assignment.model_validate(read_toml(path))
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}; start from a copy of {BUNDLED}") from error
