"""`init`: a first gpt2prof.toml."""

from typing import Annotated

import typer

from gpt2_prof.cli.common import say
from gpt2_prof.cli.options import WorkspaceDir, switch

commands = typer.Typer()


@commands.command(epilog="Example: gpt2prof init --assignment")
def init(
    assignment: Annotated[
        bool, switch("--assignment", "Also copy out assignment.toml, to edit for another term.")
    ] = False,
    workspace: WorkspaceDir = None,
) -> None:
    """Write a commented gpt2prof.toml, with a guess at the baseline.

    It changes nothing until you edit it, and no file is ever replaced.
    """
    from gpt2_prof.workspace.project import Project
    from gpt2_prof.workspace.starter import write_starter_files

    written, remarks = write_starter_files(Project.here(workspace), workspace, assignment)
    for remark in remarks:
        say(remark)
    for path in written:
        typer.echo(path)
