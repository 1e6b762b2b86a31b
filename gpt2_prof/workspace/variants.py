"""A workspace's variants, and the files that make up each one."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core import BASELINE, InputError, Variant
from gpt2_prof.core.files import bundled
from gpt2_prof.core.variant import course_order
from gpt2_prof.ops import MODEL_OPS, REQUIRED_OPS
from gpt2_prof.source.lexer import includes, includes_by_macro
from gpt2_prof.workspace.assignment import typed_overlays
from gpt2_prof.workspace.detection import named_workspace, own_workspace
from gpt2_prof.workspace.makefile import include_folders
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.sources import (
    MAX_BYTES,
    MAX_FILES,
    Sources,
    is_file,
    is_outside,
    same_code,
    source_files,
    source_text,
)

DEFAULT_OVERLAYS = ("req_0", "req_1", "req_2", "req_3")


def _with_kernels(baseline: Path) -> Path:
    if not baseline.is_dir() or not any((baseline / f"{op}.cuh").is_file() for op in REQUIRED_OPS):
        raise InputError(f"{baseline} holds no kernel headers; give --baseline a folder like kernels/")
    return baseline


@dataclass(frozen=True)
class Workspace:
    root: Path
    baseline: Path
    is_bundled: bool = False
    left_out: frozenset[tuple[str, str]] = frozenset()  # overlays' files that are not copied, by staged name

    @classmethod
    def open(cls, project: Project, root: Path | None = None, baseline: Path | None = None) -> "Workspace":
        if baseline is None and project.config.baseline:
            baseline = _with_kernels(project.path(project.config.baseline))
        own = named_workspace(root) if root else own_workspace(project)
        root = (own or bundled()).resolve()
        if baseline is None or (root / baseline).is_dir():
            baseline = root / (baseline or "kernels")
        return cls(root, _with_kernels(baseline).resolve(), is_bundled=own is None)

    @property
    def overlays(self) -> list[str]:
        folders = (path for path in self.root.glob("kernels_*") if path.is_dir())
        names = (path.name.removeprefix("kernels_") for path in folders if path.resolve() != self.baseline)
        valid = (n for n in names if re.fullmatch(r"\w[\w.-]*", n, re.ASCII) and n != BASELINE)
        return sorted(valid, key=course_order)

    def resolve(self, names: Sequence[str]) -> list[Variant]:
        """The variants that were typed, the baseline first. With none, the baseline and req_0..3."""
        names = names or [BASELINE, *(name for name in DEFAULT_OVERLAYS if name in self.overlays)]
        return sorted(dict.fromkeys(map(self.variant, names)), key=lambda variant: bool(variant.overlays))

    def variant(self, name: str) -> Variant:
        """Return the variant for a name as it was typed, such as `req_1+kernels_req_3/`."""
        parts = typed_overlays(name)
        for part in parts:
            if part != BASELINE and part not in self.overlays:
                known = ", ".join([BASELINE, *self.overlays])
                raise InputError(f"{self.root} has no variant {part!r}; choose from {known}")
        return Variant(tuple(part for part in parts if part != BASELINE))

    def overlay_files(self, overlay: str) -> dict[str, Path]:
        """An overlay's sources by the place they take: gpt2.cuh at the root, the others in kernels/."""
        files = source_files(self.root / f"kernels_{overlay}")
        return {name if name == "gpt2.cuh" else f"kernels/{name}": path for name, path in files.items()}

    def _copied(self, overlays: Sequence[str]) -> list[Path]:
        return [self.baseline, *(self.root / f"kernels_{overlay}" for overlay in overlays)]

    def _origin(self, name: str, overlays: Sequence[str]) -> Path:
        """The file that would be at `name` once the grader has copied the overlays."""
        if name == "gpt2.cuh" or name.startswith("kernels/"):
            giving = [overlay for overlay in overlays if (overlay, name) not in self.left_out]
            for folder in reversed(self._copied(giving)):
                if is_file(path := folder / name.removeprefix("kernels/")):
                    return path
        return Path(os.path.normpath(self.root / name))

    def _is_only_in_kernels(self, name: str, overlays: Sequence[str]) -> bool:
        """Whether kernels/ has a file that the overlays lack, and so does a baseline in another folder."""
        if not name.startswith("kernels/") or (self.root / name).is_relative_to(self.baseline):
            return False
        copies = (folder / name.removeprefix("kernels/") for folder in self._copied(overlays))
        return not any(map(is_file, copies)) and is_file(self._origin(name, overlays))

    def baseline_file(self, name: str) -> bytes | None:
        origin = self._origin(name, ())
        return origin.read_bytes() if is_file(origin) and not self._is_only_in_kernels(name, ()) else None

    def baseline_has(self, name: str, data: bytes) -> bool:
        """Whether the baseline has this code under that staged name."""
        own = self.baseline_file(name)
        return own is not None and same_code(source_text(own), source_text(data))

    def unchanged_in(self, sources: Sources, baseline: Sources) -> dict[str, str]:
        """Return the hashes of a variant's files whose code is the baseline's, included there or not."""
        return {
            name: digest
            for name, digest in sources.hashes.items()
            if sources.has_same(name, baseline)
            or (
                name not in baseline.contents
                and name.startswith("kernels/")
                and self.baseline_has(name, sources.contents[name])
            )
        }

    def sources(self, variant: Variant, entry_points: Sequence[str] = ()) -> Sources:
        """The files that a variant's build can reach from the op headers, gpt2.cuh and `entry_points`.

        Following includes keeps an edit to one overlay from rebuilding the others.
        """
        overlays = variant.overlays
        search = [os.path.relpath(folder, self.root) for folder in include_folders(self.root)]

        found: dict[str, bytes] = {}  # by the path from the root, which may lead out of it
        exits: set[str] = set()  # folders from which a relative include leaves the workspace
        size = 0
        pending = [
            "gpt2.cuh",
            "utils/cuda_utils.cuh",
            *(op.header for op in MODEL_OPS.values() if not self._is_only_in_kernels(op.header, overlays)),
            *entry_points,
        ]
        while pending:
            name = pending.pop()
            origin = self._origin(name, overlays)
            if name in found or not is_file(origin):
                continue
            size += origin.stat().st_size
            if len(found) >= MAX_FILES or size > MAX_BYTES:
                raise InputError(f"{variant.name} includes over {MAX_FILES} files or 64 MB; include less")
            found[name] = origin.read_bytes()
            text = source_text(found[name])
            if not is_outside(name) and includes_by_macro(text):  # the macro could name any kernel file
                pending += [f"kernels/{f}" for folder in self._copied(overlays) for f in source_files(folder)]
            beside = str(Path(name).parent)
            for included in includes(text):
                places = [os.path.normpath(Path(folder, included)) for folder in (beside, ".", *search)]
                place = next((place for place in places if is_file(self._origin(place, overlays))), None)
                if place:
                    # An overlay may use a helper of kernels/, as it does for the grader. A baseline may not.
                    if not (overlays or entry_points) and self._is_only_in_kernels(place, ()):
                        raise self._lacking(place, name)
                    pending.append(place)
                    if is_outside(place) and not is_outside(name) and place in places[:2]:
                        exits.add(beside if place == places[0] else ".")

        contents = {name: data for name, data in found.items() if not is_outside(name)}
        # Search the staged copy of a folder first, then the real one for includes that a macro names.
        folders = [Path(name) for name in search if not is_outside(name)]
        folders += [Path(os.path.normpath(self.root / name)) for name in search]
        folders += [self._real_folder_for(name, overlays) for name in sorted(exits)]
        origins = {name: self._origin(name, overlays) for name in contents}
        outside = sorted(hashlib.sha256(data).hexdigest() for name, data in found.items() if is_outside(name))
        sources = Sources(variant, contents, origins, tuple(folders), tuple(outside))
        for op in REQUIRED_OPS.values():
            if op.header not in contents and sources.model.needs_header(op):
                raise InputError(
                    f"{self.root} lacks {op.header}; a workspace has a header for each op that gpt2.cuh uses"
                )
        return sources

    def _lacking(self, name: str, includer: str) -> InputError:
        folder = os.path.relpath(self.baseline, self.root)
        return InputError(
            f"the baseline {folder}/ lacks {name.removeprefix('kernels/')}, which {Path(includer).name} "
            f"includes, and takes no file from kernels/; copy a plain version into {folder}/"
        )

    def _real_folder_for(self, folder: str, overlays: Sequence[str]) -> Path:
        """A real folder as deep as a staged one, so that `../../library.h` means the same from both."""
        candidates = [folder, *(folder.replace("kernels", f"kernels_{overlay}", 1) for overlay in overlays)]
        return next((path for name in candidates if (path := self.root / name).is_dir()), self.root / folder)
