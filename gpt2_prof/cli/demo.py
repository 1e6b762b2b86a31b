"""`demo`: questions and answers on the team's own code. It needs no GPU and no nvcc."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli.common import NOT_YOURS, PARAGRAPH, open_workspace
from gpt2_prof.cli.options import BaselineDir, Text, Texts, WorkspaceDir, argument, option, switch
from gpt2_prof.core import BASELINE, InputError
from gpt2_prof.core.words import listed, sentences

if TYPE_CHECKING:
    from gpt2_prof.report.demo.folders import Demo
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.workspace.project import Project

commands = typer.Typer()
EXAMPLE = "Use the recorded run of gpt2prof's own kernels, or with RUN first_attempt that of faulty ones."


def _of_run(folder: "RunFolder", project: "Project") -> tuple["Demo", str]:
    """Return the questions, and the lines that say what they rest on."""
    from gpt2_prof.analysis.edits import edits_since
    from gpt2_prof.analysis.loading import load_results
    from gpt2_prof.diagnoses.advice import advise
    from gpt2_prof.diagnoses.tried import with_trials
    from gpt2_prof.report.demo.folders import Demo
    from gpt2_prof.report.edits import changed_sources
    from gpt2_prof.report.interactive.cases import measured_on
    from gpt2_prof.workspace.assignment import load_assignment

    results = load_results(folder, workspace=project.home)
    advice = with_trials(advise(results, load_assignment(project)), results)
    edits = edits_since(folder, results, project)
    return Demo(results.sources, results, advice), sentences(
        f"Measured on {measured_on(results)}.",
        results.manifest.bundled_kernels and not folder.is_shipped and NOT_YOURS,
        not any(own.texts for own in results.sources.values()) and "This run has not kept its source files.",
        bool(edits) and f"{changed_sources(edits)}. `--no-run` asks about today's.",
    )


def _of_workspace(root: Path | None, baseline: Path | None, names: list[str]) -> tuple["Demo", str]:
    from gpt2_prof.report.demo.folders import Demo

    _, workspace, variants = open_workspace(root, baseline, names or [BASELINE])
    chosen = [variant.name for variant in variants] if names else workspace.overlays
    return Demo.of_workspace(workspace, chosen), (
        "There are no measurements here: these answers come from the sources alone, and do not show that "
        "the code is right or fast. After `gpt2prof run` or `submit`, there are questions on that too."
    )


@commands.command(epilog="Example: gpt2prof demo --example first_attempt --folder req_1")
def demo(
    run: Annotated[Text, argument("[RUN]", "A run's folder or name. Default: the latest, if any.")] = None,
    folders: Annotated[
        Texts, option("NAME", "This folder alone: baseline, or such as req_1. Repeatable.", "--folder")
    ] = None,
    no_run: Annotated[bool, switch("--no-run", "Ask about today's sources, without measurements.")] = False,
    workspace: WorkspaceDir = None,
    baseline: BaselineDir = None,
    example: Annotated[bool, switch("--example", EXAMPLE)] = False,
    milestone: Annotated[
        int | None, option("2|3", "With --example, 3 takes the final run.", min=2, max=3)
    ] = None,
) -> None:
    """List the questions that a TA may ask about your code, with answers and the lines to point at.

    The baseline's include Milestone 1's: GPT-2's architecture, and each op's role and shapes. Without a
    run, or with --workspace or --baseline, the answers come from the sources alone.
    """
    from gpt2_prof.report.demo.text import folder_text
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.workspace.assignment import typed_overlays
    from gpt2_prof.workspace.config import FINAL
    from gpt2_prof.workspace.project import Project

    no_run = no_run or bool(workspace or baseline)
    if no_run and (run or example):
        raise InputError(
            "--no-run, --workspace and --baseline read sources alone; leave out those or the run"
        )
    names = [part for typed in folders or () for part in typed_overlays(typed)]
    names = list(dict.fromkeys(BASELINE if name == "kernels" else name for name in names))
    project = Project.here()
    if example:
        final = (milestone or project.config.milestone) == FINAL
        found, basis = _of_run(RunFolder.example(run, final), project)
    elif run or (not no_run and RunFolder.all(project.runs_dir)):
        found, basis = _of_run(RunFolder.find(run, project.runs_dir), project)
    else:
        found, basis = _of_workspace(workspace, baseline, names)
    if missing := [name for name in names if name not in found.folders]:
        raise InputError(
            f"this run has no folder {listed(missing, 'or')}; choose from {', '.join(found.folders)}, "
            "or give --no-run to read the workspace"
        )
    typer.echo(PARAGRAPH.fill(basis))
    for name in names or found.folders:
        typer.echo(f"\n{folder_text(found.questions(name))}")
