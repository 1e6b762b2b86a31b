"""The command line. Commands import what they need when they run, which keeps `--help` quick."""

import sys
from typing import Annotated

import typer

from gpt2_prof import __version__
from gpt2_prof.cli import bench, cluster, exports, generate, kernels, report, rules
from gpt2_prof.cli.common import say
from gpt2_prof.core import Gpt2profError, InputError

app = typer.Typer(
    name="gpt2prof",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for module in (kernels, generate, rules, cluster, report, exports, bench):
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


def main() -> None:
    try:
        app(prog_name="gpt2prof")
    except Gpt2profError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(error.exit_code)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"error: {place}{error.strerror or error}; check the path, its permissions and your quota")
        sys.exit(InputError.exit_code)
