"""Which folder holds the plain kernels, going by names and source text alone. `check` judges the build."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core import InputError, Variant
from gpt2_prof.ops import REQUIRED_OPS
from gpt2_prof.source.lexer import tokens
from gpt2_prof.workspace.detection import HEADERS
from gpt2_prof.workspace.sources import is_file, source_text
from gpt2_prof.workspace.variants import Workspace

NAMED_AS_PLAIN = re.compile(
    r"(?<![a-z])(?:base(?:line)?|naive|plain|orig(?:inal)?|m1|milestone.?1)(?![a-z\d])"
)
NAMED_AS_BACKUP = re.compile(r"back.?up|(?<![a-z])(?:bak|old)(?![a-z])")
OVERLAY = re.compile(r"kernels_(?:req|op)_\d+")
# These match a token. Inline PTX is in a string.
NOT_PLAIN = re.compile(r"\bcublas\w*(?:[Gg]emm|Matmul)|\bmma_sync\b|\bmma\.sync\b|\bwgmma\b")
TUNED = re.compile(rf"{NOT_PLAIN.pattern}|\b__shared__\b|\b__shfl")


@dataclass(frozen=True)
class BaselineGuess:
    folder: str  # from the workspace's root
    reason: str  # a sentence that names no folder of the team's own, so that it is safe in a comment


@dataclass(frozen=True)
class KernelFolder:
    name: str
    is_plain: bool
    tuned_files: int  # those with cuBLAS, tensor cores, shared memory or shuffles

    @classmethod
    def read(cls, root: Path, name: str) -> "KernelFolder":
        paths = (root / name / header for header in HEADERS)
        files = [set(tokens(source_text(path.read_bytes()))) for path in paths if is_file(path)]
        is_plain = not any(NOT_PLAIN.search(token) for file in files for token in file)
        return cls(name, is_plain, sum(any(map(TUNED.search, file)) for file in files))

    def is_named(self, *patterns: re.Pattern[str]) -> bool:
        return any(pattern.search(self.name.lower()) for pattern in patterns)


def _runs_on_the_gpu(root: Path, folder: Path) -> bool:
    """Whether every op launches a kernel or calls cuBLAS. CPU code and unfilled stubs do neither."""
    with suppress(InputError, OSError):
        code = Workspace(root, folder).sources(Variant()).code
        return all(
            code.launches(op.function)
            or any(call.name.startswith("cublas") for call in code.calls(op.function))
            for op in REQUIRED_OPS.values()
        )
    return False


def _candidates(root: Path) -> Iterator[KernelFolder]:
    for folder in sorted([*root.glob("*"), *root.glob("*/kernels")]):
        name = folder.relative_to(root).as_posix()
        # TOML has no way to write a name that is not Unicode.
        is_unicode = os.fsencode(name).decode(errors="replace") == name
        may_be_named = is_unicode and name != "kernels" and not OVERLAY.match(name)
        if (
            may_be_named
            and all(is_file(folder / header) for header in HEADERS)
            and _runs_on_the_gpu(root, folder)
        ):
            yield KernelFolder.read(root, name)


def guess_baseline(root: Path) -> BaselineGuess:
    kernels = KernelFolder.read(root, "kernels")
    others = sorted(_candidates(root), key=lambda folder: (folder.tuned_files, not folder.is_plain))
    plain = [folder for folder in others if folder.is_plain]
    for folder in plain:
        if folder.is_named(NAMED_AS_PLAIN):
            return BaselineGuess(folder.name, "It has every op's kernels, and is named like a baseline.")
    for folder in plain:
        if folder.is_named(NAMED_AS_BACKUP) and folder.tuned_files < kernels.tuned_files:
            return BaselineGuess(folder.name, "It is named like a backup, and is plainer than kernels/.")
    if kernels.is_plain:
        return BaselineGuess("kernels", "Its headers show no cuBLAS and no tensor cores.")
    found = "kernels/ uses cuBLAS or tensor cores"
    for folder in others:
        if folder.is_plain:
            return BaselineGuess(folder.name, f"It has every op's kernels, and {found}.")
        if folder.is_named(NAMED_AS_PLAIN, NAMED_AS_BACKUP):
            return BaselineGuess(
                folder.name,
                "It is named like a baseline or a backup. But like kernels/, it uses cuBLAS or tensor cores, "
                "so speedups over it are not over plain kernels.",
            )
    return BaselineGuess(
        "kernels", f"No other folder fits, but {found}; restore the plain ones, and name them."
    )
