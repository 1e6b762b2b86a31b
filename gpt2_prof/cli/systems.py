"""Which commands work on macOS and Windows, and what the others say there."""

import sys
from typing import Any

import typer
from typer.core import TyperGroup

from gpt2_prof.cli.common import print_table
from gpt2_prof.core import InputError
from gpt2_prof.core.words import listed

# Any other command needs Linux.
EVERYWHERE = ("report", "compare", "advise", "demo", "inspect", "import", "pack", "init")
SYSTEMS = {"darwin": "macOS", "win32": "Windows"}


def _print_what_is_here(system: str) -> None:
    """Print what this system has, in place of `doctor`'s table of things that it can't have."""
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.toolchain.discovery import find_tool
    from gpt2_prof.workspace.project import Project

    project = Project.here()
    runs = RunFolder.all(project.runs_dir)
    fetch = f"none in {project.runs_dir}; copy one there, or name its folder"
    findings = [
        ("Linux", False, "building, measuring", f"this is {system}; use a cluster, or another Linux machine"),
        ("runs", bool(runs), "report, compare, advise", f"the latest is {runs[0].path}" if runs else fetch),
    ]
    for name, export in (("nsys", "SQLite"), ("ncu", "CSV")):
        path = find_tool(name, project.config.tools.chosen())
        detail = str(path or f"export them as {export} where they were recorded")
        findings.append((name, bool(path), f"reading .{name}-rep files", detail))
    rows = [[item, "found" if found else "MISSING", *rest] for item, found, *rest in findings]
    print_table(["", "", "needed for", "detail"], rows)
    typer.echo()


class CommandsOfThisSystem(TyperGroup):
    """Refuses a command before it imports its work, some of which is installed only on Linux."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        system = SYSTEMS.get(sys.platform, sys.platform)
        if system == "linux" or name in EVERYWHERE or not set(rest).isdisjoint(ctx.help_option_names):
            return name, command, rest
        if name == "doctor":
            _print_what_is_here(system)
        needs = "building and measuring kernels" if name == "doctor" else f"`gpt2prof {name}`"
        raise InputError(
            f"{needs} needs Linux, and this is {system}; measure there, and copy the run here "
            f"(`gpt2prof pack` makes it small), where {listed(EVERYWHERE)} work"
        )
