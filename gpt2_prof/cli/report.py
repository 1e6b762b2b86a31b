"""`report` and `advise`: from a run folder to something to read. Neither needs a GPU."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli.common import NOT_YOURS, PARAGRAPH, say, say_each
from gpt2_prof.cli.options import Text, Texts, argument, option, switch
from gpt2_prof.core import InputError, Topic

if TYPE_CHECKING:
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.workspace.project import Project

commands = typer.Typer()
EXAMPLE = "Use the recorded run of gpt2prof's own kernels, or with RUN first_attempt that of faulty ones."
NotesFile = Annotated[
    Path | None, option("FILE", "The team's own text. Default: report-notes.md, if present.")
]
ReportMilestone = Annotated[
    int | None,
    option("2|3", "3 is the final report. Default: 3 if the run or gpt2prof.toml says so.", min=2, max=3),
]


def _open_run(run: Text, example: bool, milestone: int | None) -> tuple["Project", "RunFolder", int]:
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.workspace.config import FINAL
    from gpt2_prof.workspace.project import Project

    project = Project.here()
    final = (milestone or project.config.milestone) == FINAL
    folder = RunFolder.example(run, final) if example else RunFolder.find(run, project.runs_dir)
    return project, folder, milestone or max(folder.load().settings.milestone, project.config.milestone)


@contextmanager
def _open_runs(
    names: list[str], take: list[str], example: bool, milestone: int | None
) -> Iterator[tuple["Project", "RunFolder", int]]:
    """Open the named runs. Several are merged into one, which lasts as long as the block."""
    if example and len(names) > 1:
        raise InputError("--example is a run of its own, and can't be merged; give either it or the runs")
    opened = [_open_run(name, example, milestone) for name in names] or [_open_run(None, example, milestone)]
    project, folders = opened[0][0], list(dict.fromkeys(folder for _, folder, _ in opened))
    if len(folders) == 1:
        if take:
            raise InputError("--take chooses between runs; name at least two, or leave it out")
        if len(names) > 1:
            say("note: those names are all one run, so nothing is merged")
        yield opened[0]
        return

    from gpt2_prof.compare.merging import merged_run

    with merged_run(folders, take, project) as merged:
        say_each(
            "note", (caveat.text for caveat in merged.load().caveats if caveat.topic is not Topic.SANITIZER)
        )
        yield project, merged, max(own for _, _, own in opened)


def _refuse_beside(flag: str, purpose: str, others: Mapping[str, object]) -> None:
    if given := next((name for name, value in others.items() if value), None):
        raise InputError(f"{flag} {purpose}, so it does not go with {given}; leave one of them out")


def _typeset_edit(draft: Path, runs: list[str], team: Text, out: Path | None) -> Path:
    from gpt2_prof.report.draft.edited import typeset_edit
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.workspace.project import Project

    project = Project.here()
    named = [RunFolder.find(name, project.runs_dir) for name in runs]
    return typeset_edit(
        draft, project, team, out, max(named, key=lambda run: run.load().created, default=None)
    )


@commands.command()
def report(
    runs: Annotated[
        Texts, argument("[RUN]...", "A run's folder or name, or several to merge. Default: the latest.")
    ] = None,
    team: Annotated[Text, option("NAME", "For page 1 and the file's name.")] = None,
    example: Annotated[bool, switch("--example", EXAMPLE)] = False,
    out: Annotated[
        Path | None,
        option("DIR", "Default: report/ in the workspace. A repository's root gets the PDF alone."),
    ] = None,
    milestone: ReportMilestone = None,
    notes: NotesFile = None,
    scaffold: Annotated[
        bool, switch("--scaffold", "Start the notes file for this run, and write no PDF.")
    ] = False,
    take: Annotated[
        Texts, option("VARIANT=RUN", "In a merge, take that variant from that run; repeatable.")
    ] = None,
    draft: Annotated[
        Path | None, option("FILE", "Write the whole report as Markdown for you to edit, and no PDF.")
    ] = None,
    edited: Annotated[Path | None, option("FILE", "Typeset your edit of a draft.", "--from")] = None,
) -> None:
    """Write the profiling report or the final one, with an HTML page and each chart and table beside it.

    Several runs from one GPU model are merged. A variant that several of them have is taken with its
    newest sources, and page 1 says which run each came from.

    \b
    Examples:
      gpt2prof report --team "Warp Speed"
      gpt2prof report runs/ana runs/ben --take req_0=runs/ana
      gpt2prof report --draft report.md
      gpt2prof report --from report.md
    """
    if edited:
        others = {"--draft": draft, "--scaffold": scaffold, "--notes": notes, "--milestone": milestone}
        _refuse_beside("--from", "typesets a draft as it is", others | {"--take": take})
        typer.echo(_typeset_edit(edited, [] if example else runs or [], team, out))
        return
    if draft:
        _refuse_beside("--draft", "writes only the draft", {"--scaffold": scaffold, "--out": out})
    with _open_runs(runs or [], take or [], example, milestone) as (project, folder, milestone):
        if scaffold:
            from gpt2_prof.report.notes.scaffold import write_scaffold
            from gpt2_prof.report.notes.team_notes import NOTES_NAME

            path = notes or project.home / NOTES_NAME
            write_scaffold(path, [variant.name for variant in folder.load().variants], milestone)
            typer.echo(path)
            return
        team = project.config.team if team is None else team
        if team is None:
            raise InputError(
                "the report needs your team's name; give --team NAME, or set `team` in gpt2prof.toml"
            )

        from gpt2_prof.report.document import write_draft, write_report

        if draft:
            write_draft(folder, project, team, draft, notes, milestone)
            say(f"note: edit it, and then run `gpt2prof report --from {shlex.quote(str(draft))}`")
        typer.echo(draft or write_report(folder, project, team, out, notes, milestone))


@commands.command(epilog="Example: gpt2prof advise --example first_attempt")
def advise(
    run: Annotated[Text, argument("[RUN]", "A run's folder or name. Default: the latest.")] = None,
    as_json: Annotated[
        bool,
        switch("--json", "Print a list of variant, file, line, problem, fix, ms, patch and measured_ms."),
    ] = False,
    example: Annotated[bool, switch("--example", EXAMPLE)] = False,
    milestone: ReportMilestone = None,
    notes: NotesFile = None,
) -> None:
    """List what to fix before handing in, with the line and the fix.

    What loses marks comes first, and then what loses the most time. A repair that was tried has its
    measured gain and its patch; any other is a suggestion.
    """
    from gpt2_prof.analysis.edits import edits_since
    from gpt2_prof.analysis.loading import load_results
    from gpt2_prof.diagnoses.advice import advise as advise_on
    from gpt2_prof.diagnoses.tried import with_trials
    from gpt2_prof.report import advice
    from gpt2_prof.report.edits import changed_sources, with_current_line
    from gpt2_prof.workspace.assignment import load_assignment
    from gpt2_prof.workspace.config import FINAL

    project, folder, milestone = _open_run(run, example, milestone)
    results = load_results(folder, workspace=project.home)
    unwritten = []
    if milestone == FINAL:  # only its notes are required, and reading them needs slow imports
        from gpt2_prof.report.notes.missing import unwritten_sections
        from gpt2_prof.report.notes.parsing import team_notes

        written = team_notes(notes, project.home, results.variants, with_pictures=False)
        unwritten = unwritten_sections(results, written, milestone)
    edits = edits_since(folder, results, project)
    problems = with_trials(advise_on(results, load_assignment(project), unwritten), results)
    found = [with_current_line(item, edits) for item in problems]
    patches = advice.PatchFiles(folder, project.home, edits)
    outdated = f"{changed_sources(edits)}. Run again to judge today's." if edits else ""
    if as_json:
        if outdated:
            say(f"warning: {outdated}")
        typer.echo(
            json.dumps([advice.advice_json(item, patches) for item in found], indent=1, ensure_ascii=False)
        )
    else:
        typer.echo(f"Measured on {results.gpu_name or 'a GPU that the run does not name'}.\n")
        if outdated:
            typer.echo(f"{PARAGRAPH.fill(outdated)}\n")
        typer.echo(advice.advice_text(found, patches) or "This run shows nothing to fix.")
        if logs := advice.logs_of_failures(folder, results):
            typer.echo("\nThe checkers' full output:\n" + "\n".join(f"    {log}" for log in logs))
    if results.manifest.bundled_kernels and not example:
        say(f"note: {NOT_YOURS}")
    say_each("note", results.manifest.notes)
