"""Telling someone's workspace, even a part of one, from a place where our own kernels may be used."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.files import bundled
from gpt2_prof.core.words import first_few
from gpt2_prof.ops import REQUIRED_OPS
from gpt2_prof.workspace.config import CONFIG_NAME
from gpt2_prof.workspace.project import Project, is_workspace, missing_parts

HEADERS = {f"{op}.cuh" for op in REQUIRED_OPS}
COURSE_FILES = {"gpt2.cuh", "gpt2.cu", "test_gpt2.cu", "test_gpt2_kernels.cu", "cuda_utils.cuh", *HEADERS}
# A settings file with only these says where and how to measure, and nothing about a team or its kernels.
MACHINE_KEYS = {"slurm", "tools", "weights", "shapes", "runs"}


def _names(folder: Path) -> list[str]:
    with suppress(OSError):  # a file, or someone else's folder
        return sorted(os.listdir(folder))  # noqa: PTH208
    return []


def _is_kernel_folder(folder: Path) -> bool:
    return folder.name.lower().partition("_")[0] == "kernels" and os.path.isdir(folder)  # noqa: PTH112


def _holds_cuda(folder: Path) -> bool:
    return any(name.lower().endswith((".cu", ".cuh")) for name in _names(folder))


def _course_files(folder: Path) -> list[str]:
    return [name for name in _names(folder) if name.lower() in COURSE_FILES]


def _top_signs(folder: Path) -> list[str]:
    """What marks a repository's top folder. A folder of kernels may have a gpt2.cuh of its own."""
    names = _names(folder)
    if _is_kernel_folder(folder) or not HEADERS.isdisjoint(names):
        return []
    kernels = (name for name in names if _is_kernel_folder(folder / name) and _holds_cuda(folder / name))
    return [*(name for name in names if name.lower() == "gpt2.cuh"), *(f"{name}/" for name in kernels)]


def _other_signs(folder: Path, is_start: bool) -> list[str]:
    """Return the weaker signs of a workspace.

    Above the working directory, a folder such as Jupyter's kernels/ means nothing.
    """
    names = _names(folder) if is_start else ["utils"]
    below = (name for name in names if _is_kernel_folder(folder / name) or _course_files(folder / name))
    return [*_course_files(folder), *(f"{name}/" for name in below)]


def _lacks(folder: Path) -> str:
    return f"has no {' and no '.join(missing_parts(folder))}"


def _incomplete(folder: Path, signs: list[str]) -> InputError:
    return InputError(
        f"{folder} looks like a workspace ({first_few(signs)}) but {_lacks(folder)}; "
        "add what is missing, or give --workspace the repository's top folder"
    )


def _nearby(upwards: list[Path]) -> Iterator[Path]:
    """What looks like a workspace just below the working directory, or elsewhere in its repository."""
    yield from filter(_top_signs, (upwards[0] / name for name in _names(upwards[0])))
    if top := next((folder for folder in upwards if ".git" in _names(folder)), None):
        yield from (
            model.parent for depth in (1, 2, 3) for model in sorted(top.glob("*/" * depth + "gpt2.cuh"))
        )


def named_workspace(root: Path) -> Path:
    if not is_workspace(root):
        problem = _lacks(root) if root.is_dir() else "is not a folder"
        raise InputError(f"{root} {problem}; give --workspace the repository's top folder")
    return root


def own_workspace(project: Project) -> Path | None:
    """The workspace around the working directory. None only where nothing looks like one."""
    start = project.start or project.home
    upwards = [start, *start.parents]
    # In a team's workspace, a folder such as m2/ may hold kernels too, and is part of it.
    in_teams = is_workspace(project.home) and project.home != bundled().resolve()
    for folder in upwards:
        if is_workspace(folder) and folder == project.home:
            return folder
        if is_workspace(folder):
            raise _incomplete(project.home, [CONFIG_NAME])
        if (signs := _top_signs(folder)) and (not in_teams or (folder / ".git").exists()):
            raise _incomplete(folder, signs)
    if nearby := next(_nearby(upwards), None):
        name = os.path.relpath(nearby, start)
        raise InputError(
            f"{start} {_lacks(start)}, but {name}/ looks like a workspace; "
            f"go there, or give --workspace {shlex.quote(name)}"
        )
    for folder in upwards:
        if signs := _other_signs(folder, folder == start):
            raise _incomplete(folder, signs)
    keys = project.config.model_fields_set - {"milestone"}
    if (project.home / CONFIG_NAME).is_file() and not (keys and keys <= MACHINE_KEYS):
        raise _incomplete(project.home, [CONFIG_NAME])
    return None
