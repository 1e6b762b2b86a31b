"""Running a team's own commands under bubblewrap, where they can change nothing but a scratch copy."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpt2_prof.core.files import last_lines
from gpt2_prof.core.processes import capture
from gpt2_prof.toolchain.discovery import find_tool

ISOLATION = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--tmpfs", "/run"),  # hides the sockets of daemons, such as Slurm's, which could write for it
    "--unshare-all",  # no network, and every process ends with the first
    *("--die-with-parent", "--new-session", "--cap-drop", "ALL"),
)
START_LIMIT_S = 30


class NoSandbox(Exception):
    """The sandbox can't be used here, for the reason in the text."""


def find_bubblewrap() -> Path:
    """Return the path of bwrap, once it has shown that it works here."""
    if not (bwrap := find_tool("bwrap")):
        raise NoSandbox("bubblewrap (bwrap) is not installed")
    try:
        tried = capture([bwrap, *ISOLATION, "--", "true"], START_LIMIT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoSandbox(f"bubblewrap does not start here ({error})") from error
    if tried.returncode:
        raise NoSandbox(f"bubblewrap does not work here ({last_lines(tried.stderr)})")
    return bwrap


def sandbox_arguments(copy: Path, root: Path, temporary: Path, readable: Sequence[Path]) -> list[str | Path]:
    """Return bwrap's arguments for a command that is to run in `copy`, and may also write in `temporary`.

    The copy appears at `root`, so that absolute paths into the repository lead to the copy, and relative
    ones out of it to its real neighbours. `readable` are folders that must not be hidden by that.
    """
    read_only = [word for folder in readable for word in ("--ro-bind", str(folder), str(folder))]
    return [
        *ISOLATION,
        "--bind",
        copy,
        root,
        *read_only,
        "--bind",
        temporary,
        temporary,
        "--chdir",
        root,
        "--",
    ]
