"""Which of a run's sources the team has changed since, and where their lines are now."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.source.edits import without_comments
from gpt2_prof.workspace.project import Project, is_workspace
from gpt2_prof.workspace.sources import MAX_BYTES, is_file, source_text

MAX_MATCHED_LINES = 20_000


def _code_lines(text: str) -> list[str]:
    """Return the lines without blanks and comments, which a packed run lacks."""
    return ["".join(line.split()) for line in without_comments(text).split("\n")[:MAX_MATCHED_LINES]]


@dataclass(frozen=True)
class Edit:
    old: str  # empty where the run has not kept it, or did not have the file
    new: str  # empty if the file is gone

    @cached_property
    def moved(self) -> dict[int, int]:
        """The new number of each line whose code is still there."""
        blocks = SequenceMatcher(None, _code_lines(self.old), _code_lines(self.new)).get_matching_blocks()
        return {old + n: new + n for old, new, size in blocks for n in range(1, size + 1)} if self.old else {}


Edits = Mapping[str, Edit]  # by the path from the workspace's root


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if is_file(path) and path.stat().st_size <= MAX_BYTES else None


def _has_hash(data: bytes, digest: str) -> bool:
    """Whether the data has this hash with either kind of line ending, which git may have changed."""
    unix = data.replace(b"\r\n", b"\n")
    return any(sha256(form).hexdigest() == digest for form in (data, unix, unix.replace(b"\n", b"\r\n")))


def _edits_of(source: TeamSource, root: Path) -> Iterator[tuple[str, Edit]]:
    for staged, digest in source.record.files.items():
        if not (origin := source.record.origins.get(staged)):
            continue
        if (data := _read(root / origin)) is None or not _has_hash(data, digest):
            yield origin, Edit(source.texts.get(staged, ""), source_text(data or b""))
        # A file that has been added to an overlay takes the place of the one that was measured.
        mergeable = staged == "gpt2.cuh" or staged.startswith("kernels/")
        for overlay in reversed(source.record.variant.overlays) if mergeable else ():
            if (added := f"kernels_{overlay}/{staged.removeprefix('kernels/')}") == origin:
                break
            if (data := _read(root / added)) is not None and not _has_hash(data, digest):
                yield added, Edit("", source_text(data))


def edits_since(run: RunFolder, results: Results, project: Project) -> Edits:
    """Return the edits in the workspace at hand, or else in the one that holds the run.

    A run that ships with gpt2prof has none.
    """
    holders = [run.path.parent.parent] if run.path.parent.name == project.runs_dir.name else []
    root = next(filter(is_workspace, [project.home, *holders]), None)
    if not root or results.manifest.bundled_kernels or run.is_shipped:
        return {}
    edits = (edit for source in results.sources.values() for edit in _edits_of(source, root))
    return dict(sorted(edits, key=lambda pair: pair[0]))
