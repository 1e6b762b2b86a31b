"""The arguments and options that several commands share, and short ways to declare others."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gpt2_prof.core import BUDGET_S, InputError
from gpt2_prof.core.metrics import NcuSet

Text = str | None
Texts = list[str] | None


def option(metavar: str, help: str, *names: str, **bounds: Any) -> Any:
    """Give the name if it equals the metavar: some versions of typer would make that flag upper case."""
    return typer.Option(*names, metavar=metavar, help=help, **bounds)


def switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


Variants = Annotated[
    Texts,
    argument(
        "[VARIANT]...",
        "baseline, a folder's suffix (req_0) or a stack (req_1+req_3). Default: baseline and req_0..3, "
        "or at milestone 3 every folder.",
    ),
]
WorkspaceDir = Annotated[Path | None, option("DIR", "The repository with gpt2.cuh and kernels/.")]
BaselineDir = Annotated[Path | None, option("DIR", "The plain kernels, if not in kernels/.")]
Shapes = Annotated[Texts, option("BxT", "Batch x tokens; repeatable. Default: 4x64 and 4x1024.", "--shape")]
Milestone = Annotated[int | None, option("2|3", "Default: gpt2prof.toml's, or else 2.", min=2, max=3)]
Generate = Annotated[
    Texts,
    option(
        "BxPROMPT+NEW",
        "Also generate text, such as 4x64+32, or `competition` for the course's fifteen cases; repeatable.",
    ),
]
Weights = Annotated[Text, option("NAME", "A hub name, a model folder, a .bin checkpoint, or random.")]
Arch = Annotated[Text, option("sm_NN", "Default: this machine's GPU, or else sm_86.")]
Ops = Annotated[
    Texts, option("NAME", "This op alone, such as matmul; the others may be empty. Repeatable.", "--op")
]
OpCounters = Annotated[bool, switch("--counters", "With --op, also run ncu; so does any --set.")]
CounterSet = Annotated[
    NcuSet | None, typer.Option("--set", help="ncu's counters: those the report uses (the default), or all.")
]
Budget = Annotated[
    float, option("SECONDS", "Time to spend timing each variant at each shape.", min=0.1, max=600)
]
Timeout = Annotated[
    float, option("SECONDS", "How long one op or pass may take before it counts as hung.", min=1, max=3600)
]
NoFix = Annotated[bool, switch("--no-fix", "Try no repairs, which otherwise add up to a fifth to the time.")]
Resume = Annotated[Text, option("RUN", "Finish this run as it was set up, and retry its missing tools.")]

Account = Annotated[Text, option("NAME", "The account to charge.")]
SiteName = Annotated[
    Text, option("NAME", "delta-a40 (the default), delta-a100, delta-h200, generic, or a TOML file.")
]
Partition = Annotated[Text, option("NAME", "Default: the site's.")]
TimeLimit = Annotated[Text, option("HH:MM:SS", "Each job's time limit.")]


def refuse_with_resume(counters: NcuSet | None, budget: float, *others: object) -> None:
    """`others` are the flags that are false unless given."""
    if counters is NcuSet.full or budget != BUDGET_S or any(others):
        raise InputError(
            "--resume keeps the run's own kernels, shapes, weights and measuring options; "
            "leave those out (--timeout can be raised)"
        )
