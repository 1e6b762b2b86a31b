"""`gpt2prof bench`"""

from pathlib import Path
from typing import Annotated

import typer

from gpt2_prof.cli.common import open_workspace, print_table, say
from gpt2_prof.cli.options import BaselineDir, Texts, WorkspaceDir, argument, option, switch
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import listed
from gpt2_prof.ops import OPS
from gpt2_prof.workloads import BENCH_PHASES

commands = typer.Typer()

SWEEP_CHART = Path("split-k.png")
OP_HELP = f"{listed([*OPS, *BENCH_PHASES], 'or')}; repeatable. Default: what a variant changes, and forward."


@commands.command()
def bench(
    variants: Annotated[
        Texts,
        argument("[VARIANT]...", "baseline, a folder's suffix (req_0), a stack (req_1+req_3) or prototypes."),
    ] = None,
    ops: Annotated[Texts, option("OP", OP_HELP, "--op")] = None,
    shape: Annotated[
        Texts, option("BxT|MxNxK", "A pass, or one matmul; repeatable. Default: 4x64 and 4x1024.")
    ] = None,
    split_k_mode: Annotated[
        Texts, option("LIST", "For op_10: any of auto, none, parallel, serial, stream-k.")
    ] = None,
    split_k_slices: Annotated[
        Texts, option("LIST", "Counts and ranges, such as 2,4,8 or 1-16 or 8:64:8.")
    ] = None,
    group_size: Annotated[
        Texts, option("LIST", "For matmul-int4: any of 16, 32, 64, 128, K. Default: all.")
    ] = None,
    chart: Annotated[
        Path | None, option("FILE", f"The sweep's .png, .svg or .pdf. Default: {SWEEP_CHART}.")
    ] = None,
    as_json: Annotated[bool, switch("--json", "Print JSON in place of the table.")] = False,
    workspace: WorkspaceDir = None,
    baseline: BaselineDir = None,
) -> None:
    """Verify ops and the forward pass, then time them beside cuBLAS and PyTorch.

    \b
    Examples:
      gpt2prof bench req_0 req_1 --op matmul --shape 4x64
      gpt2prof bench --shape 64x64x50000 --split-k-slices 1-8,16:256:16
    """
    from gpt2_prof.measure.bench.plan import Planner
    from gpt2_prof.measure.bench.request import BenchRequest
    from gpt2_prof.measure.bench.table import caption, heading, problems, table
    from gpt2_prof.toolchain.gpu import choose_arch, require_gpu

    given = variants, ops, shape, split_k_mode, split_k_slices, group_size
    request = BenchRequest.parse(*(texts or () for texts in given))
    chart = chart or (SWEEP_CHART if len(request.schedules) > 1 else None)
    if chart and (chart.suffix.lower() not in (".png", ".svg", ".pdf") or not chart.parent.is_dir()):
        raise InputError(f"can't write a chart to {chart}; name a .png, .svg or .pdf in a folder that exists")
    project, space, defaults = open_workspace(workspace, baseline, None)
    arch = choose_arch()
    cases = Planner(space, arch, defaults).cases(request)
    if chart and all(case.shim != "split_k" for case in cases):
        raise InputError("--chart draws a split-K sweep; add --split-k-slices, or leave it out")
    gpu = require_gpu()

    from gpt2_prof.measure.bench.runner import BenchRunner
    from gpt2_prof.toolchain.build import BuildOptions

    results = BenchRunner(space, BuildOptions.of(project, arch), say).run(cases, gpu)
    if as_json:
        typer.echo(results.to_json())
    else:
        for title, rows in grouped(results.rows, heading).items():
            typer.echo(f"\n{title}")
            print_table(*table(rows))
        typer.echo(f"\n{caption(results)}")
    for line in problems(results.rows):
        say(line)
    if chart:
        from gpt2_prof.measure.bench.chart import write_chart

        if write_chart(results, chart):
            say(f"The sweep's chart is {chart}.")
    if failed := [row for row in results.rows if not row.verified]:
        if all(row.refused for row in failed):
            raise InputError(
                f"{len(failed)} of {len(results.rows)} rows were refused; the lines above say what to change"
            )
        raise CheckFailed(f"{len(failed)} of {len(results.rows)} rows are not verified and have no time")
