"""Running a team's Makefile in a scratch copy, with this machine's nvcc and cuBLAS."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.processes import capture, run_child
from gpt2_prof.toolchain.discovery import Toolkit, find_tool

READ_LIMIT_S, BUILD_LIMIT_S = 60, 900
SLURM_COMMANDS = ("sbatch", "srun", "salloc", "scancel")
INHERITED_FROM_MAKE = ("MAKEFLAGS", "GNUMAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEFILES")
COMPILER_ERROR = re.compile(
    r"\b(?:error|fatal)\b[^:=]{0,12}:|undefined reference|multiple definition|cannot find -l|\bKilled\b"
)
# These also turn up in builds that succeed, such as from $(shell nvidia-smi), so they rank second.
OTHER_ERROR = re.compile(
    r"not found$|No such file or directory$|No space left|quota exceeded|\*\*\* .*Stop\.$"
)
NO_CAUSE = re.compile(r"^\s|collect2: error: ld returned|more undefined references|\bwarning\b")
# A recipe that begins with `-`, or pipes the compiler's output, hides its failure from make.
HIDDEN_FAILURE = re.compile(r"^\S+: (?:fatal )?error\b|^(?:nvcc|nvlink|ptxas) (?:error|fatal)", re.MULTILINE)


@dataclass(frozen=True)
class Made:
    """How one target's build ended."""

    errors: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.errors


def error_lines(printed: str) -> list[str]:
    """The lines that give a failure's cause. Indented ones only quote the source."""
    lines = [line.rstrip() for line in printed.splitlines() if line.strip()]
    causes = [line for line in lines if not NO_CAUSE.search(line)]
    found = list(filter(COMPILER_ERROR.search, causes)) or list(filter(OTHER_ERROR.search, causes))[::-1]
    return list(dict.fromkeys(found or lines[-2:] or ["make failed without a message"]))


def _write_script(path: Path, line: str) -> None:
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


@dataclass(frozen=True)
class Make:
    program: Path
    environment: Mapping[str, str]

    @classmethod
    def set_up(cls, folder: Path, toolkit: Toolkit, include: Sequence[Path] = ()) -> "Make":
        """The grader's machine has cuBLAS where nvcc looks for it, so here it is put on the search paths.

        Slurm's commands are replaced, since make runs `$(shell ...)` even while it only reads the file.
        """
        program = find_tool("make")
        if program is None:
            raise InputError("make was not found; install GNU make, or run this on the cluster's login node")
        programs, libraries, temporary = (folder / name for name in ("bin", "lib", "tmp"))
        for made in (programs, libraries, temporary):
            made.mkdir(parents=True)
        _write_script(programs / "nvcc", f'exec {shlex.quote(str(toolkit.nvcc))} "$@"')
        for name in SLURM_COMMANDS:
            _write_script(programs / name, f"echo 'gpt2prof check does not run {name}' >&2; exit 1")
        for library in toolkit.cublas_libraries:  # PyTorch's wheels lack the name that -lcublas looks for
            for name in {library.name, library.name.partition(".so")[0] + ".so"}:
                (libraries / name).symlink_to(library)

        environment = {name: value for name, value in os.environ.items() if name not in INHERITED_FROM_MAKE}
        headers = [toolkit.cublas_include, *include]
        paths = {"PATH": [programs], "LIBRARY_PATH": [libraries], "CPLUS_INCLUDE_PATH": headers}
        for name, first in paths.items():
            environment[name] = os.pathsep.join(filter(None, [*map(str, first), environment.get(name)]))
        environment.setdefault("CUDA_HOME", str(toolkit.home))
        return cls(program, environment | {"LC_ALL": "C", "TMPDIR": str(temporary)})

    def _command(self, tree: Path, *arguments: str) -> list[str | Path]:
        return [self.program, "--no-print-directory", "-C", tree, *arguments]

    def _environment(self, tree: Path) -> dict[str, str]:
        return {**self.environment, "PWD": str(tree)}

    def ask(self, tree: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
        """With --dry-run, so that recipes are printed and not run."""
        try:
            command = self._command(tree, "--dry-run", *arguments)
            return capture(command, READ_LIMIT_S, env=self._environment(tree))
        except subprocess.TimeoutExpired as error:
            raise InputError(
                f"make took over {READ_LIMIT_S} s to read the Makefile; look at its $(shell ...) calls"
            ) from error

    def build(self, tree: Path, target: str, log: Path, origins: Mapping[str, str]) -> Made:
        """Errors name the team's own files: `origins` says where each merged one came from."""
        log.unlink(missing_ok=True)
        command = self._command(tree, "--silent", "--", target)
        ending = run_child(command, log, BUILD_LIMIT_S, self._environment(tree))
        if ending.status is None:
            return Made((f"make did not finish in {BUILD_LIMIT_S // 60} minutes",))
        printed = log.read_text(errors="replace").replace(f"{tree}/", "")
        if ending.ok and not HIDDEN_FAILURE.search(printed):
            return Made()

        def origin(match: re.Match[str]) -> str:
            name = os.path.normpath(match[0])
            return origins.get(name, name)

        # The linker begins its lines with the name of a temporary object.
        printed = re.sub(r"^.*\(\.\w[^()]*\+0x\w+\): ", "", printed, flags=re.MULTILINE)
        place = re.compile(r"^[\w./+-]+\.\w+(?=[(:]\d)")
        return Made(tuple(dict.fromkeys(place.sub(origin, line) for line in error_lines(printed))))
