"""The commands that take kernels through the pipeline on this machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli.common import (
    Arch,
    BaselineDir,
    Budget,
    CounterSet,
    NcuSet,
    Resume,
    Shapes,
    Timeout,
    Variants,
    Weights,
    WorkspaceDir,
    open_workspace,
    print_table,
    refuse_with_resume,
    say,
)
from gpt2_prof.core.errors import CheckFailed, InputError
from gpt2_prof.core.processes import TIMEOUT_S
from gpt2_prof.core.timing import BUDGET_S

if TYPE_CHECKING:
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.runs.manifest import Manifest

commands = typer.Typer()


@commands.command()
def doctor(workspace: WorkspaceDir = None) -> None:
    """Show what is found, what is missing, and the remedy.

    Example: gpt2prof doctor
    """
    from gpt2_prof.toolchain.doctor import examine
    from gpt2_prof.workspace.project import Project

    findings = examine(Project.here(workspace).config.tools.chosen())
    rows = [[f.item, "found" if f.found else "MISSING", f.needed_for, f.detail] for f in findings]
    print_table(["", "", "needed for", "detail"], rows)
    if missing := [finding.item for finding in findings if finding.blocks_building]:
        raise InputError(f"kernels can't be built without {', '.join(missing)}; the table has the remedy")


@commands.command()
def build(
    variants: Variants = None, arch: Arch = None, workspace: WorkspaceDir = None, baseline: BaselineDir = None
) -> None:
    """Compile variants. Needs no GPU.

    Example: gpt2prof build req_1 req_1+req_3 --arch sm_86
    """
    from gpt2_prof.toolchain.build import BuildOptions, build_all
    from gpt2_prof.toolchain.gpu import choose_arch

    project, space, chosen = open_workspace(workspace, baseline, variants)
    options = BuildOptions.of(project, choose_arch(arch))
    say(f"Building {', '.join(variant.name for variant in chosen)} for {options.arch}")
    builds = build_all(
        [space.sources(variant) for variant in chosen],
        options,
        announce=lambda one: typer.echo(one.describe()),
    )
    if failed := [one for one in builds if not one.ok]:
        raise CheckFailed(
            f"{', '.join(one.sources.variant.name for one in failed)} did not compile; correct the lines "
            f"above"
        )


def show_failed_checks(run: "RunFolder", manifest: "Manifest") -> None:
    """The first failure of each op: the rest are mostly the same bug again."""
    from gpt2_prof.core.records import read_record
    from gpt2_prof.runs.records import Verification

    for variant in manifest.variants:
        if variant.state("verify") == "failed":
            checks = read_record(run.record(variant.name, "verify"), Verification).checks
            failures = [check for check in checks if not check.passed]
            for op in dict.fromkeys(check.op for check in failures):
                first, *others = (check for check in failures if check.op == op)
                more = f" ({len(others)} more of this op's cases fail.)" if others else ""
                typer.echo(f"{variant.name}: {first.describe()}{more}")


def conclude(manifest: "Manifest") -> None:
    """Set the exit status. A missing profiler is a remark; a variant not verified or timed is no success."""
    if failed := [f"{v.name} ({', '.join(v.failed_steps)})" for v in manifest.variants if v.failed_steps]:
        raise CheckFailed(f"failed: {', '.join(failed)}")
    for variant in manifest.variants:
        if variant.state("verify") != "passed":
            raise InputError(f"{variant.name} is not verified: {variant.steps['verify'].detail}")
        if variant.state("timing") == "unavailable":
            raise InputError(f"{variant.name} is not timed: {variant.steps['timing'].detail}")


@commands.command()
def verify(
    variants: Variants = None,
    shapes: Shapes = None,
    weights: Weights = None,
    timeout: Timeout = TIMEOUT_S,
    arch: Arch = None,
    workspace: WorkspaceDir = None,
    baseline: BaselineDir = None,
) -> None:
    """Compare each op and the logits with a float64 reference.

    4x64 and 1x35 are always tried, aligned and misaligned.

    Example: gpt2prof verify req_0 --shape 2x777
    """
    import tempfile

    from gpt2_prof.measure.pipeline import execute
    from gpt2_prof.measure.prepare import RunRequest, prepare_run
    from gpt2_prof.toolchain.gpu import choose_arch, require_gpu

    project, space, chosen = open_workspace(workspace, baseline, variants)
    request = RunRequest(
        project,
        space,
        chosen,
        choose_arch(arch),
        shapes,
        weights,
        timeout_s=timeout,
        steps=("build", "verify"),
    )
    require_gpu()
    with tempfile.TemporaryDirectory() as scratch:
        run = prepare_run(request, Path(scratch), say)
        manifest = execute(run, ["verify"], say)
        show_failed_checks(run, manifest)
    for variant in manifest.variants:
        if variant.state("verify") == "passed":
            typer.echo(f"{variant.name}: passed on {require_gpu().name}; {variant.steps['verify'].detail}")
    conclude(manifest)


@commands.command()
def run(
    variants: Variants = None,
    shapes: Shapes = None,
    weights: Weights = None,
    counters: CounterSet = NcuSet.named,
    budget: Budget = BUDGET_S,
    timeout: Timeout = TIMEOUT_S,
    resume: Resume = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start anew even if the same run was interrupted.")
    ] = False,
    arch: Arch = None,
    workspace: WorkspaceDir = None,
    baseline: BaselineDir = None,
) -> None:
    """Build, check, verify, sanitize, time and profile on this machine's GPU.

    An interrupted run of the same sources and settings is resumed.

    Example: gpt2prof run baseline req_1+req_3 --shape 4x64
    """
    from gpt2_prof.analysis.loading import load_results
    from gpt2_prof.measure.pipeline import execute
    from gpt2_prof.measure.prepare import RunRequest
    from gpt2_prof.measure.resume import amend, require_weights, resume_or_prepare
    from gpt2_prof.report.summary import summary_table
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, PROFILE_STEPS
    from gpt2_prof.toolchain.gpu import choose_arch, require_gpu
    from gpt2_prof.workspace.project import Project

    if resume:
        refuse_with_resume(counters, budget, variants, shapes, weights, fresh, arch, baseline)
        project = Project.here(workspace)
        folder = RunFolder.find(resume, project.runs_dir)
        require_weights(folder.load())
        amend(folder, project.config.tools.chosen(), timeout)
    else:
        project, space, chosen = open_workspace(workspace, baseline, variants)
        request = RunRequest(
            project, space, chosen, choose_arch(arch), shapes, weights, counters.value, budget, timeout
        )
        folder = resume_or_prepare(request, fresh, say, require_gpu())
    manifest = execute(folder, (*CORRECTNESS_STEPS, *PROFILE_STEPS), say)
    typer.echo(f"\nOn {require_gpu().name}:")
    print_table(*summary_table(load_results(folder)))
    show_failed_checks(folder, manifest)
    missing = {
        name
        for variant in manifest.variants
        for name, step in variant.steps.items()
        if step.state == "unavailable"
    }
    if missing:
        say(
            f"No result from {', '.join(sorted(missing))}; "
            f"once mended, `gpt2prof run --resume {folder.path.name}`"
        )
    typer.echo(f"The run is in {folder.path}. Next: gpt2prof report --team NAME")
    conclude(manifest)
