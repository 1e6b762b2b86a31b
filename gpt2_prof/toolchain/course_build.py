"""Compiling and linking one of the course's programs with the course's own nvcc line."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core.processes import Ending, run_in_memory
from gpt2_prof.core.writes import rule_out_failed_write
from gpt2_prof.toolchain.build import BuildOptions
from gpt2_prof.toolchain.build_errors import build_errors

BUILD_LIMIT_S = 900
DEPENDENCY = re.compile(r"(?:\\ |\S)+")


@dataclass(frozen=True)
class Attempt:
    """How one program's build ended."""

    ending: Ending
    built: bool
    errors: tuple[str, ...] = ()
    read: frozenset[Path] = frozenset()  # the files that the compiler read, where that is known


def compile_program(
    source: str,
    tree: Path,
    origins: Mapping[str, str],
    search: Sequence[Path],
    options: BuildOptions,
    output: Path,
) -> Attempt:
    """Build a program in `tree`, a merged copy of the repository.

    It writes only in `output`, and leaves the preprocessed text and the object there.
    """
    toolkit, dependencies = options.toolkit, output / "program.d"
    command: list[str | Path] = [
        toolkit.nvcc,
        *options.course_flags,
        *("-isystem", str(toolkit.cublas_include)),
        *(f"-I{folder}" for folder in (*search, *options.include)),
        *("-MD", "-MF", str(dependencies), "-MT", "program"),
        *("--keep", "--keep-dir", str(output)),
        *("-o", str(output / "program"), source, *toolkit.link_flags),
    ]
    environment = os.environ | {"LC_ALL": "C", "TMPDIR": str(output)}
    ending = run_in_memory(command, BUILD_LIMIT_S, cwd=tree, env=environment)
    if ending.status:
        rule_out_failed_write(output, ending.tail, ending.status)
    rule = os.fsdecode(dependencies.read_bytes()) if dependencies.exists() else ""
    names = DEPENDENCY.findall(rule.partition(":")[2].replace("\\\n", " "))
    read = frozenset((tree / re.sub(r"\\([ #])", r"\1", name)).resolve() for name in names)
    return Attempt(ending, ending.ok, () if ending.ok else build_errors(ending, tree, origins), read)
