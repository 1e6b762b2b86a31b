"""`sweep`: one variant, built and timed with many values of its own constants."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli import options
from gpt2_prof.cli.cluster import LOGIN_NODE_CORES, show_status
from gpt2_prof.cli.common import open_workspace, print_table, say
from gpt2_prof.cli.options import Text, Texts, argument, option, switch
from gpt2_prof.cli.results import conclude, show_sweep
from gpt2_prof.core import BUDGET_S, InputError
from gpt2_prof.core.processes import TIMEOUT_S
from gpt2_prof.core.words import counted

if TYPE_CHECKING:
    from gpt2_prof.cluster.site import Site
    from gpt2_prof.measure.sweep.plan import SweepRequest

commands = typer.Typer()

DEFINE = "A #define or constexpr, and its values; repeatable. FILE:NAME sets it in that file alone."
WHERE = "Keep only the configurations that meet this, such as 'BM % TM == 0'; repeatable."
OPS = "The op to time; repeatable. Default: those whose code changes, or else the whole pass."


def show_plan(request: "SweepRequest") -> None:
    for parameter in request.parameters:
        where = f"at {', '.join(parameter.places)}" if parameter.places else "with the compiler's -D"
        typer.echo(f"{parameter.name} is set {where}")
    typer.echo()
    print_table([axis.name for axis in request.axes], (list(values.values()) for values in request.values))
    beside = ", and the source as written" if len(request.planned()) > len(request.values) else ""
    typer.echo(f"\n{counted(len(request.values), 'configuration')}{beside}. Nothing was built.")


def queue(request: "SweepRequest", site: "Site", fresh: bool, wait: bool) -> None:
    from gpt2_prof.cluster import submission
    from gpt2_prof.core.files import cache_dir
    from gpt2_prof.core.locks import exclusive
    from gpt2_prof.core.processes import usable_cores
    from gpt2_prof.measure.sweep.plan import resume_or_prepare_sweep

    project = request.run.project
    submission.require_cluster(site, project.runs_dir)
    with exclusive(cache_dir() / "sweep.lock"):  # the same command in two terminals makes one sweep
        run = resume_or_prepare_sweep(request, fresh, say, jobs=min(LOGIN_NODE_CORES, usable_cores()))
    submission.queue_jobs(run, site, ["sweep"], project.home, {}, say, request.run.timeout_s)
    if wait:
        show_status(run, project, wait, None)
    else:
        typer.echo(f"The sweep is in {run.path}. Next: gpt2prof status")


@commands.command()
def sweep(
    variant: Annotated[str, argument("VARIANT", "baseline, a folder's suffix (req_0) or a stack.")],
    defines: Annotated[Texts, option("NAME=V1,V2", DEFINE, "-D", "--define")] = None,
    where: Annotated[Texts, option("CONDITION", WHERE)] = None,
    ops: Annotated[Texts, option("NAME", OPS, "--op")] = None,
    shapes: Annotated[
        Texts, option("BxT", "Default: the first in gpt2prof.toml, or else 4x64.", "--shape")
    ] = None,
    submit: Annotated[bool, switch("--submit", "Build here, and measure in one Slurm job.")] = False,
    dry_run: Annotated[
        bool, switch("--dry-run", "Print the configurations, or with --submit the job's script.")
    ] = False,
    fresh: Annotated[bool, switch("--fresh", "Start anew even if the same sweep is unfinished.")] = False,
    wait: Annotated[bool, switch("--wait", "With --submit, show the result when the job ends.")] = False,
    account: options.Account = None,
    site: options.SiteName = None,
    partition: options.Partition = None,
    time: options.TimeLimit = None,
    weights: options.Weights = None,
    budget: options.Budget = BUDGET_S,
    timeout: options.Timeout = TIMEOUT_S,
    arch: Annotated[
        Text, option("sm_NN", "Default: this machine's GPU, or with --submit the site's.")
    ] = None,
    workspace: options.WorkspaceDir = None,
    baseline: options.BaselineDir = None,
) -> None:
    """Find the fastest values of a variant's own constants.

    Each configuration is built from a copy of the sources, and verified before it is timed. The leaders are
    timed again. An interrupted sweep is resumed. The limit is 1,000 configurations.

    Example: gpt2prof sweep req_0 -D TILE=32,64,128 -D PER=2,4,8 --where 'TILE == 16 * PER'
    """
    from gpt2_prof.cluster.by_hand import sweep_script
    from gpt2_prof.cluster.site import load_site
    from gpt2_prof.measure.pipeline import execute
    from gpt2_prof.measure.prepare import RunRequest
    from gpt2_prof.measure.resume import amend
    from gpt2_prof.measure.sweep.plan import SweepRequest, resume_or_prepare_sweep
    from gpt2_prof.measure.sweep.space import parse_axes
    from gpt2_prof.runs.manifest import SWEEP
    from gpt2_prof.toolchain.gpu import choose_arch, find_gpu, require_gpu

    axes = parse_axes(defines or ())
    flags = {"account": account, "site": site, "partition": partition, "time": time}
    if not submit and (given := [name for name, value in (flags | {"wait": wait}).items() if value]):
        raise InputError(f"--{given[0]} is for a Slurm job; add --submit, or leave it out")
    project, space, chosen = open_workspace(workspace, baseline, [variant])
    place = load_site(project, flags | {"arch": arch}) if submit else None
    target = place.arch if place else choose_arch(arch)
    if len(shapes := shapes or project.config.shapes[:1]) > 1:
        raise InputError("a sweep has one shape, since each may have another winner; sweep them one by one")
    asked = RunRequest(
        project,
        space,
        chosen,
        target,
        shapes,
        weights,
        budget_s=budget,
        timeout_s=timeout,
        steps=(),
        ops=ops or (),
    )
    request = SweepRequest(asked, axes, where or ())
    if dry_run and place:
        typer.echo(sweep_script(request, place, fresh), nl=False)
    elif dry_run:
        show_plan(request)
    elif place:
        queue(request, place, fresh, wait)
    elif find_gpu():
        run = resume_or_prepare_sweep(request, fresh, say, require_gpu().name)
        amend(run, {}, timeout)
        manifest = execute(run, [SWEEP], say)
        show_sweep(run)
        conclude(manifest)
    else:
        raise InputError(
            "there is no NVIDIA GPU here; add --submit on a cluster, or --dry-run to see the plan"
        )
