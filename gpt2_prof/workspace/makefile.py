"""The header folders and macros that a team's Makefile passes to nvcc. Here it is only read, as text."""

import os
import re
from pathlib import Path

from gpt2_prof.core.files import typed_path

MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")  # in the order that make tries them
MAX_MAKEFILE_BYTES = 1 << 20
MAX_VALUE_LENGTH = 4096
ASSIGNMENT = re.compile(r"(?:export\s+|override\s+)?(\w+)\s*(\?|\+|::?)?=\s*(.*)")
REFERENCE = re.compile(r"\$[({](\w+|shell pwd|(?:abspath|realpath) [^$()]*)[)}]")
INCLUDE_FLAG = re.compile(r"""(?<![^\s=])(?:-I|-isystem[ =]|--include-path[ =])\s*("[^"]*"|'[^']*'|\S+)""")
DEFINE_FLAG = re.compile(r"(?<![^\s=])(?:-D|--define-macro[ =])\s*([A-Za-z_]\w*)")


def _expand(text: str, variables: dict[str, str]) -> str:
    def value(reference: re.Match[str]) -> str:
        name = reference[1]
        found = variables.get(name, name.partition(" ")[2] or reference[0])
        return found if len(found) <= MAX_VALUE_LENGTH else ""

    for _ in range(8):  # deep enough for real files, and an end to one that refers to itself
        text = REFERENCE.sub(value, text[: 4 * MAX_VALUE_LENGTH])
    return text


def _values_of(flag: re.Pattern[str], makefile: str, environment: dict[str, str]) -> list[str]:
    """Return the distinct values of a flag, unquoted. Both branches of a conditional count."""
    lines = [line.partition("#")[0].strip() for line in re.sub(r"\\\r?\n", " ", makefile).splitlines()]
    variables = environment | dict.fromkeys(("CURDIR", "PWD", "shell pwd"), ".")
    flagged: list[str] = []
    for line in lines:
        if assignment := ASSIGNMENT.fullmatch(line):
            name, kind, text = assignment.groups("")
            text = _expand(text, variables) if kind.startswith(":") else text
            if kind == "+":
                variables[name] = f"{variables.get(name, '')} {text}"
            elif kind != "?" or name not in variables:
                variables[name] = text
            line = text
        if flag.search(line):
            flagged.append(line)
    values = (value.strip("\"'") for line in flagged for value in flag.findall(_expand(line, variables)))
    return list(dict.fromkeys(values))


def find_makefile(root: Path) -> Path | None:
    """Return the Makefile that make would choose."""
    return next((path for name in MAKEFILE_NAMES if (path := root / name).is_file()), None)


def _read(root: Path) -> str:
    if not (makefile := find_makefile(root)):
        return ""
    with makefile.open(errors="replace") as file:
        return file.read(MAX_MAKEFILE_BYTES)


def named_folders(makefile: str, environment: dict[str, str]) -> list[str]:
    """Each -I as written, relative to the Makefile."""
    return [name for name in _values_of(INCLUDE_FLAG, makefile, environment) if name and "$" not in name]


def defined_macros(root: Path) -> set[str]:
    """Return the names of the Makefile's macros.

    Their values may come from the environment, which no run stores.
    """
    return set(_values_of(DEFINE_FLAG, _read(root), {}))


def absent_folders(root: Path) -> list[str]:
    """The -I folders that this machine lacks, and those named by a variable that is not set here."""
    named = _values_of(INCLUDE_FLAG, _read(root), dict(os.environ))
    return [name for name in named if not os.access(root / typed_path(name), os.X_OK)]


def include_folders(root: Path) -> list[Path]:
    """Return the Makefile's header folders that exist here.

    A toolkit's own folder is left out, since it may belong to another nvcc than ours.
    """
    named = named_folders(_read(root), dict(os.environ))
    folders = (Path(os.path.normpath(root / typed_path(name))) for name in named)
    return [
        folder
        for folder in dict.fromkeys(folders)
        if os.access(folder, os.X_OK)  # a teammate's folder may be closed to us
        and folder.is_dir()
        and not any((folder / header).exists() for header in ("cuda_runtime.h", "cublas_v2.h", "stdio.h"))
    ]


def own_absolute_paths(root: Path) -> list[str]:
    """The repository's root, in each way that the Makefile spells it out. $(CURDIR) is not one."""
    known = {name: os.environ.get(name, "") for name in ("HOME", "USER")}
    text = "\n".join(_expand(line.partition("#")[0], known) for line in _read(root).splitlines())
    paths = {Path(word) for word in re.findall(r"(?:(?<=-[IL])|(?<![\w.)}/]))~?/[\w./+-]+", text)}
    steps = {str(step) for path in paths for step in (path, *path.parents)}
    spelled = [step for step in sorted(steps) if os.path.realpath(typed_path(step)) == str(root)]
    return spelled or ([str(root)] if f"{root}/" in text else [])
