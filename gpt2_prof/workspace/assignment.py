"""The term's assignment. Its lists and numbers change, so they are data: see assignment.toml."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field, PrivateAttr, ValidationError

from gpt2_prof.core import InputError, Precision, Variant
from gpt2_prof.core.files import bundled
from gpt2_prof.ops import OP_OF_PART
from gpt2_prof.workspace.config import CONFIG_NAME, ConfigTable, OverlayConfig, first_problem, read_toml
from gpt2_prof.workspace.project import Project, is_workspace

BUNDLED = Path(__file__).with_name("assignment.toml")

if TYPE_CHECKING:
    PartName = str
else:
    PartName = Literal[tuple(OP_OF_PART)]


# The two techniques that rules and findings single out.
CUBLAS, SPLIT_K = "cublas", "split-k"


class Overlay(ConfigTable):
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


class ProposalRules(ConfigTable):
    fewest: int = Field(default=2, ge=0)
    most: int = Field(default=4, ge=0)
    barred: list[str] = Field(default=[])


class Assignment(ConfigTable):
    course: str = ""
    milestone: str = Field(pattern=r"^[\w.-]{1,20}$")
    overlays: dict[str, Overlay] = Field(default={})
    optional_points: int = 0  # the fewest that the last milestone's optional overlays must earn
    proposals: ProposalRules = ProposalRules()
    _listed: list[Overlay] = PrivateAttr(default=[])  # as they were before a team's own settings

    def model_post_init(self, _: object, /) -> None:
        self._listed = list(self.overlays.values())

    def required_at(self, milestone: int) -> list[str]:
        return [
            name
            for name, overlay in self.overlays.items()
            if overlay.required and overlay.milestone == milestone
        ]

    def overlays_of(self, variant: Variant) -> list[Overlay]:
        """The overlays of a variant or stack that the assignment knows."""
        return [self.overlays[name] for name in variant.overlays if name in self.overlays]

    def technique_of(self, name: str) -> str:
        """Return an overlay's technique, which is empty if the assignment does not know the overlay."""
        return self.overlays[name].technique if name in self.overlays else ""

    def techniques_of(self, variant: Variant) -> list[str]:
        return [overlay.technique for overlay in self.overlays_of(variant)]

    def overlay_for(self, technique: str) -> Overlay | None:
        """Return the first overlay that has this technique, or this title, however it is spelled."""

        def letters(text: str) -> str:
            return re.sub(r"[\W_]", "", text.lower())

        alike = (
            overlay
            for overlay in self._listed
            if letters(technique) in map(letters, (overlay.technique, overlay.title))
        )
        return next((overlay for overlay in alike if overlay.technique), None)

    def title_of(self, technique: str) -> str:
        return overlay.title if (overlay := self.overlay_for(technique)) else technique


def _configured(name: str, settings: OverlayConfig, assignment: Assignment) -> Overlay:
    """Apply a team's settings to an overlay.

    A folder that is given another technique takes its title and rules, and keeps its own points.
    """
    overlay = assignment.overlays.get(name) or Overlay(title=name, technique="")
    if settings.technique and settings.technique != overlay.technique:
        own = Overlay(title=settings.technique, technique=settings.technique)
        model = assignment.overlay_for(settings.technique) or own
        taken = {"technique", "title", "applies_to", "precision", "changes_output"}
        overlay = overlay.model_copy(update=model.model_dump(include=taken))
    return overlay.model_copy(update=settings.model_dump(exclude_none=True, exclude={"technique"}))


def typed_overlays(name: str) -> list[str]:
    """Return the parts of a variant's name as it was typed, such as `req_1+kernels_req_3/`."""
    return [part.strip().rstrip("/").removeprefix("kernels_") for part in name.split("+")]


def _refuse_cycles(overlays: Mapping[str, Overlay], path: Path) -> None:
    for first in overlays:
        chain = [first]
        while (overlay := overlays.get(chain[-1])) and overlay.against:
            basis = Variant.named("+".join(typed_overlays(overlay.against)))
            if chain[-1] in basis.overlays or basis.name in chain:
                circle = " against ".join([*chain, basis.name])
                raise InputError(
                    f"{path}: `against` goes in a circle ({circle}); remove one of those settings"
                )
            chain.append(basis.name)


def _own_overlays(project: Project, assignment: Assignment) -> dict[str, Overlay]:
    found, home = {}, project.config_dir
    for typed, settings in project.config.overlays.items():
        name, table = typed.removeprefix("kernels_"), f"{home / CONFIG_NAME}: [overlays.{typed}]"
        if is_workspace(home) and name not in assignment.overlays and not (home / f"kernels_{name}").is_dir():
            raise InputError(f"{table} has no folder kernels_{name}; correct the name, or remove the table")
        if empty := [key for key, value in settings if isinstance(value, str) and not value.strip()]:
            raise InputError(f"{table} has an empty `{empty[0]}`; fill it in, or remove the line")
        found[name] = _configured(name, settings, assignment)
    return found


def load_assignment(project: Project) -> Assignment:
    path = project.path(project.config.assignment) if project.config.assignment else BUNDLED
    try:
        assignment = Assignment.model_validate(read_toml(path))
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}; start from a copy of {BUNDLED}") from error
    overlays = assignment.overlays | _own_overlays(project, assignment)
    _refuse_cycles(overlays, project.config_dir / CONFIG_NAME if project.config.overlays else path)
    return assignment.model_copy(update={"overlays": overlays})


def with_bundled_titles(assignment: Assignment) -> Assignment:
    """Add the titles of gpt2prof's own folders that are no part of the course."""
    own = _own_overlays(Project.here(bundled()), assignment)
    return assignment.model_copy(update={"overlays": own | assignment.overlays})
