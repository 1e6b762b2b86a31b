"""The commands that take kernels through the pipeline in Slurm jobs."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli import options
from gpt2_prof.cli.common import open_workspace, print_summary, print_table, say
from gpt2_prof.cli.options import Text, Texts, argument, option, switch
from gpt2_prof.cli.results import conclude, show_failed_checks, show_op_run, show_sweep, show_trials
from gpt2_prof.core import BUDGET_S, InputError
from gpt2_prof.core.files import typed_path
from gpt2_prof.core.metrics import NcuSet
from gpt2_prof.core.processes import TIMEOUT_S
from gpt2_prof.core.words import listed

if TYPE_CHECKING:
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.workspace.project import Project

commands = typer.Typer()

LOGIN_NODE_CORES = 4  # for the builds

Run = Annotated[Text, argument("[RUN]", "A run's name or folder. Default: the latest that was submitted.")]
Tools = Annotated[Texts, option("NAME=PATH", "Where nvcc, nsys, ncu or compute-sanitizer is; repeatable.")]
Wait = Annotated[bool, switch("--wait", "Show progress until the jobs end; with a team, write the PDF.")]
Team = Annotated[Text, option("NAME", "The team's name, for the PDF after --wait.")]


def with_tools(project: "Project", assignments: list[str] | None) -> "Project":
    chosen = {}
    for assignment in assignments or []:
        name, _, path = assignment.partition("=")
        if name.replace("-", "_") not in dict(project.config.tools) or not path:
            raise InputError(
                f"--tool {assignment!r} can't be used; write nvcc, nsys, ncu or compute-sanitizer, then =PATH"
            )
        chosen[name.replace("-", "_")] = str(typed_path(path).absolute())
    tools = project.config.tools.model_copy(update=chosen)
    return replace(project, config=project.config.model_copy(update={"tools": tools}))


def submitted_run(name: str | None, project: "Project") -> "RunFolder":
    from gpt2_prof.cluster.ledger import submitted_at
    from gpt2_prof.runs.folder import RunFolder

    if name is None and (
        runs := [run for run in RunFolder.of_every_kind(project.runs_dir) if run.slurm.is_dir()]
    ):
        return max(runs, key=submitted_at)
    return RunFolder.find(name, project.runs_dir)


def show_status(run: "RunFolder", project: "Project", wait: bool, team: str | None) -> None:
    """Show a run's jobs and steps. Once they are over, also show the results and set the exit status."""
    from gpt2_prof.cluster import progress, slurm
    from gpt2_prof.cluster.status import job_statuses
    from gpt2_prof.runs.verdicts import JudgedRun

    if wait and run.load().unfinished and not slurm.can_be_asked():
        raise InputError("squeue was not found, so waiting would never end; wait on the cluster's login node")
    if wait:
        say("Waiting. Ctrl-C leaves the jobs running, and `gpt2prof status --wait` waits again.")
    statuses = progress.follow(run, say) if wait else job_statuses(run)
    manifest = JudgedRun(run.path).load()
    typer.echo(f"{run.path}{f', on {manifest.gpu.name}' if manifest.gpu else ''}\n")
    if statuses:
        print_table(*progress.job_table(statuses))
        typer.echo()
    print_table(*progress.step_table(manifest, statuses))
    typer.echo("\n".join(["", *progress.step_problems(manifest)]))
    if manifest.kind == "whole" or manifest.unfinished:
        show_failed_checks(run, manifest)
    show_trials(run)
    if advice := progress.next_action(run, manifest, statuses):
        typer.echo(advice)
    if manifest.kind != "whole" and not manifest.unfinished:
        (show_op_run if manifest.kind == "op" else show_sweep)(run)
    if not statuses or progress.any_active(statuses):
        return
    progress.require_jobs_succeeded(manifest, statuses)
    if wait and manifest.kind == "whole" and not manifest.unfinished:
        from gpt2_prof.analysis.loading import load_results

        typer.echo()
        print_summary(load_results(run))
        if team := team or project.config.team:
            from gpt2_prof.report.document import write_report

            typer.echo(f"\nThe report is {write_report(run, project, team)}")
    progress.require_time_sufficed(manifest)
    conclude(manifest)


def follow_repairs(run: "RunFolder") -> None:
    from gpt2_prof.cluster import progress

    say("Waiting. Ctrl-C leaves the job running, and `gpt2prof status --wait` waits again.")
    if (status := progress.follow(run, say).get("repairs")) and status.outcome != "done":
        raise InputError(f"the repairs job did not succeed: {status.explanation}")


@commands.command()
def submit(
    variants: options.Variants = None,
    ops: options.Ops = None,
    op_counters: options.OpCounters = False,
    account: options.Account = None,
    site: options.SiteName = None,
    partition: options.Partition = None,
    time: options.TimeLimit = None,
    memory: Annotated[Text, option("SIZE", "Host memory, such as 32G.")] = None,
    module: Annotated[Texts, option("NAME", "A module to load in place of the site's; repeatable.")] = None,
    setup: Annotated[Texts, option("LINE", "A shell line to run first in each job; repeatable.")] = None,
    sbatch_options: Annotated[
        Texts, option("OPTION", "One more for sbatch, such as --qos=debug; repeatable.", "--option")
    ] = None,
    tool: Tools = None,
    correctness_only: Annotated[bool, switch("--correctness-only", "Queue the first job alone.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", "Print the job scripts, and do nothing else.")] = False,
    wait: Wait = False,
    team: Team = None,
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
    arch: Annotated[Text, option("sm_NN", "Default: the site's GPU.")] = None,
    workspace: options.WorkspaceDir = None,
    baseline: options.BaselineDir = None,
) -> None:
    """Build here, then verify and profile in two Slurm jobs.

    Each job's time limit is worked out from its work, unless --time sets it. Submitting an unfinished run
    again queues only what it lacks. With --op there is one short job, which takes the whole node only if
    counters are asked for.

    Example: gpt2prof submit --account abcd-delta-gpu --wait --team NAME
    """
    from gpt2_prof.cluster import by_hand, submission
    from gpt2_prof.cluster.site import load_site
    from gpt2_prof.cluster.stages import stages_for, stages_of
    from gpt2_prof.core.files import cache_dir
    from gpt2_prof.core.locks import exclusive
    from gpt2_prof.core.processes import usable_cores
    from gpt2_prof.measure.prepare import RunRequest
    from gpt2_prof.measure.resume import require_runnable, resume_or_prepare
    from gpt2_prof.measure.timing.op_choice import steps_for
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.workspace.project import Project

    if resume:
        given = variants, shapes, weights, fresh, baseline, generate, milestone, ops, op_counters
        options.refuse_with_resume(counters, budget, no_fix, *given)
    project = with_tools(Project.here(workspace).at_milestone(milestone), tool)
    flags = {
        "site": site,
        "arch": arch,
        "account": account,
        "partition": partition,
        "time": time,
        "memory": memory,
        "modules": module or None,
        "setup": setup or None,
        "options": sbatch_options or None,
    }
    earlier = RunFolder.find(resume, project.runs_dir) if resume else None
    steps = steps_for(ops, op_counters or bool(counters))
    stages = stages_of(earlier.load()) if earlier else stages_for(bool(ops), "ncu" in steps)
    if correctness_only and len(stages) == 1:
        raise InputError("this run has only one job; leave out --correctness-only")
    stages = stages[: 1 if correctness_only else None]
    place = load_site(project, flags)
    work: RunRequest | RunFolder | None = earlier
    if work is None:
        _, space, chosen = open_workspace(workspace, baseline, variants, milestone)
        work = RunRequest(
            project,
            space,
            chosen,
            place.arch,
            shapes,
            weights,
            counters or NcuSet.named,
            budget,
            timeout,
            steps,
            typed=bool(variants),
            ops=ops or (),
            generate=generate or (),
            tries_repairs=not no_fix,
        )
    if dry_run:
        typer.echo("\n".join(by_hand.scripts_for(work, place, stages, project.home, fresh)), nl=False)
        return

    if earlier:
        require_runnable(earlier.load())
    submission.require_cluster(place, work.path if isinstance(work, RunFolder) else project.runs_dir)
    with exclusive(cache_dir() / "submit.lock"):  # the same command in two terminals makes one run
        cores = min(LOGIN_NODE_CORES, usable_cores())
        run = work if isinstance(work, RunFolder) else resume_or_prepare(work, fresh, say, jobs=cores)
    submission.queue_jobs(run, place, stages, project.home, project.config.tools.chosen(), say, timeout)
    if wait:
        show_status(run, project, wait, team)
    else:
        typer.echo(f"The run is in {run.path}. Next: gpt2prof status")


@commands.command()
def status(run: Run = None, wait: Wait = False, team: Team = None) -> None:
    """Show a run's jobs and steps, and explain any wait or failure.

    Example: gpt2prof status --wait
    """
    from gpt2_prof.workspace.project import Project

    project = Project.here()
    show_status(submitted_run(run, project), project, wait, team)


@commands.command()
def cancel(run: Run = None) -> None:
    """Cancel a run's jobs. Finished steps are kept.

    Example: gpt2prof cancel
    """
    from gpt2_prof.cluster.submission import cancel_jobs
    from gpt2_prof.workspace.project import Project

    folder = submitted_run(run, Project.here())
    cancelled = [f"the {status.job.stage} job {status.job.id}" for status in cancel_jobs(folder)]
    outcome = f"cancelled {listed(cancelled)}" if cancelled else "no job is in the queue"
    typer.echo(f"{folder.path.name}: {outcome}")


@commands.command(hidden=True)
def job(stage: str, run: Path) -> None:
    """What a job script runs on the compute node."""
    from gpt2_prof.cluster.job import run_job
    from gpt2_prof.cluster.stages import STAGES
    from gpt2_prof.runs.folder import RunFolder

    if stage not in STAGES:
        raise InputError(f"there is no job {stage!r}; choose {listed(STAGES, 'or')}")
    run_job(RunFolder.find(run, run.parent), stage, say)


@commands.command(hidden=True)
def prepare_job(
    run: Path,
    variants: options.Variants = None,
    ops: options.Ops = None,
    arch: options.Arch = None,
    milestone: options.Milestone = None,
    shapes: options.Shapes = None,
    generate: options.Generate = None,
    weights: options.Weights = None,
    tool: Tools = None,
    fresh: bool = False,
    no_fix: options.NoFix = False,
    counters: options.CounterSet = None,
    budget: options.Budget = BUDGET_S,
    timeout: options.Timeout = TIMEOUT_S,
    workspace: options.WorkspaceDir = None,
    baseline: options.BaselineDir = None,
) -> None:
    """What a script from `submit --dry-run` runs to make its run folder."""
    from gpt2_prof.cluster.by_hand import prepare_at
    from gpt2_prof.measure.prepare import RunRequest
    from gpt2_prof.measure.timing.op_choice import steps_for
    from gpt2_prof.toolchain.gpu import choose_arch

    project, space, chosen = open_workspace(workspace, baseline, variants, milestone)
    request = RunRequest(
        with_tools(project, tool),
        space,
        chosen,
        choose_arch(arch),
        shapes,
        weights,
        counters or NcuSet.named,
        budget,
        timeout,
        steps_for(ops, bool(counters)),
        typed=bool(variants),
        generate=generate or (),
        ops=ops or (),
        tries_repairs=not no_fix,
    )
    prepare_at(run, request, say, fresh)
