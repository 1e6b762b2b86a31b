"""Options and output that several commands share."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.timing import BUDGET_S
from gpt2_prof.core.variant import Variant

if TYPE_CHECKING:
    from gpt2_prof.workspace.project import Project
    from gpt2_prof.workspace.variants import Workspace

Variants = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[VARIANT]...",
        help="baseline, a folder's suffix (req_0) or a stack (req_1+req_3). Default: baseline and req_0..3.",
        show_default=False,
    ),
]
WorkspaceDir = Annotated[
    Path | None, typer.Option("--workspace", metavar="DIR", help="The repository with gpt2.cuh and kernels/.")
]
BaselineDir = Annotated[
    Path | None, typer.Option("--baseline", metavar="DIR", help="The plain kernels, if not in kernels/.")
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="BxT", help="Batch x tokens; repeatable. Default: 4x64 and 4x1024."),
]
Weights = Annotated[
    str | None,
    typer.Option(
        "--weights", metavar="NAME", help="A hub name, a model folder, a .bin checkpoint, or random."
    ),
]
Arch = Annotated[
    str | None, typer.Option("--arch", metavar="sm_NN", help="Default: this machine's GPU, or else sm_86.")
]


class NcuSet(StrEnum):
    named = "named"
    full = "full"


CounterSet = Annotated[NcuSet, typer.Option("--set", help="ncu's counters: those the report uses, or all.")]
Budget = Annotated[
    float,
    typer.Option(
        min=0.1, max=600, metavar="SECONDS", help="Time to spend timing each variant at each shape."
    ),
]
Timeout = Annotated[
    float,
    typer.Option(
        min=1, max=3600, metavar="SECONDS", help="How long one op or pass may take before it counts as hung."
    ),
]
Resume = Annotated[
    str | None,
    typer.Option(metavar="RUN", help="Finish this run as it was set up, and retry its missing tools."),
]


def refuse_with_resume(counters: NcuSet, budget: float, *others: object) -> None:
    """`others` are the flags that are false unless given."""
    if counters is not NcuSet.named or budget != BUDGET_S or any(others):
        raise InputError(
            "--resume keeps the run's own kernels, shapes, weights and measuring options; "
            "leave those out (--timeout can be raised)"
        )


def say(message: str) -> None:
    """Progress and remarks go to stderr, so that stdout holds the result alone."""
    typer.echo(f"{message}\n", err=True, nl=False)  # one write, since builds report from several threads


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Cells are printed as they are, never read as markup, and never cut short in a pipe or a log."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(title, overflow="fold") for title in header), box=box.SIMPLE_HEAD, pad_edge=False)
    table.show_edge = False
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def open_workspace(
    root: Path | None, baseline: Path | None, names: Sequence[str] | None
) -> tuple["Project", "Workspace", list[Variant]]:
    from gpt2_prof.workspace.project import Project
    from gpt2_prof.workspace.variants import Workspace

    project = Project.here(root)
    workspace = Workspace.open(project, root, baseline)
    if workspace.is_bundled:
        say("No workspace here (gpt2.cuh and kernels/), so these are gpt2prof's own kernels.")
    return project, workspace, workspace.resolve(names or project.config.variants)
