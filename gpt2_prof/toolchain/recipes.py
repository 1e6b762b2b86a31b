"""What the commands that `make --dry-run` prints would do. Only those that just build are ever run."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from pathlib import Path

COMPILER = re.compile(r"(?:.*-)?(?:nvcc|nvc\+\+|g\+\+|gcc|c\+\+|cc|CC|clang(?:\+\+)?)(?:-[\d.]+)?")
# Words that may stand before a command's name.
PREFIX = re.compile(r"if|then|elif|else|do|!|\{|time|env|exec|ccache|\w+=.*", re.DOTALL)
WRITES_TO_ALL = {"mkdir", "rm", "touch", "mv", "chmod", "tee", "strip", "ranlib", "ar"}
WRITES_TO_LAST = {"cp", "ln"}
HARMLESS = {
    *("echo", "printf", "cat", "ls", "grep", "head", "tail", "date", "pwd", "dirname", "basename", "uname"),
    *("true", "false", ":", "test", "[", "exit", "set", "export", "for", "done", "fi", "}", "cd"),
    *("which", "pkg-config", "module", "make", "gmake", "ld"),
}


def _commands(printed: str) -> Iterator[list[str]]:
    for line in printed.replace("\\\n", " ").splitlines():
        if re.match(r"g?make(?:\[\d+\])?: |\s*#", line):
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:  # a quotation that is never closed, which the shell will refuse too
            words = line.split()
        command: list[str] = []
        for word in [*words, ";"]:
            if word and not word.strip(";&|()"):
                if command := list(dropwhile(PREFIX.fullmatch, command)):
                    yield command
                command = []
            else:
                command.append(word)


def _written(command: list[str]) -> list[str]:
    name, operands = Path(command[0]).name, [word for word in command[1:] if not word.startswith("-")]
    written = [path for flag, path in pairwise(command) if flag in ("-o", "--output-file", ">", ">>", "&>")]
    if name in WRITES_TO_ALL:
        written += operands
    elif name in WRITES_TO_LAST:
        written += operands[-1:]
    return [path for path in written if not path.startswith("/dev/")]


@dataclass(frozen=True)
class Recipe:
    commands: list[list[str]]

    @classmethod
    def parse(cls, printed: str) -> "Recipe":
        return cls(list(_commands(printed)))

    @property
    def compiled(self) -> list[str]:
        """The compilers' arguments."""
        calls = (command for command in self.commands if COMPILER.fullmatch(Path(command[0]).name))
        return [word for command in calls for word in command[1:] if word != "--version"]

    def objection(self, tree: Path) -> str | None:
        """Why it must not be run in the scratch copy `tree`, if it does more than build there."""
        folders = [tree]
        for command in self.commands:
            name = Path(command[0]).name
            if not (COMPILER.fullmatch(name) or name in HARMLESS | WRITES_TO_ALL | WRITES_TO_LAST):
                return f"runs {command[0]}"
            if name == "nvcc" and {"-run", "--run"}.intersection(command):
                return "runs the program"
            if name in ("cd", "make", "gmake"):
                entered = [path for flag, path in pairwise(command) if flag in ("cd", "-C")]
                folders += [tree / os.path.expandvars(path) for path in entered]
            for path in _written(command):
                expanded = os.path.expanduser(os.path.expandvars(path.replace("$PWD", ".")))  # noqa: PTH111
                for place in (Path(os.path.realpath(folder / expanded)) for folder in folders):
                    if not place.is_relative_to(tree):
                        return f"writes outside the repository, to {path}"
                    is_merged = place == tree / "gpt2.cuh" or place.is_relative_to(tree / "kernels")
                    if is_merged and name in ("cp", "ln", "mv"):
                        return f"replaces {path} itself"
        return None
