"""The copy of a workspace from which a run builds its stacks, whatever the team has edited since."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from gpt2_prof.core import BASELINE, InputError, Variant
from gpt2_prof.core.records import read_record, write_record
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.toolchain.build import BuildOptions
from gpt2_prof.toolchain.discovery import find_toolkit
from gpt2_prof.workspace.sources import Sources, is_outside, source_files
from gpt2_prof.workspace.variants import Workspace


class StackRecipe(BaseModel):
    """What building a stack needs beside the sources."""

    root: Path
    baseline: Path
    overlays: list[str]  # those that may be stacked
    purposes: dict[str, list[str]] = {}  # the parts that each overlay's technique is for
    steps: list[str]
    all_generate: bool
    nvcc: Path
    include: list[Path]
    flags: list[str]

    def options(self, settings: Settings) -> BuildOptions:
        """Return the build's options, with the compiler of the other variants if this machine has it."""
        chosen = {"nvcc": str(self.nvcc)} if os.access(self.nvcc, os.X_OK) else settings.tool_paths
        return BuildOptions(find_toolkit(chosen), settings.arch, tuple(self.include), tuple(self.flags))


@dataclass(frozen=True, kw_only=True)
class KeptWorkspace(Workspace):
    """A workspace that reads the run's copy. Only headers beyond it are read where they lie."""

    copy: Path

    @classmethod
    def of(cls, run: RunFolder, recipe: StackRecipe) -> "KeptWorkspace":
        return cls(recipe.root, recipe.baseline, copy=run.kept_workspace)

    def kept(self, own: Path) -> Path:
        """Return where a file or folder of the team's is kept. The baseline may lie outside the root."""
        if own.is_relative_to(self.baseline):
            return self.copy / BASELINE / own.relative_to(self.baseline)
        return self.copy / "root" / own.relative_to(self.root)

    def _own(self, kept: Path) -> Path:
        if kept.is_relative_to(self.copy / BASELINE):
            return self.baseline / kept.relative_to(self.copy / BASELINE)
        return self.root / kept.relative_to(self.copy / "root")

    def _copied(self, overlays: Sequence[str]) -> list[Path]:
        return list(map(self.kept, super()._copied(overlays)))

    def _origin(self, name: str, overlays: Sequence[str]) -> Path:
        origin = super()._origin(name, overlays)
        return origin if is_outside(name) or origin.is_relative_to(self.copy) else self.kept(origin)

    def overlay_files(self, overlay: str) -> dict[str, Path]:
        return Workspace(self.kept(self.root), self.baseline).overlay_files(overlay)

    def sources(self, variant: Variant, entry_points: Sequence[str] = ()) -> Sources:
        """Return the kept files, with the team's own as their origins."""
        sources = super().sources(variant, entry_points)
        return replace(sources, origins={name: self._own(path) for name, path in sources.origins.items()})


def keep_workspace(run: RunFolder, recipe: StackRecipe, variants: Iterable[Sources]) -> None:
    """Copy the overlays' folders into the run, whole: a stack may include a file that no variant does."""
    contents: dict[Path, bytes] = {}
    for folder in (recipe.baseline, *(recipe.root / f"kernels_{name}" for name in recipe.overlays)):
        with suppress(InputError, OSError):  # of a whole library, the files that are included must do
            contents |= {path: path.read_bytes() for path in source_files(folder).values()}
    for sources in variants:  # as they were built, even if they have been edited since
        contents |= {sources.origins[name]: data for name, data in sources.contents.items()}
    workspace = KeptWorkspace.of(run, recipe)
    for own, data in contents.items():
        workspace.kept(own).parent.mkdir(parents=True, exist_ok=True)
        workspace.kept(own).write_bytes(data)
    write_record(run.stack_recipe, recipe)


def read_recipe(run: RunFolder) -> StackRecipe:
    if not run.stack_recipe.is_file():
        raise InputError("the run's build/ folder has lost the sources to stack; start a new run")
    return read_record(run.stack_recipe, StackRecipe, "start a new run")
