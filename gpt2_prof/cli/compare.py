"""`compare`: one run's variants, two of them in depth, or two runs. It needs no GPU."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli.common import NOT_YOURS, PARAGRAPH, print_summary, print_table, say, say_each
from gpt2_prof.cli.options import Text, argument, option, switch
from gpt2_prof.core import InputError
from gpt2_prof.core.words import TextTable

if TYPE_CHECKING:
    from gpt2_prof.analysis.results import Results

commands = typer.Typer()


@commands.command()
def compare(
    first: Annotated[
        Text, argument("[RUN|VARIANT]", "A run's folder or name, or a variant. Default: the latest run.")
    ] = None,
    second: Annotated[
        Text, argument("[RUN|VARIANT]", "A later run, or another variant, to set against it.")
    ] = None,
    run: Annotated[
        Text,
        option("RUN", "Take the two variants from this run. Default: the latest that has both.", "--run"),
    ] = None,
    fail_on_regression: Annotated[
        bool, switch("--fail-on-regression", "Exit 1 if the second now fails, or is slower beyond the noise.")
    ] = False,
) -> None:
    """Compare one run's variants, two variants in depth, or two runs.

    A name that is both a run's and a variant's means the run, unless --run is given.

    \b
    Examples:
      gpt2prof compare req_1 req_1+req_3
      gpt2prof compare 20261102-140210 20261102-153001 --fail-on-regression
    """
    from gpt2_prof.analysis.loading import load_results
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.runs.lookup import is_run, run_with, variant_name
    from gpt2_prof.workspace.project import Project

    project = Project.here()
    runs_dir = project.runs_dir
    if first is None or second is None:
        if fail_on_regression:
            raise InputError(
                "--fail-on-regression needs two runs or two variants; name the old one, then the new"
            )
        if run is not None:
            raise InputError("--run goes with two variants; name them, or give the run without --run")
        _show_run(load_results(RunFolder.find(first, runs_dir)))
    elif run is None and (is_run(first, runs_dir) or is_run(second, runs_dir)):
        folders = RunFolder.find(first, runs_dir), RunFolder.find(second, runs_dir)
        before, after = (load_results(folder, workspace=project.home) for folder in folders)
        _compare_runs(before, after, fail_on_regression)
    else:
        old, new = variant_name(first), variant_name(second)
        folder = run_with([old, new], run, runs_dir)
        if old == new:
            raise InputError(f"{old} is named twice; name two variants, or two runs to see how it changed")
        _compare_variants(
            load_results(folder, workspace=project.home), old, new, folder.path, fail_on_regression
        )


def _print_sections(sections: Iterable[tuple[str, TextTable | None]], first: bool = False) -> None:
    for number, (about, table) in enumerate(sections):
        if number or not first:
            typer.echo()
        typer.echo("\n".join(map(PARAGRAPH.fill, about.splitlines())))
        if table:
            print_table(*table)


def _show_run(results: "Results") -> None:
    from gpt2_prof.compare.unpaired import unpaired_import
    from gpt2_prof.report.summary import parts_table
    from gpt2_prof.report.unpaired import for_the_terminal

    print_summary(results)
    for shape in filter(results.all_profiles_at, results.shapes):
        typer.echo()
        print_table(*parts_table(results, shape))
    _print_sections(for_the_terminal(pair) for v in results.variants if (pair := unpaired_import(results, v)))
    say_each("note", results.manifest.notes)


def _compare_variants(
    results: "Results", first: str, second: str, folder: Path, fail_on_regression: bool
) -> None:
    from gpt2_prof.compare.pairs import Pair
    from gpt2_prof.report.terminal import variant_changes

    pair = Pair(results, first, results, second)
    _print_sections(variant_changes.sections(pair, folder), first=True)
    say_each("warning", variant_changes.warnings(pair))
    say_each("note", ([NOT_YOURS] if results.manifest.bundled_kernels else []) + results.manifest.notes)
    if fail_on_regression:
        variant_changes.rule_out_regression(pair)


def _compare_runs(before: "Results", after: "Results", fail_on_regression: bool) -> None:
    from gpt2_prof.compare.runs import compare_runs
    from gpt2_prof.report.terminal import run_changes

    runs = compare_runs(before, after)
    say_each("warning", run_changes.warnings(runs))
    header, rows = run_changes.times_table(runs)
    changes, by_kernel = run_changes.changes(runs), run_changes.kernel_tables(runs)
    if not (rows or changes or by_kernel or run_changes.regressions(runs)):
        raise InputError("the runs have no measured variant and shape in common; repeat one with the other's")
    if rows:
        print_table(header, rows)
    for change in changes:
        typer.echo(change)
    _print_sections([*run_changes.problems(runs), *by_kernel], first=not (rows or changes))
    if fail_on_regression:
        run_changes.rule_out_regression(runs)
    elif gaps := run_changes.gaps(runs):
        say(f"warning: {gaps}")
