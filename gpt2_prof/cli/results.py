"""Showing how a run ended, for the commands that measure here and those that wait for a job."""

import io
import re
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from gpt2_prof.cli.common import NOT_YOURS, PARAGRAPH, print_table
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.core.containers import grouped

if TYPE_CHECKING:
    from gpt2_prof.runs.folder import RunFolder
    from gpt2_prof.runs.manifest import Manifest

MOST_SWEEP_ROWS = 15


def _paragraph(text: str) -> None:
    plain = re.sub(r"`([^`]*)`", r"\1", text)
    typer.echo(f"\n{PARAGRAPH.fill(plain)}")


def show_failed_checks(run: "RunFolder", manifest: "Manifest") -> None:
    """Print the first failure of each op, since the rest are mostly the same bug again."""
    for variant in manifest.variants:
        checks = run.checks(variant.name) if variant.state("verify") == "failed" else []
        failures = grouped((check for check in checks if not check.passed), lambda check: check.op)
        for first, *others in failures.values():
            more = f" ({len(others)} more of this op's cases fail.)" if others else ""
            typer.echo(f"{variant.name}: {first.describe()}{more}")


def show_op_run(run: "RunFolder") -> None:
    """Print a run with --op: its times, counters and verdicts, and the change since the last such run."""
    from gpt2_prof.analysis.op_runs import last_alike, op_counters, op_results
    from gpt2_prof.report.terminal import op_tables
    from gpt2_prof.runs.verdicts import JudgedRun

    manifest = JudgedRun(run.path).load()
    results = [(result, last_alike(result, manifest)) for result in op_results(run, manifest)]
    if results and manifest.gpu:
        _paragraph(f"On {manifest.gpu.name}. {op_tables.method([result for result, _ in results])}")
        print_table(*op_tables.times_table(results))
    for variant in manifest.variants:
        if counters := op_counters(run, variant):
            _paragraph(f"The counters of {variant.name}. {op_tables.EXCESS}")
            print_table(*op_tables.counters_table(counters, variant))
    typer.echo()
    for line in [NOT_YOURS, *manifest.notes] if manifest.bundled_kernels else manifest.notes:
        typer.echo(f"note: {line}")
    show_failed_checks(run, manifest)
    for line in op_tables.verdicts(run, manifest) + [op_tables.change(*pair) for pair in results]:
        typer.echo(line)


def show_sweep(run: "RunFolder") -> None:
    """Print a finished sweep, and write its CSV and its heat map."""
    from gpt2_prof.core.files import replacing
    from gpt2_prof.report import sweep_text
    from gpt2_prof.report.charts.style import chart_style
    from gpt2_prof.report.charts.sweep import heat_map
    from gpt2_prof.report.csv_files import csv_bytes
    from gpt2_prof.report.sweep_tables import csv_table, timed_table
    from gpt2_prof.runs.sweeps import read_sweep

    if not (sweep := read_sweep(run)).finished:
        return
    _paragraph(sweep_text.what_was_swept(sweep))
    if (table := timed_table(sweep, MOST_SWEEP_ROWS))[1]:
        typer.echo()
        print_table(*table)
    notes = [*sweep_text.dropped(sweep), sweep_text.method(sweep), *run.load().notes]
    for text in filter(None, [*notes, sweep_text.verdict(sweep), sweep_text.explanation(sweep)]):
        _paragraph(text)
    with chart_style():
        heat_map(sweep, "sweep", "").figure.savefig(picture := io.BytesIO(), format="svg")
    for name, data in {"sweep.csv": csv_bytes(*csv_table(sweep)), "sweep.svg": picture.getvalue()}.items():
        with replacing(run.path / name) as partial:
            partial.write_bytes(data)
    typer.echo(
        f"\nEvery configuration is in {run.path / 'sweep.csv'}, and the heat map is sweep.svg beside it."
    )
    if step := sweep_text.next_step(sweep):
        typer.echo(step)


def show_trials(run: "RunFolder", out: Path | None = None) -> None:
    """Print the repairs that a run has tried, if any. `out` gets a copy of their patches."""
    from gpt2_prof.core.files import replacing
    from gpt2_prof.report.trials import patch_path, trials_table

    manifest = run.load()
    if not (table := trials_table(manifest))[1]:
        return
    _paragraph(
        f"Repairs, tried on copies of the sources{f' on {manifest.gpu.name}' if manifest.gpu else ''}:"
    )
    print_table(*table)
    patches = [path for record in manifest.variants for t in record.trials if (path := patch_path(run, t))]
    for path in patches if out else ():
        with replacing((out or run.patches) / path.name) as partial:
            partial.write_bytes(path.read_bytes())
    if patches:
        _paragraph(
            f"The patches are in {out or run.patches}, for `git apply` in the workspace. "
            "`gpt2prof advise` gives what each changes, and its times."
        )


def conclude(manifest: "Manifest") -> None:
    """Set the exit status. A missing profiler is a remark; a variant not verified or timed is no success."""
    if manifest.kind == "sweep":
        step = manifest.variants[0].steps["sweep"]
        if step.state == "failed":
            raise CheckFailed("no configuration is right; the lines above give the reasons")
        if step.state != "passed":
            raise InputError(f"the sweep is not finished ({step.detail or step.state}); repeat it to resume")
        return
    if failed := [f"{v.name} ({', '.join(v.failed_steps)})" for v in manifest.asked_for if v.failed_steps]:
        raise CheckFailed(f"failed: {', '.join(failed)}")
    for variant in manifest.asked_for:
        if variant.state("verify") != "passed":
            raise InputError(f"{variant.name} is not verified: {variant.steps['verify'].detail}")
        if variant.state("timing") == "unavailable":
            raise InputError(f"{variant.name} is not timed: {variant.steps['timing'].detail}")
