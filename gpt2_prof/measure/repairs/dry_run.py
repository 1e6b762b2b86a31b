"""Compiling a run's repairs and writing their patches, without a GPU and so without a verdict."""

from pathlib import Path

from gpt2_prof.core.processes import Say
from gpt2_prof.measure.repairs.plan import EditedCopy, RepairPlan
from gpt2_prof.toolchain.build import Build, build_all


def write_untried(plan: RepairPlan, folder: Path, say: Say, jobs: int | None = None) -> dict[EditedCopy, str]:
    """Write a patch for each edit that compiles. Return each edit's first error, or nothing for those."""
    copies = [copy for own in plan.copies.values() for copy in own]
    names = {id(copy.sources): copy.name for copy in copies}

    def describe(build: Build) -> str:
        return f"{names[id(build.sources)]}: {'built' if build.ok else 'does not compile'}"

    options = plan.recipe.options(plan.results.manifest.settings)
    builds = dict(
        zip(copies, build_all([c.sources for c in copies], options, jobs, say, describe), strict=True)
    )
    for copy, build in builds.items():
        if build.ok:
            copy.write_patch(folder / f"{copy.name}.untried.patch")
    return {copy: "" if build.ok else build.errors[0] for copy, build in builds.items()}
