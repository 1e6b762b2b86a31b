"""Running a team's Makefile in a sandbox, on a scratch copy, with this machine's nvcc and cuBLAS."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpt2_prof.core.processes import run_in_memory
from gpt2_prof.toolchain.build_errors import build_errors
from gpt2_prof.toolchain.course_build import BUILD_LIMIT_S, Attempt
from gpt2_prof.toolchain.discovery import Toolkit, find_tool
from gpt2_prof.toolchain.sandbox import NoSandbox, find_bubblewrap, sandbox_arguments
from gpt2_prof.workspace.scratch import is_compiled

READ_LIMIT_S = 30
INHERITED_FROM_MAKE = ("MAKEFLAGS", "GNUMAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEFILES")
NO_GOAL = ".gpt2prof-no-goal"


def _programs_in(tree: Path, name: str) -> set[tuple[Path, int]]:
    """Return the programs of that name, with any suffix, and their dates, which tell builds apart."""
    files = (path for path in tree.rglob(f"{name}*") if path.stem == name and path.is_file())
    return {
        (path, path.stat().st_mtime_ns) for path in files if os.access(path, os.X_OK) and is_compiled(path)
    }


@dataclass(frozen=True)
class Make:
    program: Path
    bwrap: Path
    root: Path  # the team's repository, in whose place make sees a copy
    readable: Sequence[Path]
    environment: Mapping[str, str]

    @classmethod
    def set_up(
        cls,
        folder: Path,
        root: Path,
        toolkit: Toolkit,
        include: Sequence[Path] = (),
        shortcut: Sequence[str | Path] = ("false",),
    ) -> "Make":
        """Prepare make with cuBLAS on nvcc's search paths, as the grader's machine has it.

        `shortcut` is tried on the arguments of each call of nvcc, and stands in for it if it succeeds.
        """
        if not (program := find_tool("make")):
            raise NoSandbox("make is not installed")
        bwrap = find_bubblewrap()
        programs, libraries = folder / "bin", folder / "lib"
        programs.mkdir(parents=True)
        libraries.mkdir()
        tried, nvcc = shlex.join(map(str, shortcut)), shlex.quote(str(toolkit.nvcc))
        (programs / "nvcc").write_text(f'#!/bin/sh\n{tried} "$@" >&2 2>/dev/null || exec {nvcc} "$@"\n')
        (programs / "nvcc").chmod(0o755)
        for library in toolkit.cublas_libraries:  # PyTorch's wheels lack the name that -lcublas looks for
            for name in {library.name, library.name.partition(".so")[0] + ".so"}:
                (libraries / name).symlink_to(library)

        environment = {name: value for name, value in os.environ.items() if name not in INHERITED_FROM_MAKE}
        headers = [toolkit.cublas_include, *include]
        paths = {"PATH": [programs], "LIBRARY_PATH": [libraries], "CPLUS_INCLUDE_PATH": headers}
        for name, first in paths.items():
            environment[name] = os.pathsep.join(filter(None, [*map(str, first), environment.get(name)]))
        environment.setdefault("CUDA_HOME", str(toolkit.home))
        # A virtual environment in the repository can hold these, and the copy leaves it out.
        needed = (folder, toolkit.home, toolkit.cublas_include, toolkit.cublas_libraries[0].parent)
        readable = [path.resolve() for path in needed if not root.is_relative_to(path.resolve())]
        return cls(program, bwrap, root, readable, environment | {"LC_ALL": "C", "PWD": str(root)})

    def run(
        self, tree: Path, arguments: Sequence[str], origins: Mapping[str, str], limit_s: float = BUILD_LIMIT_S
    ) -> Attempt:
        temporary = tree.with_name("tmp")
        temporary.mkdir(exist_ok=True)
        prefix = [self.bwrap, *sandbox_arguments(tree, self.root, temporary, self.readable)]
        ending = run_in_memory(
            [*prefix, self.program, "--silent", "--no-print-directory", *arguments],
            limit_s,
            env={**self.environment, "TMPDIR": str(temporary)},
        )
        return Attempt(ending, ending.ok, build_errors(ending, self.root, origins))

    def read(self, tree: Path) -> Attempt:
        """Only read the Makefile, which runs its $(shell ...) calls."""
        return self.run(tree, [f"--eval={NO_GOAL}:", NO_GOAL], {}, READ_LIMIT_S)

    def build(self, tree: Path, program: str, origins: Mapping[str, str]) -> Attempt:
        """Make a program. It is built only if it appears, since a pipe or a `-` hides nvcc's status."""
        before = _programs_in(tree, program)
        attempt = self.run(tree, ["--always-make", program], origins)
        return replace(attempt, built=bool(_programs_in(tree, program) - before))

    def commands(self, tree: Path, program: str) -> str:
        return self.run(tree, ["--dry-run", "--always-make", program], {}).ending.tail
