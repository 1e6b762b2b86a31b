"""The lines of nvcc's or make's output that say why a program was not built."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from gpt2_prof.core.processes import Ending

COMPILER_ERROR = re.compile(
    r"\b(?:error|fatal)\b[^:=]{0,12}:|undefined reference|multiple definition|cannot find -l|\bKilled\b"
)
# These also turn up in builds that succeed, such as from $(shell nvidia-smi), so they rank second.
OTHER_ERROR = re.compile(
    r"not found$|No such file or directory$|No space left|quota exceeded|Read-only file|\*\*\* .*Stop\.$"
)
NO_CAUSE = re.compile(r"^\s|collect2: error: ld returned|more undefined references|\bwarning\b")
TEMPORARY_OBJECT = re.compile(r"^.*\(\.\w[^()]*\+0x\w+\): ", re.MULTILINE)  # begins the linker's lines
PLACE = re.compile(r"^[\w./+-]+\.\w+(?=[(:]\d)")


def build_errors(ending: Ending, root: Path, origins: Mapping[str, str]) -> tuple[str, ...]:
    """They name the team's own files: `origins` says where each merged one in `root` came from."""

    def origin(match: re.Match[str]) -> str:
        name = os.path.normpath(match[0])
        return origins.get(name, name)

    printed = TEMPORARY_OBJECT.sub("", ending.tail.replace(f"{root}/", ""))
    lines = [line.rstrip() for line in printed.splitlines() if line.strip()]
    causes = [line for line in lines if not NO_CAUSE.search(line)]  # indented lines only quote the source
    found = list(filter(COMPILER_ERROR.search, causes)) or list(filter(OTHER_ERROR.search, causes))[::-1]
    return tuple(dict.fromkeys(PLACE.sub(origin, line) for line in found or lines[-2:]))
