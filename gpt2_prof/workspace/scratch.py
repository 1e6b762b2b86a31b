"""Scratch copies of a repository, in which a folder is merged and built as the grader does it."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.workspace.sources import SOURCE_SUFFIXES

MAX_COPIED_FILES, MAX_COPIED_BYTES = 50_000, 1 << 30
MAX_DATA_BYTES = 1 << 20  # a larger file that is not code is stood in for by an empty one
LEVELS_ABOVE, MAX_NEIGHBOURS = 3, 2000
LINKER_SUFFIXES = {".o", ".a", ".so"}
PROGRAM_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ\x90\x00")  # Linux, macOS and Windows


def _is_clutter(folder: Path) -> bool:
    return folder.name.startswith(".") or folder.name == "__pycache__" or (folder / "pyvenv.cfg").exists()


def _is_program(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in PROGRAM_MARKS


def _is_kernels(relative: Path) -> bool:
    return relative.parts[0] == "kernels" or relative.parts[0].startswith("kernels_")


def _entries(root: Path, folder: Path, left_out: Collection[Path]) -> Iterator[Path]:
    """Files, folders and links, each folder before its contents.

    Links in kernel folders are followed, so that merging can never write through one.
    """
    for path in sorted(folder.iterdir()):
        if not os.access(path, os.R_OK) or path in left_out:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not _is_clutter(path) and not folder.resolve().is_relative_to(path.resolve()):
            yield path
            if _is_kernels(path.relative_to(root)) or not path.is_symlink():
                yield from _entries(root, path, left_out)


@dataclass(frozen=True)
class Snapshot:
    """What a build can need of a repository, read once. It has no programs, history or large data."""

    root: Path  # the team's repository
    copy: Path

    @classmethod
    def take(cls, root: Path, copy: Path, left_out: Collection[Path] = ()) -> "Snapshot":
        copy.mkdir(parents=True)
        size = 0
        for count, path in enumerate(_entries(root, root, {*left_out, copy.parent})):
            relative = path.relative_to(root)
            place = copy / relative
            if path.is_dir():
                if path.is_symlink() and not _is_kernels(relative):
                    real = path.resolve()
                    inside = real.is_relative_to(root)
                    place.symlink_to(os.path.relpath(real, path.parent) if inside else real)
                else:
                    place.mkdir()
                continue
            is_linked = bool(LINKER_SUFFIXES.intersection(path.suffixes))
            is_code = is_linked or path.suffix in SOURCE_SUFFIXES
            if path.suffix == ".d" or (not is_code and _is_program(path)):  # left by an earlier build
                continue
            is_data = not is_code and path.stat().st_size > MAX_DATA_BYTES
            size += 0 if is_data else path.stat().st_size
            if count > MAX_COPIED_FILES or size > MAX_COPIED_BYTES:
                raise InputError(
                    f"{root} has over {MAX_COPIED_FILES:,} files or 1 GB to copy, reached in "
                    f"{relative.parts[0]}; move what is not handed in out of the repository"
                )
            if is_data:
                place.touch()
            else:
                shutil.copyfile(path, place)
                place.chmod(0o755 if os.access(path, os.X_OK) else 0o644)
            if is_linked:  # older than any source, so that make builds it again if it can
                os.utime(place, (86400, 86400))
        return cls(root, copy)

    def lay_out(self, folder: Path) -> Path:
        """A copy inside `folder`, among links to the repository's neighbours, so that ../cutlass is found."""
        above = self.root.parents[:LEVELS_ABOVE][::-1]
        for real, step in zip(above, [*above[1:], self.root], strict=False):
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # a cluster's upper folders may be closed to listing
                for neighbour in islice(real.iterdir(), MAX_NEIGHBOURS):
                    if neighbour != step:
                        (folder / neighbour.name).symlink_to(neighbour)
            folder /= step.name
        return shutil.copytree(self.copy, folder, symlinks=True)


def merge(tree: Path, overlay: str) -> dict[str, str]:
    """Copy all of an overlay's files over kernels/, and its gpt2.cuh to the root.

    Returns where each file came from, by the place that it took.
    """
    folder, origins = tree / f"kernels_{overlay}", {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = path.relative_to(folder).as_posix()
        place = name if name == "gpt2.cuh" else f"kernels/{name}"
        (tree / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, tree / place)
        origins[place] = f"{folder.name}/{name}"
    return origins
