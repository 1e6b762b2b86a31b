"""The files that make up one variant."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from gpt2_prof.core import InputError, Variant
from gpt2_prof.core.containers import digest_of
from gpt2_prof.ops.op import Op
from gpt2_prof.source.lexer import directives, masked, tokens
from gpt2_prof.source.queries import Code
from gpt2_prof.workspace.model_code import ModelCode

SOURCE_SUFFIXES = {".cuh", ".cu", ".h", ".hpp", ".hh", ".hxx", ".c", ".cc", ".cpp", ".inc", ".inl", ".tpp"}
MAX_FILES, MAX_BYTES = 5000, 64 << 20


@dataclass(frozen=True)
class Sources:
    """A variant as the grader would lay it out, read into memory so that later edits can't change it."""

    variant: Variant
    contents: dict[str, bytes]  # by staged path, such as kernels/matmul.cuh
    origins: dict[str, Path]  # the user's file behind each
    search: tuple[Path, ...] = ()  # more header folders; a relative one is among the staged files
    outside: tuple[str, ...] = ()  # the hashes of included files beyond the workspace, which stay there

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in sorted(self.contents.items())}

    @cached_property
    def digest(self) -> str:
        return digest_of(self.hashes, self.outside)

    @property
    def size(self) -> int:
        return sum(map(len, self.contents.values()))

    @cached_property
    def texts(self) -> dict[str, str]:
        return {name: source_text(data) for name, data in self.contents.items()}

    def text(self, name: str) -> str:
        """Return a file's text, which is empty if the variant does not have it."""
        return self.texts.get(name, "")

    @cached_property
    def code(self) -> Code:
        return Code(self.texts)

    @cached_property
    def model(self) -> ModelCode:
        return ModelCode(self.texts)

    def defines(self, op: Op) -> bool:
        """Whether the op can be called alone. A gpt2.cuh may drop a required one, or change it."""
        if op.optional:
            return op.is_defined_in(self.text(op.header))
        return op.shim != "model" or self.model.can_call(op)

    def has_same(self, name: str, other: "Sources") -> bool:
        """Whether both have this file, with the same code."""
        both = name in self.contents and name in other.contents
        return both and same_code(self.text(name), other.text(name))

    def changed_from(self, other: "Sources") -> list[str]:
        return [name for name in self.hashes if not self.has_same(name, other)]

    def has_code_of(self, other: "Sources") -> bool:
        return self.contents.keys() == other.contents.keys() and not self.changed_from(other)

    def stage(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        for name, data in self.contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    def with_user_paths(self, text: str, staged: Path) -> str:
        """A compiler's or sanitizer's message, with the user's own files in place of their staged copies."""

        def origin(match: re.Match[str]) -> str:
            return str(self.origins.get(os.path.normpath(match[1]), match[0]))

        return re.sub(re.escape(f"{staged}/") + r"([\w./+-]+\.\w+)", origin, text)


def source_text(source: bytes) -> str:
    """A source as the compiler reads it, which is always as UTF-8. Other bytes survive encoding it again."""
    return source.decode("utf-8-sig", "surrogateescape")


@lru_cache(maxsize=512)
def _code_of(text: str) -> object:
    """Return the tokens, the signs that a space may part, and the directives, in which line breaks matter."""
    signs = re.findall(r"([-+&|])(\1?)", masked(text))
    return tokens(text), signs, [(found.name, found.argument.split()) for found in directives(text)]


def same_code(first: str, second: str) -> bool:
    """Whether two texts differ in no more than comments, blank lines and spacing."""
    return first == second or _code_of(first) == _code_of(second)


def is_outside(name: str) -> bool:
    return name == ".." or name.startswith(("../", "/"))


def is_file(path: Path) -> bool:
    """Whether a path is a file. Unlike pathlib, it answers False inside a folder that we may not enter."""
    return os.path.isfile(path)  # noqa: PTH113


def is_hidden(relative: Path) -> bool:
    return any(part.startswith(".") for part in relative.parts)


def source_files(folder: Path) -> dict[str, Path]:
    """Headers and sources at any depth. Scripts, results and binaries are ignored."""
    paths = (path for path in folder.rglob("*") if path.suffix in SOURCE_SUFFIXES)
    shown = (path for path in paths if not is_hidden(path.relative_to(folder)) and path.is_file())
    found = {path.relative_to(folder).as_posix(): path for path in islice(shown, MAX_FILES + 1)}
    if len(found) > MAX_FILES:
        raise InputError(f"{folder} has over {MAX_FILES} sources; put libraries under [build] include")
    return found
