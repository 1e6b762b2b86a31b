"""`generate`: text from a variant's kernels."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from gpt2_prof.cli import options
from gpt2_prof.cli.common import open_workspace, say
from gpt2_prof.cli.options import Text, argument, option
from gpt2_prof.core import BASELINE, CheckFailed
from gpt2_prof.core.processes import TIMEOUT_S
from gpt2_prof.core.units import duration, number
from gpt2_prof.core.words import counted

commands = typer.Typer()

CACHE_OVERLAY = "req_6"


@commands.command(epilog='Example: gpt2prof generate "The meaning of life is" --variant req_2+req_6')
def generate(
    prompt: Annotated[str, argument("PROMPT", "The text to continue.")],
    variant: Annotated[
        Text, option("V", "A folder's suffix or a stack. Default: req_6 if there is one, or else baseline.")
    ] = None,
    tokens: Annotated[int, option("N", "How many to add.", min=1, max=1023)] = 50,
    temperature: Annotated[float, option("X", "0 always takes the likeliest token.", min=0, max=100)] = 0.7,
    seed: Annotated[int, option("N", "For the sampling.", min=0, max=2**31 - 1)] = 0,
    weights: options.Weights = None,
    timeout: options.Timeout = TIMEOUT_S,
    arch: options.Arch = None,
    workspace: options.WorkspaceDir = None,
    baseline: options.BaselineDir = None,
) -> None:
    """Continue a text with a variant's kernels, and give the tokens per second.

    The first steps are verified. Wrong kernels still show their text, but get no speed.
    """
    from gpt2_prof.measure.prepare import RunRequest, prepare_run
    from gpt2_prof.measure.text.prompt import continued, failed_check, text_request
    from gpt2_prof.measure.text.tokenizer import load_tokenizer
    from gpt2_prof.toolchain.gpu import choose_arch, require_gpu

    project, space, _ = open_workspace(workspace, baseline, [BASELINE])
    chosen = space.variant(variant or (CACHE_OVERLAY if CACHE_OVERLAY in space.overlays else BASELINE))
    gpu = require_gpu()
    run_request = RunRequest(
        project, space, [chosen], choose_arch(arch), ["1x1"], weights, timeout_s=timeout, steps=["build"]
    )
    tokenizer = load_tokenizer(weights or str(project.path(project.config.weights)))
    request = text_request(prompt, tokenizer, run_request.settings.model, tokens, temperature, seed)
    with tempfile.TemporaryDirectory() as scratch:
        run = prepare_run(run_request, Path(scratch), say)
        record = run.load().record(chosen.name)
        if record.state("build") == "failed":
            raise CheckFailed(f"{record.name} did not compile; correct the lines above")
        wrong = failed_check(run, record, request)
        new = [] if wrong and not wrong.finished else continued(run, record, request, tokenizer)
    typer.echo(tokenizer.decode([*request.prompt, *(step.token for step in new)]))
    if wrong:
        raise CheckFailed(f"{record.name} is wrong, so it gets no speed: {wrong.describe()}")
    if run_request.settings.weights == "random":
        say("The weights are random, so the text means nothing.")
    how = "with its KV cache" if record.has_cache else "by recomputing"
    typer.echo(
        f"\n{record.name} made {counted(len(new), 'token')} {how} on {gpu.name}: "
        f"{number(1000 * len(new) / sum(step.ms for step in new))} tokens/s with the prompt included, "
        f"the first after {duration(new[0].ms)}."
    )
