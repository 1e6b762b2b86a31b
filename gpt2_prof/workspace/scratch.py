"""Scratch copies of a repository, in which a folder is merged and built as the grader does it."""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.workspace.sources import SOURCE_SUFFIXES

MAX_COPIED_FILES, MAX_COPIED_BYTES = 50_000, 1 << 30
MAX_DATA_BYTES = 1 << 20  # a larger file that is not code is stood in for by an empty one
LIBRARY_SUFFIXES = {".a", ".so"}
PROGRAM_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ\x90\x00")  # Linux, macOS and Windows


def _is_clutter(folder: Path) -> bool:
    return folder.name.startswith(".") or folder.name == "__pycache__" or (folder / "pyvenv.cfg").exists()


def is_compiled(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in PROGRAM_MARKS


def _is_copied(folder: Path, root: Path) -> bool:
    """Whether a folder is copied. A link to a library or to data outside stays a link, which is only read.

    Kernel folders are always copied, since merging writes there.
    """
    top = folder.relative_to(root).parts[0]
    return top == "kernels" or top.startswith("kernels_") or folder.resolve().is_relative_to(root)


def _entries(root: Path, folder: Path, left_out: Collection[Path]) -> Iterator[Path]:
    """Files and folders, each folder before its contents."""
    for path in sorted(folder.iterdir()):
        if not os.access(path, os.R_OK) or path in left_out:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not _is_clutter(path) and not folder.resolve().is_relative_to(path.resolve()):
            yield path
            if _is_copied(path, root):
                yield from _entries(root, path, left_out)


def take_snapshot(root: Path, copy: Path, left_out: Collection[Path]) -> None:
    """Copy what a build can need of a repository, which is no binaries, history or large data."""
    copy.mkdir(parents=True)
    size = 0
    for count, path in enumerate(_entries(root, root, {*left_out, copy.parent})):
        relative = path.relative_to(root)
        place = copy / relative
        if path.is_dir():
            if _is_copied(path, root):
                place.mkdir()
            else:
                place.symlink_to(path.resolve())
            continue
        is_code = path.suffix in SOURCE_SUFFIXES or bool(LIBRARY_SUFFIXES.intersection(path.suffixes))
        if path.suffix == ".d" or (not is_code and is_compiled(path)):  # left by an earlier build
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


def merge(tree: Path, overlay: str) -> dict[str, str]:
    """Copy all of an overlay's files over kernels/, and its gpt2.cuh to the root.

    Returns where each file came from, by the place that it took.
    """
    folder, origins = tree / f"kernels_{overlay}", {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = path.relative_to(folder).as_posix()
        place = name if name == "gpt2.cuh" else f"kernels/{name}"
        (tree / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, tree / place)
        origins[place] = f"{folder.name}/{name}"
    return origins
