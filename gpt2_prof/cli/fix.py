"""`fix`: the mechanical repairs of a run, made in copies of its sources and measured."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli import options
from gpt2_prof.cli.cluster import LOGIN_NODE_CORES, follow_repairs
from gpt2_prof.cli.common import print_table, say
from gpt2_prof.cli.options import Text, argument, option, switch
from gpt2_prof.cli.results import show_trials
from gpt2_prof.core import InputError

if TYPE_CHECKING:
    from gpt2_prof.measure.repairs.plan import RepairPlan
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.workspace.project import Project

commands = typer.Typer()

NOTHING = "This run shows nothing that can be repaired mechanically. `gpt2prof advise` lists the rest."


def _dry_run(plan: "RepairPlan", folder: Path) -> None:
    from gpt2_prof.core.processes import usable_cores
    from gpt2_prof.measure.repairs.dry_run import write_untried
    from gpt2_prof.toolchain.gpu import find_gpu

    errors = write_untried(plan, folder, say, None if find_gpu() else min(LOGIN_NODE_CORES, usable_cores()))
    rows = (
        [copy.name, f"no: {error}" if error else "yes", copy.edits[0].summary.replace("`", "")]
        for copy, error in errors.items()
    )
    print_table(["Edit", "Compiles", "Change"], rows)
    if not all(errors.values()):
        typer.echo(f"\nThe patches are in {folder}. None of them has been verified or timed.")


def _warn_of_edits(run: "RunFolder", plan: "RepairPlan", project: "Project") -> None:
    from gpt2_prof.analysis.edits import edits_since

    touched = {
        copy.repair.record.origins[place.file]
        for copies in plan.copies.values()
        for copy in copies
        for place in copy.places
    }
    for path in sorted(touched & edits_since(run, plan.results, project).keys()):
        say(f"warning: {path} has changed since the run; its patches are for the earlier text")


@commands.command()
def fix(
    run: Annotated[Text, argument("[RUN]", "A run's folder or name. Default: the latest.")] = None,
    submit: Annotated[bool, switch("--submit", "Do it in a Slurm job.")] = False,
    dry_run: Annotated[
        bool,
        switch("--dry-run", "Only write and compile the patches; with --submit, print the job's script."),
    ] = False,
    out: Annotated[Path | None, option("DIR", "Put the patches here. Default: the run's patches/.")] = None,
    wait: Annotated[bool, switch("--wait", "With --submit, show the result when the job ends.")] = False,
    account: options.Account = None,
    site: options.SiteName = None,
    partition: options.Partition = None,
    time: options.TimeLimit = None,
) -> None:
    """Try each mechanical repair on a copy, and write patches for those that help.

    An edit is built, timed beside the unedited code, verified and sanitized. Those that help are then tried
    together. What a run has tried already is kept, and your files are never written.

    Example: gpt2prof fix --out patches
    """
    from gpt2_prof.cluster import by_hand, submission
    from gpt2_prof.cluster.site import load_site
    from gpt2_prof.measure.pipeline import execute
    from gpt2_prof.measure.repairs.plan import RepairPlan
    from gpt2_prof.measure.repairs.step import has_work
    from gpt2_prof.measure.resume import require_finished, require_runnable
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.runs.manifest import ALL_REPAIRS
    from gpt2_prof.toolchain.gpu import find_gpu
    from gpt2_prof.workspace.project import Project

    flags = {"account": account, "site": site, "partition": partition, "time": time}
    if not submit and (given := [name for name, value in (flags | {"wait": wait}).items() if value]):
        raise InputError(f"--{given[0]} is for a Slurm job; add --submit, or leave it out")
    if out and submit and not wait:
        raise InputError("--out needs the job's end; add --wait, or use `gpt2prof fix --out DIR` afterwards")
    if out and out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; give --out a folder")
    project = Project.here()
    folder = RunFolder.find(run, project.runs_dir)
    require_finished(folder)
    if not (plan := RepairPlan.of(folder)).copies:
        return typer.echo(NOTHING)
    _warn_of_edits(folder, plan, project)
    if dry_run and not submit:
        return _dry_run(plan, out or folder.patches)
    if dry_run or has_work(plan, folder.load()):
        require_runnable(folder.load())
        if submit:
            place = load_site(project, flags)
            if dry_run:
                return typer.echo(
                    "".join(by_hand.scripts_for(folder, place, ["repairs"], project.home)), nl=False
                )
            submission.require_cluster(place, folder.path)
            submission.queue_jobs(
                folder, place, ["repairs"], project.home, project.config.tools.chosen(), say
            )
            if not wait:
                return typer.echo(f"Next: gpt2prof status {folder.path.name}")
            follow_repairs(folder)
        elif find_gpu():
            execute(folder, [ALL_REPAIRS], say)
        else:
            raise InputError(
                "there is no NVIDIA GPU here; add --submit on a cluster, or --dry-run to only compile"
            )
    show_trials(folder, out)
    if has_work(plan, manifest := folder.load()):
        step = manifest.repairs
        cause = step.detail if step and step.state == "unavailable" else f"see the logs in {folder.trials}"
        raise InputError(f"some repairs have no verdict ({cause}); repeating the command tries only those")
    return None
