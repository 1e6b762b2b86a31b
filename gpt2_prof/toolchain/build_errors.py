"""The lines of nvcc's or make's output that say why a program was not built."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from gpt2_prof.core.places import Place
from gpt2_prof.core.processes import Ending

COMPILER_ERROR = re.compile(
    r"\b(?:error|fatal)\b[^:=]{0,12}:|undefined reference|multiple definition|cannot find -l|\bKilled\b"
)
# These also turn up in builds that succeed, such as from $(shell nvidia-smi), so they rank second.
OTHER_ERROR = re.compile(
    r"not found$|No such file or directory$|No space left|quota exceeded|Read-only file|\*\*\* .*Stop\.$"
)
# Indented lines only quote the source.
NO_CAUSE = re.compile(
    r"^\s|^RuntimeError|collect2: error: ld returned|more undefined references|\bwarning\b[^:=]{0,12}:"
)
TEMPORARY_OBJECT = re.compile(r"^.*\(\.\w[^()]*\+0x\w+\): ", re.MULTILINE)  # begins the linker's lines
PLACE = re.compile(r"^(?P<file>[\w./+-]+\.\w+)(?=[(:](?P<line>\d{1,9}))")


def error_lines(printed: str, last: int = 1) -> list[str]:
    """Return the lines that give a failed build's cause, or else the `last` lines of its output."""
    lines = [line.rstrip() for line in TEMPORARY_OBJECT.sub("", printed).splitlines() if line.strip()]
    causes = [line for line in lines if not NO_CAUSE.search(line)]
    found = list(filter(COMPILER_ERROR.search, causes)) or list(filter(OTHER_ERROR.search, causes))[::-1]
    return list(dict.fromkeys(found or lines[-last:]))


def place_of(error: str) -> Place | None:
    """Return the file and line with which a compiler's error begins."""
    return (
        Place(os.path.normpath(match["file"]), int(match["line"])) if (match := PLACE.match(error)) else None
    )


def build_errors(ending: Ending, root: Path, origins: Mapping[str, str]) -> tuple[str, ...]:
    """Return the errors of a build in `root`. `origins` has the team's own path for each merged file."""

    def origin(match: re.Match[str]) -> str:
        name = os.path.normpath(match[0])
        return origins.get(name, name)

    errors = error_lines(ending.tail.replace(f"{root}/", ""), last=2)
    return tuple(dict.fromkeys(PLACE.sub(origin, line) for line in errors))
