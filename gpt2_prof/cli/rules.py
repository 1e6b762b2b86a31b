"""`check`: the assignment's rules, and all else that the grader will do."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli.common import NOT_YOURS, open_workspace, print_table, say
from gpt2_prof.cli.options import Arch, BaselineDir, Milestone, Variants, WorkspaceDir, switch
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.core.words import listed

if TYPE_CHECKING:
    from gpt2_prof.rules.checking import CheckRow

commands = typer.Typer()
COLUMNS = ("Rule", "Verdict", "Evidence")
SUBMISSION = "Do all that the grader will, short of running on a GPU."


@commands.command()
def check(
    variants: Variants = None,
    workspace: WorkspaceDir = None,
    baseline: BaselineDir = None,
    arch: Arch = None,
    milestone: Milestone = None,
    submission: Annotated[bool, switch("--submission", SUBMISSION)] = False,
) -> None:
    """Judge the merged builds by the assignment's rules. Needs no GPU.

    Exits 1 if a rule is broken or a variant does not build. A warning is something to look at, or a
    rule that the build doesn't settle.

    --submission merges every folder over kernels/ in a scratch copy, builds the course's programs there,
    and checks the required folders, the points, the PDF and what is committed. Your Makefile is run only
    in a sandbox. Unless a milestone is given or set, it checks the latest one that has a folder here. It
    exits 2 if this machine's set-up leaves something unchecked.

    \b
    Examples:
      gpt2prof check req_1 --workspace ../our-repo
      gpt2prof check --submission --milestone 3
    """
    if not submission:
        check_rules(variants, workspace, baseline, arch, milestone)
    elif variants:
        raise InputError("--submission checks every folder; leave out the variants, or the flag")
    else:
        check_submission(workspace, baseline, arch, milestone)


def subjects(rows: Sequence["CheckRow"], level: str) -> str:
    return ", ".join(dict.fromkeys(row.subject for row in rows if row.level == level))


def check_rules(
    names: list[str] | None, root: Path | None, baseline: Path | None, arch: str | None, milestone: int | None
) -> None:
    from gpt2_prof.rules.checking import Checker, CheckRow
    from gpt2_prof.toolchain.build import BuildOptions
    from gpt2_prof.toolchain.gpu import choose_arch
    from gpt2_prof.workspace.assignment import load_assignment

    project, space, chosen = open_workspace(root, baseline, names, milestone)
    assignment = load_assignment(project)
    checker = Checker(assignment, BuildOptions.of(project, choose_arch(arch)), say)
    rows = checker.check(chosen, space)
    order = list(dict.fromkeys(row.subject for row in rows))
    rows = sorted([*rows, *checker.merge_warnings(rows, space)], key=lambda row: order.index(row.subject))
    if not names and not project.config.variants:
        missing = (
            name for name in assignment.required_at(project.config.milestone) if name not in space.overlays
        )
        rows += [
            CheckRow(name, "present", "warning", f"the assignment asks for kernels_{name}/")
            for name in missing
        ]
    print_table(["Variant", *COLUMNS], rows)
    if space.is_bundled:
        typer.echo(f"\n{NOT_YOURS}")
    covered = {overlay for variant in chosen for overlay in variant.overlays}
    if skipped := [f"kernels_{name}/" for name in space.overlays if name not in covered]:
        typer.echo(f"\nSkipped: {listed(skipped)}. `gpt2prof check --submission` checks every folder.")
    if failed := subjects(rows, "failure"):
        raise CheckFailed(f"failed: {failed}; the table gives the reasons")


def check_submission(
    root: Path | None, baseline: Path | None, arch: str | None, milestone: int | None
) -> None:
    from gpt2_prof.rules.checking import Checker
    from gpt2_prof.rules.committed import GIT
    from gpt2_prof.rules.deliverables import likely_milestone
    from gpt2_prof.rules.submission import SubmissionCheck
    from gpt2_prof.toolchain.build import BuildOptions
    from gpt2_prof.toolchain.gpu import COURSE_ARCH, choose_arch
    from gpt2_prof.workspace.assignment import load_assignment
    from gpt2_prof.workspace.detection import own_workspace
    from gpt2_prof.workspace.project import Project
    from gpt2_prof.workspace.variants import Workspace

    project = Project.here(root)
    if root is None and own_workspace(project) is None:
        raise InputError("there is no gpt2.cuh and kernels/ here; go to your repository, or give --workspace")
    space = Workspace.open(project, root, (root or project.home).resolve() / "kernels")
    assignment = load_assignment(project)
    if milestone:
        say(f"Checking the submission for milestone {milestone}.")
    elif "milestone" in project.config.model_fields_set:
        milestone = project.config.milestone
        say(f"Checking the submission for milestone {milestone}, as gpt2prof.toml says.")
    else:
        milestone, sign = likely_milestone(space, assignment)
        say(f"Checking the submission for milestone {milestone}, since {sign}; --milestone chooses another.")
    if baseline or project.config.baseline:
        say("Your own baseline is not used, since the grader merges every folder over kernels/.")

    checker = Checker(assignment, BuildOptions.of(project, choose_arch(arch or COURSE_ARCH)), say)
    rows = SubmissionCheck(project, space, checker, milestone).rows()
    print_table(["Part", *COLUMNS], rows)
    if failed := subjects(rows, "failure"):
        raise CheckFailed(f"not ready for milestone {milestone}: {failed}; the table gives the reasons")
    if unchecked := subjects(rows, "unchecked"):
        raise InputError(
            f"milestone {milestone} could not be checked in full here: {unchecked}; the table says why"
        )
    warnings = [row for row in rows if row.level == "warning"]
    lines = [f"\nThe files here pass these checks for milestone {milestone}."]
    if any(row.subject == GIT for row in warnings):
        lines.append("But the grader takes the main branch as pushed, which may not be these files.")
    if warnings:
        lines.append(f"See the warnings on {subjects(rows, 'warning')}.")
    typer.echo("\n".join([*lines, "No kernel was run: `gpt2prof verify` checks their results."]))
