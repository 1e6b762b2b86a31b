"""What a run keeps so that it can build its variants again, whatever the team has edited since."""

import os
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel

from gpt2_prof.core import InputError
from gpt2_prof.core.records import read_record, write_record
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Settings, VariantRecord
from gpt2_prof.toolchain.build import BuildOptions
from gpt2_prof.toolchain.discovery import find_toolkit
from gpt2_prof.workspace.assignment import Assignment, load_assignment
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.sources import Sources, is_file

NEW_RUN = "use the run that `gpt2prof run` or `submit` made, or start a new one"


class RepairRecipe(BaseModel):
    nvcc: Path
    include: list[Path]
    flags: list[str]
    assignment: Assignment
    search: dict[str, tuple[Path, ...]] = {}  # this and the next are by variant, as in Sources
    outside: dict[str, tuple[str, ...]] = {}

    @classmethod
    def of(cls, options: BuildOptions, assignment: Assignment, every: Iterable[Sources]) -> "RepairRecipe":
        by_name = {sources.variant.name: sources for sources in every}
        return cls(
            nvcc=options.toolkit.nvcc,
            include=list(options.include),
            flags=list(options.extra_flags),
            assignment=assignment,
            search={name: sources.search for name, sources in by_name.items()},
            outside={name: sources.outside for name, sources in by_name.items()},
        )

    @classmethod
    def read(cls, run: RunFolder, settings: Settings) -> "RepairRecipe":
        """Return the run's recipe. For a run without one, the settings of the project at hand stand in."""
        if run.repair_recipe.is_file():
            return read_record(run.repair_recipe, cls, "start a new run")
        project = Project.here()
        return cls.of(BuildOptions.of(project, settings.arch), load_assignment(project), ())

    def keep(self, run: RunFolder) -> None:
        write_record(run.repair_recipe, self)

    def options(self, settings: Settings) -> BuildOptions:
        """Return the build's options, with the run's own compiler if this machine has it."""
        chosen = {"nvcc": str(self.nvcc)} if os.access(self.nvcc, os.X_OK) else settings.tool_paths
        return BuildOptions(find_toolkit(chosen), settings.arch, tuple(self.include), tuple(self.flags))

    def sources(self, run: RunFolder, record: VariantRecord) -> Sources:
        origins = {name: Path(record.origins.get(name, name)) for name in record.files}
        search, outside = self.search.get(record.name, ()), self.outside.get(record.name, ())
        return Sources(record.variant, _staged(run, record), origins, search, outside)


def _staged(run: RunFolder, record: VariantRecord) -> dict[str, bytes]:
    contents = {}
    for name, digest in record.files.items():
        path = run.sources(record.name) / name
        contents[name] = path.read_bytes() if is_file(path) else b""
        if sha256(contents[name]).hexdigest() != digest:
            raise InputError(f"the run's own copy of {name} for {record.name} is lost or changed; {NEW_RUN}")
    return contents


def require_sources(run: RunFolder, manifest: Manifest) -> None:
    """Refuse a run that does not hold its variants' files exactly as they were measured."""
    if manifest.kind != "whole":
        raise InputError(f"{run.path.name} is a sweep or a run with --op; name a whole run")
    if manifest.origin == "imported":
        raise InputError(f"{run.path.name} was imported, so it has no sources to repair; {NEW_RUN}")
    if not all(run.sources(record.name).is_dir() for record in manifest.asked_for):
        raise InputError(
            f"{run.path.name} lacks the exact sources in build/, as a packed run does, so no patch for it "
            f"would apply; {NEW_RUN}"
        )
    for record in manifest.asked_for:
        _staged(run, record)
