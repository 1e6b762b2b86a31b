"""The commands that take kernels through the pipeline on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from gpt2_prof.cli import options
from gpt2_prof.cli.common import NO_WORKSPACE, NOT_YOURS, open_workspace, print_summary, print_table, say
from gpt2_prof.cli.options import switch
from gpt2_prof.cli.results import conclude, show_failed_checks, show_op_run, show_sweep, show_trials
from gpt2_prof.core import BASELINE, BUDGET_S, CheckFailed, InputError, Variant
from gpt2_prof.core.metrics import NcuSet
from gpt2_prof.core.processes import TIMEOUT_S
from gpt2_prof.core.words import listed

commands = typer.Typer()


@commands.command()
def doctor(workspace: options.WorkspaceDir = None) -> None:
    """Show what is found, what is missing, and the remedy.

    Example: gpt2prof doctor
    """
    from gpt2_prof.toolchain.doctor import Requirement, examine
    from gpt2_prof.workspace.project import Project
    from gpt2_prof.workspace.variants import Workspace

    project, refusal = Project.here(workspace), None
    try:
        space = Workspace.open(project, workspace)
        space.sources(Variant())
        detail = NO_WORKSPACE if space.is_bundled else str(space.root)
    except InputError as error:
        refusal, detail = error, str(error)
    findings = [Requirement("kernels", "build", not refusal, detail), *examine(project.config.tools.chosen())]
    rows = [[f.item, "found" if f.found else "MISSING", f.needed_for, f.detail] for f in findings]
    print_table(["", "", "needed for", "detail"], rows)
    if refusal:
        raise refusal
    if missing := [finding.item for finding in findings if finding.blocks_building]:
        raise InputError(
            f"gpt2prof can't work without a usable {', '.join(missing)}; the table has the remedy"
        )


@commands.command()
def build(
    variants: options.Variants = None,
    arch: options.Arch = None,
    workspace: options.WorkspaceDir = None,
    baseline: options.BaselineDir = None,
) -> None:
    """Compile variants, and show what each kernel needs. Needs no GPU.

    The table has registers, spills, shared memory, and the occupancy that they allow. An overlay's
    rows leave out the kernels that it shares with a baseline in the same table.

    Example: gpt2prof build req_1 req_1+req_3 --arch sm_86
    """
    from gpt2_prof.report.resources import HEADER, legend, resource_row
    from gpt2_prof.toolchain.build import Build, BuildOptions, build_all
    from gpt2_prof.toolchain.gpu import choose_arch
    from gpt2_prof.toolchain.resources import resources_of

    project, space, chosen = open_workspace(workspace, baseline, variants)
    building = BuildOptions.of(project, choose_arch(arch))
    say(f"Building {', '.join(variant.name for variant in chosen)} for {building.arch}")
    builds = build_all(
        [space.sources(variant) for variant in chosen], building, say=say, describe=Build.headline
    )
    typer.echo("\n".join(built.describe() for built in builds))
    needs = {built.sources.variant.name: resources_of(built) for built in builds if built.ok}
    shared = needs.get(BASELINE, ())
    if own := [
        (name, need) for name in needs for need in needs[name] if name == BASELINE or need not in shared
    ]:
        typer.echo()
        print_table(["Variant", *HEADER], ([name, *resource_row(need, building.arch)] for name, need in own))
        typer.echo(f"\n{legend((need for _, need in own), building.arch)}")
    if failed := [built.sources.variant.name for built in builds if not built.ok]:
        raise CheckFailed(f"{', '.join(failed)} did not compile; correct the lines above")


@commands.command()
def verify(
    variants: options.Variants = None,
    ops: options.Ops = None,
    shapes: options.Shapes = None,
    weights: options.Weights = None,
    timeout: options.Timeout = TIMEOUT_S,
    arch: options.Arch = None,
    workspace: options.WorkspaceDir = None,
    baseline: options.BaselineDir = None,
) -> None:
    """Compare each op and the logits with a float64 reference.

    4x64 and 1x35 are always tried, and then a hundred shapes that the course can reach.

    Example: gpt2prof verify req_0 --op matmul --shape 2x777
    """
    import tempfile

    from gpt2_prof.measure.engine.standby import standing_by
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
        ops=ops or (),
        typed=bool(variants),
    )
    require_gpu()
    with tempfile.TemporaryDirectory() as scratch, standing_by(request.torch_processes):
        run = prepare_run(request, Path(scratch), say)
        manifest = execute(run, ["verify"], say)
        show_failed_checks(run, manifest)
    for variant in manifest.variants:
        if variant.state("verify") == "passed":
            alone = f", for {listed(request.ops)} alone" if ops else ""
            typer.echo(
                f"{variant.name}: passed on {require_gpu().name}{alone}; {variant.steps['verify'].detail}"
            )
    if space.is_bundled:
        typer.echo(NOT_YOURS)
    conclude(manifest)


@commands.command()
def run(
    context: typer.Context,
    variants: options.Variants = None,
    ops: options.Ops = None,
    op_counters: options.OpCounters = False,
    milestone: options.Milestone = None,
    shapes: options.Shapes = None,
    generate: options.Generate = None,
    weights: options.Weights = None,
    counters: options.CounterSet = None,
    budget: options.Budget = BUDGET_S,
    timeout: options.Timeout = TIMEOUT_S,
    resume: options.Resume = None,
    fresh: Annotated[bool, switch("--fresh", "Resume nothing, and keep no earlier run's counters.")] = False,
    no_fix: options.NoFix = False,
    arch: options.Arch = None,
    workspace: options.WorkspaceDir = None,
    baseline: options.BaselineDir = None,
) -> None:
    """Build, check, verify, sanitize, time and profile on this machine's GPU.

    An interrupted run of the same sources and settings is resumed. With --op it takes seconds, and ends
    with the change since the last such run. Any other run ends by trying its most promising repairs.

    \b
    Examples:
      gpt2prof run baseline req_1+req_3 --shape 4x64
      gpt2prof run req_0 --op matmul --shape 4x64
    """
    from gpt2_prof.analysis.loading import load_results
    from gpt2_prof.measure.engine.standby import standing_by
    from gpt2_prof.measure.pipeline import execute
    from gpt2_prof.measure.prepare import RunRequest
    from gpt2_prof.measure.resume import amend, require_runnable, resume_or_prepare
    from gpt2_prof.measure.timing.op_choice import steps_for
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, PROFILE_STEPS, REPAIRS, SWEEP
    from gpt2_prof.toolchain.gpu import choose_arch, require_gpu
    from gpt2_prof.workspace.project import Project

    if resume:
        given = variants, shapes, weights, fresh, arch, baseline, generate, milestone, ops, op_counters
        options.refuse_with_resume(counters, budget, no_fix, *given)
        project = Project.here(workspace)
        folder = RunFolder.find(resume, project.runs_dir)
        require_runnable(folder.load())
        amend(folder, project.config.tools.chosen(), timeout)
    else:
        project, space, chosen = open_workspace(workspace, baseline, variants, milestone)
        request = RunRequest(
            project,
            space,
            chosen,
            choose_arch(arch),
            shapes,
            weights,
            counters or NcuSet.named,
            budget,
            timeout,
            steps=steps_for(ops, op_counters or bool(counters)),
            typed=bool(variants),
            ops=ops or (),
            generate=generate or (),
            tries_repairs=not no_fix,
        )
        gpu = require_gpu()
        context.with_resource(standing_by(request.torch_processes))
        folder = resume_or_prepare(request, fresh, say, gpu)
    manifest = execute(folder, (*CORRECTNESS_STEPS, *PROFILE_STEPS, REPAIRS, SWEEP), say)
    if manifest.kind != "whole":
        say(f"The run is in {folder.path}")
        (show_op_run if manifest.kind == "op" else show_sweep)(folder)
        return conclude(manifest)
    typer.echo(f"\nOn {require_gpu().name}:")
    results = load_results(folder)
    manifest = results.manifest
    print_summary(results)
    show_failed_checks(folder, manifest)
    show_trials(folder)
    steps = (item for variant in manifest.variants for item in variant.steps.items())
    if missing := ", ".join(sorted({name for name, step in steps if step.state == "unavailable"})):
        say(f"No result from {missing}; once the cause is fixed, `gpt2prof run --resume {folder.path.name}`")
    typer.echo(f"The run is in {folder.path}. Next: gpt2prof advise, or gpt2prof report --team NAME")
    return conclude(manifest)
