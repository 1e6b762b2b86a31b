"""Commands for exports made by hand, and for handing a run on."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli.common import print_table, say, say_each
from gpt2_prof.cli.options import Text, argument, option, switch
from gpt2_prof.core import CheckFailed, Shape
from gpt2_prof.core.words import counted
from gpt2_prof.exports.text import NothingMeasured, printable

if TYPE_CHECKING:
    from gpt2_prof.exports.summary import ProfileSummary, Total

commands = typer.Typer()
SHOWN_ROWS = 15


@commands.command()
def inspect(
    file: Annotated[Path, argument("FILE", "An export, report or log.")],
    as_json: Annotated[bool, switch("--json", "Print JSON.")] = False,
) -> None:
    """Summarise one file from nsys, ncu or compute-sanitizer.

    Exits 1 for a sanitizer log that is not clean.

    \b
    Example:
      gpt2prof inspect profile.sqlite
    """
    from gpt2_prof.exports.files import open_file
    from gpt2_prof.exports.summary import CheckedProfileSummary, ProfileSummary, SanitizerSummary, summarise
    from gpt2_prof.toolchain.discovery import find_tool
    from gpt2_prof.workspace.project import Project

    try:
        with open_file(file, partial(find_tool, chosen=Project.here().config.tools.chosen())) as contents:
            summary = summarise(contents)
    except NothingMeasured as error:
        if as_json:
            empty = ProfileSummary(error.kind, 0, None, warnings=[str(error)])
            typer.echo(json.dumps(asdict(empty), indent=1))
        raise
    log = summary if isinstance(summary, SanitizerSummary | CheckedProfileSummary) else None
    if as_json:
        typer.echo(json.dumps(asdict(summary), indent=1))
    else:
        if isinstance(summary, ProfileSummary):
            _print_profile(summary)
        if log:
            typer.echo(f"compute-sanitizer: {log.verdict}: {log.summary}")
        say_each("warning", summary.warnings)
    if log and log.verdict != "clean":
        raise typer.Exit(CheckFailed.exit_code)


def _print_profile(summary: "ProfileSummary") -> None:
    def row(total: "Total") -> list[str]:
        ns = total.total_ns
        share = f"{100 * ns / summary.total_ns:.1f} %" if ns is not None and summary.total_ns else ""
        return [printable(total.name, 80), f"{total.launches:,}", _time(ns), share]

    gpu = f" on {summary.gpu}" if summary.gpu else ""
    launches = counted(summary.launches, "kernel launch", "kernel launches")
    typer.echo(f"{summary.kind}: {launches}{gpu}, total time {_time(summary.total_ns)}")
    for title, totals in (("Kernel", summary.kernels), ("Within NVTX range", summary.ranges)):
        if totals:
            typer.echo()
            print_table([title, "Launches", "Time", "Share"], map(row, totals[:SHOWN_ROWS]))
        if len(totals) > SHOWN_ROWS:
            typer.echo(f"and {len(totals) - SHOWN_ROWS:,} more, which --json lists")


def _time(ns: int | None) -> str:
    if ns is None:
        return "not measured"
    return f"{ns / 1e6:,.3f} ms" if ns >= 1e6 else f"{ns / 1e3:.2f} µs"


@commands.command("import")
def import_(
    files: Annotated[list[str], argument("VARIANT=FILE...", "Any files that inspect reads.")],
    shape: Annotated[
        Text, option("BxT", "Batch x tokens of the passes that were profiled.", "--shape")
    ] = None,
    gpu: Annotated[Text, option("NAME", "The GPU, if the files don't name it.")] = None,
) -> None:
    """Make a run from exports made by hand, for report and compare.

    Ops are inferred from the names and order of the launches. Prints the run's folder.

    \b
    Example:
      gpt2prof import baseline=a.sqlite baseline=a.csv req_0=b.sqlite --shape 4x64
    """
    from gpt2_prof.runs.importer import import_run, parse_labels
    from gpt2_prof.toolchain.discovery import find_tool
    from gpt2_prof.workspace.project import Project

    project = Project.here()
    stated = Shape.parse(shape) if shape is not None else None
    finder = partial(find_tool, chosen=project.config.tools.chosen())
    run = import_run(project.runs_dir, parse_labels(files), stated, gpu, finder)
    manifest = run.load()
    for variant in manifest.variants:
        for name, step in variant.steps.items():
            say(f"{variant.name}: {name}{'' if step.state == 'passed' else ' ' + step.state}: {step.detail}")
    say_each("note", manifest.notes)
    typer.echo(run.path)


@commands.command()
def pack(
    out: Annotated[Path, option("DIR", "A new or empty folder.")],
    run: Annotated[Text, argument("[RUN]", "Default: the latest run.")] = None,
) -> None:
    """Copy a run for sharing: small, and without host details.

    The copy has the same measurements, but no builds, job logs or reports for the Nsight GUIs.
    It holds your kernels' source code, without the comments.

    \b
    Example:
      gpt2prof pack --out results/milestone2
    """
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.runs.pack import pack_run
    from gpt2_prof.workspace.project import Project

    source = RunFolder.find(run, Project.here().runs_dir)
    packed = pack_run(source, out)
    size = sum(path.stat().st_size for path in packed.path.rglob("*") if path.is_file())
    say(f"Packed {source.path.name} into {size / 1e6:.1f} MB.")
    if packed.source_texts.exists():
        say("The copy holds your source code, without comments. Share it only with those who may read that.")
    typer.echo(packed.path)
