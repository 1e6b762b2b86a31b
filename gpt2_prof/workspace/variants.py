"""A workspace's variants, and the files that make up each one."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.files import bundled
from gpt2_prof.core.model import OPS
from gpt2_prof.workspace.makefile import include_folders
from gpt2_prof.workspace.project import Project, is_workspace

BASELINE = "baseline"
DEFAULT_OVERLAYS = ("req_0", "req_1", "req_2", "req_3")
SOURCE_SUFFIXES = {".cuh", ".cu", ".h", ".hpp", ".hh", ".hxx", ".c", ".cc", ".cpp", ".inc", ".inl", ".tpp"}
MAX_FILES, MAX_BYTES = 5000, 64 << 20
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
MACRO_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]+\w", re.MULTILINE)


@dataclass(frozen=True)
class Sources:
    """A variant as the grader would lay it out, read into memory so that later edits can't change it."""

    variant: str
    contents: dict[str, bytes]  # by staged path, such as kernels/matmul.cuh
    origins: dict[str, Path]  # the user's file behind each
    search: tuple[Path, ...] = ()  # more header folders; a relative one is among the staged files
    outside: tuple[str, ...] = ()  # the hashes of included files beyond the workspace, which stay there

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in sorted(self.contents.items())}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.hashes, self.outside)).encode()).hexdigest()

    def text(self, name: str) -> str:
        """Empty for a file that the variant does not have."""
        return source_text(self.contents.get(name, b""))

    def changed_from(self, other: "Sources") -> list[str]:
        return [name for name, digest in self.hashes.items() if other.hashes.get(name) != digest]

    def stage(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        for name, data in self.contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    def with_user_paths(self, text: str, staged: Path | None = None) -> str:
        """A compiler's or sanitizer's message, with the user's own files in place of their staged copies."""
        prefix = re.escape(f"{staged}/") if staged else r"(?<![\w./-])"

        def origin(match: re.Match[str]) -> str:
            return str(self.origins.get(os.path.normpath(match[1]), match[0]))

        return re.sub(prefix + r"([\w./+-]+\.\w+)", origin, text)


def source_text(source: bytes) -> str:
    """A source as the compiler reads it, which is always as UTF-8. Other bytes survive encoding it again."""
    return source.decode("utf-8-sig", "surrogateescape")


def includes(source: str) -> list[str]:
    return INCLUDE.findall(source)


def is_outside(name: str) -> bool:
    return name == ".." or name.startswith(("../", "/"))


def is_file(path: Path) -> bool:
    """No, too, for a path in a folder that we may not enter, such as a teammate's."""
    return os.path.isfile(path)  # noqa: PTH113


def source_files(folder: Path) -> dict[str, Path]:
    """Headers and sources at any depth. Scripts, results and binaries among them are left behind."""
    found: dict[str, Path] = {}
    for path in folder.rglob("*"):
        relative = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in relative.parts)
        if path.suffix in SOURCE_SUFFIXES and not hidden and path.is_file():
            found[relative.as_posix()] = path
            if len(found) > MAX_FILES:
                raise InputError(
                    f"{folder} has over {MAX_FILES} sources; put libraries under [build] include"
                )
    return found


@dataclass(frozen=True)
class Workspace:
    root: Path
    baseline: Path
    is_bundled: bool = False

    @classmethod
    def open(cls, project: Project, root: Path | None = None, baseline: Path | None = None) -> "Workspace":
        if root and not is_workspace(root):
            raise InputError(
                f"{root} has no gpt2.cuh and kernels/; give --workspace the repository's top folder"
            )
        is_bundled = root is None and not is_workspace(project.home)
        root = (bundled() if is_bundled else root or project.home).resolve()
        if baseline is None:
            baseline = project.path(project.config.baseline) if project.config.baseline else root / "kernels"
        elif (root / baseline).is_dir():
            baseline = root / baseline
        if not baseline.is_dir() or not any((baseline / f"{op}.cuh").is_file() for op in OPS):
            raise InputError(f"{baseline} holds no kernel headers; give --baseline a folder like kernels/")
        return cls(root, baseline.resolve(), is_bundled)

    @property
    def overlays(self) -> list[str]:
        folders = (path for path in self.root.glob("kernels_*") if path.is_dir())
        names = (path.name.removeprefix("kernels_") for path in folders if path.resolve() != self.baseline)
        return sorted(
            name for name in names if re.fullmatch(r"\w[\w.-]*", name, re.ASCII) and name != BASELINE
        )

    def resolve(self, names: Sequence[str]) -> list[str]:
        """Variant names as typed, checked and spelled one way. With none, the baseline and req_0..3."""
        if not names:
            return [BASELINE, *(name for name in DEFAULT_OVERLAYS if name in self.overlays)]
        variants = ["+".join(self.layers(name)) or BASELINE for name in names]
        return sorted(dict.fromkeys(variants), key=lambda variant: variant != BASELINE)

    def layers(self, variant: str) -> list[str]:
        """The overlays of a variant, in the order in which they are copied."""
        parts = [part.strip().rstrip("/").removeprefix("kernels_") for part in variant.split("+")]
        for part in parts:
            if part != BASELINE and part not in self.overlays:
                known = ", ".join([BASELINE, *self.overlays])
                raise InputError(f"{self.root} has no variant {part!r}; choose from {known}")
        return [part for part in parts if part != BASELINE]

    def overlay_files(self, overlay: str) -> dict[str, Path]:
        """An overlay's sources by the place they take: gpt2.cuh at the root, the others in kernels/."""
        files = source_files(self.root / f"kernels_{overlay}")
        return {name if name == "gpt2.cuh" else f"kernels/{name}": path for name, path in files.items()}

    def _copied(self, layers: Sequence[str]) -> list[Path]:
        return [self.baseline, *(self.root / f"kernels_{overlay}" for overlay in layers)]

    def _origin(self, name: str, layers: Sequence[str]) -> Path:
        """The file that would be at `name` once the grader has copied the overlays."""
        if name == "gpt2.cuh" or name.startswith("kernels/"):
            for folder in reversed(self._copied(layers)):
                if is_file(path := folder / name.removeprefix("kernels/")):
                    return path
        return Path(os.path.normpath(self.root / name))

    def sources(self, variant: str, entry_points: Sequence[str] = ()) -> Sources:
        """The files that a variant's build can reach from the op headers, gpt2.cuh and `entry_points`.

        Following includes keeps an edit to one overlay from rebuilding the others.
        """
        layers = self.layers(variant)
        headers = [f"kernels/{op}.cuh" for op in OPS]
        if missing := [name for name in headers if not is_file(self._origin(name, layers))]:
            raise InputError(f"{self.root} lacks {missing[0]}; a workspace has a header for each op")
        search = [os.path.relpath(folder, self.root) for folder in include_folders(self.root)]

        found: dict[str, bytes] = {}  # by the path from the root, which may lead out of it
        exits: set[str] = set()  # folders from which a relative include leaves the workspace
        size = 0
        pending = ["gpt2.cuh", "utils/cuda_utils.cuh", *headers, *entry_points]
        while pending:
            name = pending.pop()
            origin = self._origin(name, layers)
            if name in found or not is_file(origin):
                continue
            size += origin.stat().st_size
            if len(found) >= MAX_FILES or size > MAX_BYTES:
                raise InputError(f"{variant} includes over {MAX_FILES} files or 64 MB; include less")
            found[name] = origin.read_bytes()
            text = source_text(found[name])
            if not is_outside(name) and MACRO_INCLUDE.search(text):  # the macro could name any kernel file
                pending += [
                    f"kernels/{file}" for folder in self._copied(layers) for file in source_files(folder)
                ]
            beside = str(Path(name).parent)
            for included in includes(text):
                places = [os.path.normpath(Path(folder, included)) for folder in (beside, ".", *search)]
                place = next((place for place in places if is_file(self._origin(place, layers))), None)
                if place:
                    pending.append(place)
                    if is_outside(place) and not is_outside(name) and place in places[:2]:
                        exits.add(beside if place == places[0] else ".")

        contents = {name: data for name, data in found.items() if not is_outside(name)}
        # The staged copy of a folder comes first. The real one serves includes that a macro spells.
        folders = [Path(name) for name in search if not is_outside(name)]
        folders += [Path(os.path.normpath(self.root / name)) for name in search]
        folders += [self._standing_in_for(name, layers) for name in sorted(exits)]
        return Sources(
            variant,
            contents,
            {name: self._origin(name, layers) for name in contents},
            tuple(folders),
            tuple(sorted(hashlib.sha256(data).hexdigest() for n, data in found.items() if is_outside(n))),
        )

    def _standing_in_for(self, folder: str, layers: Sequence[str]) -> Path:
        """A real folder as deep as a staged one, so that `../../library.h` means the same from both."""
        candidates = [folder, *(folder.replace("kernels", f"kernels_{overlay}", 1) for overlay in layers)]
        return next((path for name in candidates if (path := self.root / name).is_dir()), self.root / folder)
