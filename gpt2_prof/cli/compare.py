"""`compare`: one run's variants, two of them in depth, or two runs. It needs no GPU."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from gpt2_prof.cli.common import NOT_YOURS, PARAGRAPH, print_summary, print_table, say
from gpt2_prof.cli.options import Text, argument, option, switch
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.core.words import TextTable

if TYPE_CHECKING:
    from gpt2_prof.runs.folder import RunFolder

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
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.runs.lookup import is_run, run_with, variant_name
    from gpt2_prof.workspace.project import Project

    runs_dir = Project.here().runs_dir
    if first is None or second is None:
        if fail_on_regression:
            raise InputError(
                "--fail-on-regression needs two runs or two variants; name the old one, then the new"
            )
        if run is not None:
            raise InputError("--run goes with two variants; name them, or give the run without --run")
        _show_run(RunFolder.find(first, runs_dir))
    elif run is None and (is_run(first, runs_dir) or is_run(second, runs_dir)):
        _compare_runs(RunFolder.find(first, runs_dir), RunFolder.find(second, runs_dir), fail_on_regression)
    else:
        old, new = variant_name(first), variant_name(second)
        folder = run_with([old, new], run, runs_dir)
        if old == new:
            raise InputError(f"{old} is named twice; name two variants, or two runs to see how it changed")
        _compare_variants(folder, old, new, fail_on_regression)


def _print_sections(sections: Iterable[tuple[str, TextTable | None]], first: bool = False) -> None:
    for number, (about, table) in enumerate(sections):
        lines = map(PARAGRAPH.fill, about.splitlines())
        typer.echo("\n" * (number > 0 or not first) + "\n".join(lines))
        if table:
            print_table(*table)


def _show_run(run: "RunFolder") -> None:
    from gpt2_prof.analysis.loading import load_results
    from gpt2_prof.compare.unpaired import unpaired_import
    from gpt2_prof.report.summary import parts_table
    from gpt2_prof.report.unpaired import for_the_terminal

    results = load_results(run)
    print_summary(results)
    profiled = {shape for _, shape in results.profiles}
    for shape in (shape for shape in results.shapes if shape in profiled):
        typer.echo()
        print_table(*parts_table(results, shape))
    _print_sections(for_the_terminal(pair) for v in results.variants if (pair := unpaired_import(results, v)))
    for note in results.manifest.notes:
        say(f"note: {note}")


def _compare_variants(run: "RunFolder", first: str, second: str, fail_on_regression: bool) -> None:
    from gpt2_prof.analysis.loading import load_results
    from gpt2_prof.compare.variants import VariantPair
    from gpt2_prof.report.terminal import variant_changes

    results = load_results(run)
    pair = VariantPair(results, first, second)
    _print_sections(variant_changes.sections(pair, run.path), first=True)
    for warning in variant_changes.warnings(pair):
        say(f"warning: {warning}")
    for note in [NOT_YOURS] * results.manifest.bundled_kernels + results.manifest.notes:
        say(f"note: {note}")
    if fail_on_regression:
        variant_changes.rule_out_regression(pair)


def _compare_runs(first: "RunFolder", second: "RunFolder", fail_on_regression: bool) -> None:
    from gpt2_prof.analysis.loading import load_results
    from gpt2_prof.compare.runs import compare_runs
    from gpt2_prof.report.terminal import run_changes

    old = load_results(first)
    comparison = compare_runs(old, load_results(second))
    for warning in run_changes.warnings(comparison):
        say(f"warning: {warning}")
    for which, results in (("first", old), ("second", comparison.new)):
        for caveat in results.damage:
            say(f"warning: in the {which} run: {caveat.text}")
    header, rows = run_changes.times_table(comparison)
    changes, regressions = run_changes.changes(comparison), run_changes.regressions(comparison)
    gaps = " and ".join(run_changes.gaps(comparison))
    by_kernel = run_changes.kernel_tables(comparison)
    if not (rows or changes or regressions or by_kernel):
        raise InputError("the runs have no measured variant and shape in common; repeat one with the other's")
    if rows:
        print_table(header, rows)
    for change in changes:
        typer.echo(change)
    _print_sections(by_kernel, first=not (rows or changes))
    if fail_on_regression and regressions:
        raise CheckFailed("; ".join(regressions))
    if fail_on_regression and not comparison.has_timings:
        raise InputError(
            "the runs have no timings in common, so a regression can't be ruled out; use `gpt2prof run`"
        )
    if fail_on_regression and not comparison.alike:
        raise InputError(
            "the runs differ in GPU or model, so a regression can't be ruled out; repeat one like the other"
        )
    if fail_on_regression and gaps:
        raise InputError(f"{gaps}, so a regression can't be ruled out; resume or repeat that run in full")
    if gaps:
        say(f"warning: {gaps}")
