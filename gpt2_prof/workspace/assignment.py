"""The term's assignment. Its lists and numbers change, so they are data: see assignment.toml."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field, ValidationError

from gpt2_prof.core import InputError, Precision, Variant
from gpt2_prof.ops import OP_OF_PART
from gpt2_prof.workspace.config import OverlayConfig, Section, first_problem, read_toml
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
    milestone: int = 2  # the one that asks for it or offers it
    points: int = 0
    one_of: str = ""  # of the overlays that share this word, only one earns points
    against: str | None = None
    changes_output: bool = False


class ProposalRules(Section):
    fewest: int = Field(default=2, ge=0)
    most: int = Field(default=4, ge=0)
    barred: list[str] = Field(default=[])


class Assignment(Section):
    course: str = ""
    milestone: str = Field(pattern=r"^[\w.-]{1,20}$")
    overlays: dict[str, Overlay] = Field(default={})
    optional_points: int = 0  # the fewest that the last milestone's optional overlays must earn
    proposals: ProposalRules = ProposalRules()

    def required_at(self, milestone: int) -> list[str]:
        return [name for name, one in self.overlays.items() if one.required and one.milestone == milestone]

    def overlays_of(self, variant: Variant) -> list[Overlay]:
        """The overlays of a variant or stack that the assignment knows."""
        return [self.overlays[name] for name in variant.overlays if name in self.overlays]

    def techniques_of(self, variant: Variant) -> list[str]:
        return [overlay.technique for overlay in self.overlays_of(variant)]


def _configured(name: str, settings: OverlayConfig, assignment: Assignment) -> Overlay:
    """A folder that is given another technique takes its title and rules, and keeps its own points."""
    overlay = assignment.overlays.get(name) or Overlay(title=name, technique="")
    if settings.technique and settings.technique != overlay.technique:
        alike = (one for one in assignment.overlays.values() if one.technique == settings.technique)
        model = next(alike, Overlay(title=settings.technique, technique=settings.technique))
        overlay = overlay.model_copy(update=model.model_dump(include={"title", "applies_to", "precision"}))
    return overlay.model_copy(update=settings.model_dump(exclude_none=True))


def load_assignment(project: Project) -> Assignment:
    path = project.path(project.config.assignment) if project.config.assignment else BUNDLED
    try:
        assignment = Assignment.model_validate(read_toml(path))
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}; start from a copy of {BUNDLED}") from error
    own = {name: _configured(name, one, assignment) for name, one in project.config.overlays.items()}
    return assignment.model_copy(update={"overlays": assignment.overlays | own})
