"""A workspace's variants, and the files that make up each one."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpt2_prof.errors import InputError
from gpt2_prof.model import OPS
from gpt2_prof.paths import bundled
from gpt2_prof.workspace.project import Project, is_workspace

BASELINE = "baseline"
DEFAULT_OVERLAYS = ("req_0", "req_1", "req_2", "req_3")
SOURCE_SUFFIXES = {".cuh", ".cu", ".h", ".hpp", ".hh", ".hxx", ".c", ".cc", ".cpp", ".inc", ".inl", ".tpp"}
MAX_FILES, MAX_BYTES = 5000, 64 << 20
INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


@dataclass(frozen=True)
class Sources:
    """A variant as the grader would lay it out, read into memory so that later edits can't change it."""

    variant: str
    contents: dict[str, bytes]  # by staged path, such as kernels/matmul.cuh
    origins: dict[str, Path]  # the user's file behind each

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in sorted(self.contents.items())}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.hashes).encode()).hexdigest()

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


def source_files(folder: Path) -> dict[str, Path]:
    """Headers and sources at any depth. Scripts, results and binaries among them are left behind."""
    found: dict[str, Path] = {}
    for path in folder.rglob("*"):
        relative = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in relative.parts)
        if path.suffix in SOURCE_SUFFIXES and not hidden and path.is_file():
            found[relative.as_posix()] = path
            if len(found) > MAX_FILES:
                raise InputError(f"{folder} has over {MAX_FILES} sources; put libraries under [build] include")
    return found


@dataclass(frozen=True)
class Workspace:
    root: Path
    baseline: Path
    is_bundled: bool = False

    @classmethod
    def open(cls, project: Project, root: Path | None = None, baseline: Path | None = None) -> "Workspace":
        if root and not is_workspace(root):
            raise InputError(f"{root} has no gpt2.cuh and kernels/; give --workspace the repository's top folder")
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
        return sorted(name for name in names if re.fullmatch(r"\w[\w.-]*", name, re.ASCII) and name != BASELINE)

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
        """An overlay's files by the place they take: gpt2.cuh at the root, the others in kernels/."""
        return self._placed(self.root / f"kernels_{overlay}")

    def _placed(self, folder: Path) -> dict[str, Path]:
        return {n if n == "gpt2.cuh" else f"kernels/{n}": path for n, path in source_files(folder).items()}

    def sources(self, variant: str, entry_points: Sequence[str] = ()) -> Sources:
        """The files that a variant's build can reach from the op headers, gpt2.cuh and `entry_points`.

        Following includes keeps an edit to one overlay from rebuilding the others.
        """
        placed = self._placed(self.root / "kernels") | self._placed(self.baseline)
        for overlay in self.layers(variant):
            placed |= self.overlay_files(overlay)
        headers = [f"kernels/{op}.cuh" for op in OPS]
        if missing := [name for name in headers if name not in placed]:
            raise InputError(f"{self.root} lacks {missing[0]}; a workspace has a header for each op")

        contents: dict[str, bytes] = {}
        origins: dict[str, Path] = {}
        pending = ["gpt2.cuh", "utils/cuda_utils.cuh", *headers, *entry_points]
        while pending:
            name = pending.pop()
            origin = placed.get(name, self.root / name)
            if name in contents or name.startswith(("../", "/")) or not origin.is_file():
                continue
            if len(contents) >= MAX_FILES or origin.stat().st_size + sum(map(len, contents.values())) > MAX_BYTES:
                raise InputError(f"{variant} is over {MAX_FILES} files or 64 MB; put libraries under [build] include")
            contents[name], origins[name] = origin.read_bytes(), origin
            for included in map(os.fsdecode, INCLUDE.findall(contents[name].removeprefix(b"\xef\xbb\xbf"))):
                pending += [os.path.normpath(Path(name).parent / included), os.path.normpath(included)]
        return Sources(variant, contents, origins)
