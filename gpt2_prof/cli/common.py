"""What several commands share: opening the workspace, and printing."""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from gpt2_prof.core import BASELINE, Variant

if TYPE_CHECKING:
    from gpt2_prof.analysis.results import Results
    from gpt2_prof.workspace.project import Project
    from gpt2_prof.workspace.variants import Workspace

NO_WORKSPACE = "No workspace here (gpt2.cuh and kernels/), so these are gpt2prof's own kernels."
NOT_YOURS = "These are gpt2prof's own kernels, not yours: the command was given outside any workspace."
PARAGRAPH = textwrap.TextWrapper(110, break_long_words=False, break_on_hyphens=False)  # paths stay whole


def say(message: str) -> None:
    """Print progress or a remark to stderr, so that stdout holds the result alone."""
    typer.echo(f"{message}\n", err=True, nl=False)  # one write, since builds report from several threads


def say_each(label: str, remarks: Iterable[str]) -> None:
    """Print each remark to stderr after a label, such as `note` or `warning`."""
    for remark in remarks:
        say(f"{label}: {remark}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print cells as they are: never read as markup, and never cut short in a pipe or a log."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(
        *(Column(title, overflow="fold") for title in header),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
    )
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def print_summary(results: "Results") -> None:
    from gpt2_prof.report.generation_tables import terminal_tables
    from gpt2_prof.report.summary import summary_table

    print_table(*summary_table(results))
    if results.manifest.bundled_kernels:
        typer.echo(NOT_YOURS)
    for about, table in terminal_tables(results):
        typer.echo(f"\n{textwrap.fill(about, 110)}")
        print_table(*table)


def open_workspace(
    root: Path | None, baseline: Path | None, names: Sequence[str] | None, milestone: int | None = None
) -> tuple["Project", "Workspace", list[Variant]]:
    from gpt2_prof.workspace.config import FINAL
    from gpt2_prof.workspace.project import Project
    from gpt2_prof.workspace.variants import Workspace

    project = Project.here(root).at_milestone(milestone)
    workspace = Workspace.open(project, root, baseline)
    if workspace.is_bundled:
        say(NO_WORKSPACE)
    elif root is None and workspace.root != project.start:
        say(f"Using the workspace {workspace.root}.")
    everything = [BASELINE, *workspace.overlays] if project.config.milestone == FINAL else []
    return project, workspace, workspace.resolve(names or project.config.variants or everything)
