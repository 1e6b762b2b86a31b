"""The command line. Commands import what they need when they run, which keeps `--help` quick."""

import gc
import io
import os
import sys
from typing import Annotated, NoReturn

import typer

from gpt2_prof import __version__
from gpt2_prof.cli import (
    bench,
    cluster,
    compare,
    demo,
    exports,
    fix,
    generate,
    init,
    kernels,
    report,
    rules,
    sweep,
)
from gpt2_prof.cli.systems import CommandsOfThisSystem
from gpt2_prof.core import Gpt2profError, InputError
from gpt2_prof.core.signals import exiting_on_signals
from gpt2_prof.core.writes import failed_write

YOUNG_OBJECTS = 50_000  # between collections; at Python's 700, they take a seventh of a report's time

app = typer.Typer(
    name="gpt2prof",
    cls=CommandsOfThisSystem,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for module in (init, kernels, fix, sweep, generate, rules, cluster, report, demo, compare, exports, bench):
    app.add_typer(module.commands)


def show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gpt2prof {__version__}")
        raise typer.Exit


@app.callback()
def main_options(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Build, verify and profile CUDA kernels for GPT-2, and write the report.

    Exit status: 0 success, 1 a check failed, 2 input or set-up that can't be used.
    """


def _fail(message: str, status: int) -> NoReturn:
    for stream, text in ((sys.stdout, ""), (sys.stderr, f"error: {message}\n")):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:  # or Python would try again as it exits, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    for stream in (sys.stdout, sys.stderr):  # Windows gives a pipe a code page, which lacks signs such as ≈
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        with exiting_on_signals():
            app(prog_name="gpt2prof")
    except Exception as error:
        if failure := failed_write(error):  # whatever it has been taken for since
            _fail(str(failure), InputError.exit_code)
        if isinstance(error, Gpt2profError):
            _fail(str(error), error.exit_code)
        if isinstance(error, OSError):
            place = f"{error.filename}: " if error.filename else ""
            _fail(
                f"{place}{error.strerror or error}; check the path, its permissions and your quota",
                InputError.exit_code,
            )
        raise
