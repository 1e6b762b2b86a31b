"""All that an overlay's folder holds, and the scripts among it. No script is ever run."""

import ast
import os
import warnings
from pathlib import Path

from gpt2_prof.workspace.sources import is_file

SHELL_SUFFIXES = {".sh", ".bash", ".slurm", ".sbatch"}
SCRIPT_SUFFIXES = {".py", ".ipynb", ".pl", *SHELL_SUFFIXES}
MOST_READ = 1 << 20


def folder_files(folder: Path) -> dict[str, Path]:
    """Return the files by their paths within the folder, without hidden ones such as .gitkeep."""
    files = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if is_file(path)}
    shown = (file for file in files if not any(part.startswith((".", "__pycache__")) for part in file.parts))
    return {file.as_posix(): files[file] for file in shown}


def script_text(path: Path) -> bytes:
    """Return the start of a script, or nothing for any other file."""
    if not os.access(path, os.R_OK):
        return b""
    with path.open("rb") as file:
        start = file.read(MOST_READ)
    return start if path.suffix in SCRIPT_SUFFIXES or start.startswith(b"#!") else b""


def scripts_in(folder: Path) -> dict[str, Path]:
    return {name: path for name, path in folder_files(folder).items() if script_text(path).strip()}


def python_error(path: Path) -> str | None:
    """Return the syntax error of a Python script, if it has one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(script_text(path))
    except (SyntaxError, ValueError) as error:
        return str(error).replace("<unknown>, ", "")
    return None
