"""What git has of a workspace. Nothing is fetched, and nothing in the repository is written."""

import os
import subprocess
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.files import last_lines

LIMIT_S = 120
SETTINGS = (
    "core.fileMode=false",
    "core.splitIndex=false",
    "core.fsmonitor=false",
    "core.sparseCheckout=false",
)


class GitFailed(InputError):
    def __init__(self, complaint: str) -> None:
        super().__init__(f"git can't say what is committed ({complaint}); mend that, and check again")


def _git(
    root: Path, *arguments: str, stdin: str = "", index: Path | None = None, whole: bool = False
) -> str | None:
    """What it prints, or None for status 1, which is how git answers no."""
    # A hook that runs gpt2prof passes on variables that name its own repository and index.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")
    }
    environment |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"} | (
        {"GIT_INDEX_FILE": str(index)} if index else {}
    )
    command = ["git", *(word for setting in SETTINGS for word in ("-c", setting)), *arguments]
    try:
        done = subprocess.run(
            command, cwd=root, env=environment, input=os.fsencode(stdin), capture_output=True, timeout=LIMIT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitFailed(str(error)) from error
    if done.returncode not in (0, 1):
        raise GitFailed(last_lines(os.fsdecode(done.stderr)))
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("" if whole else "\n")


def _names(printed: str | None) -> frozenset[str]:
    return frozenset(filter(None, (printed or "").split("\0")))


@dataclass(frozen=True)
class Repository:
    """A workspace's files as git has them, by their paths from the workspace's root."""

    root: Path
    committed: frozenset[str]  # the files of the checked-out commit
    changed: frozenset[str]  # those of them that differ on disk, or are gone

    @classmethod
    def open(cls, root: Path) -> "Repository | None":
        """Read the checked-out commit, or return None outside a repository.

        An index of our own ignores what is staged or assumed unchanged.
        """
        if not any(os.path.lexists(folder / ".git") for folder in (root, *root.parents)):
            return None
        if not _git(root, "rev-parse", "--quiet", "--verify", "HEAD"):  # nothing has been committed yet
            return cls(root, frozenset(), frozenset())
        with tempfile.TemporaryDirectory(prefix="gpt2prof-") as scratch:
            index = Path(scratch, "index")
            _git(root, "read-tree", "HEAD", index=index)
            committed = _git(root, "ls-files", "-z", index=index)
            changed = _git(root, "diff", "--name-only", "--relative", "--no-renames", "-z", index=index)
        return cls(root, _names(committed), _names(changed))

    def content(self, name: str) -> bytes:
        """Return a file as it is committed."""
        return os.fsencode(_git(self.root, "cat-file", "blob", f"HEAD:./{name}", whole=True) or "")

    def is_changed(self, name: str) -> bool:
        """Whether a file differs from the commit.

        Other line endings don't count: .gitattributes can make them differ in a clean checkout.
        """
        path = self.root / name
        if name not in self.changed or path.is_symlink() or not path.is_file():
            return name in self.changed
        return path.read_bytes().replace(b"\r\n", b"\n") != self.content(name).replace(b"\r\n", b"\n")

    def undo_uncommitted(self, copy: Path, kept: Collection[str]) -> None:
        """Make a copy of the workspace like a clone, apart from the `kept` files."""
        for folder, folders, files in os.walk(copy, topdown=False):
            for path in (Path(folder, name) for name in (*files, *folders)):
                relative = path.relative_to(copy)
                name = relative.as_posix()
                if path.is_dir() and not path.is_symlink():
                    if not any(path.iterdir()):
                        path.rmdir()
                elif name in kept:
                    continue
                elif self.committed.isdisjoint(step.as_posix() for step in (relative, *relative.parents)):
                    path.unlink()
                elif name in self.changed and not (self.root / name).is_symlink() and path.stat().st_size:
                    path.write_bytes(self.content(name))

    def ignored(self, names: Collection[str]) -> frozenset[str]:
        return _names(_git(self.root, "check-ignore", "--no-index", "-z", "--stdin", stdin="\0".join(names)))

    @property
    def subfolder(self) -> str:
        """Where the workspace lies in the repository; empty at its root."""
        return _git(self.root, "rev-parse", "--show-prefix") or ""

    @property
    def branch(self) -> str | None:
        return _git(self.root, "symbolic-ref", "--quiet", "--short", "HEAD")

    def commit(self, reference: str) -> str | None:
        return _git(self.root, "rev-parse", "--quiet", "--verify", reference)

    def remote_of(self, branch: str) -> str | None:
        """The remote's branch of that name, such as origin/main, as of the last fetch or push."""
        remote = _git(self.root, "config", f"branch.{branch}.remote") or "origin"
        return f"{remote}/{branch}" if self.commit(f"refs/remotes/{remote}/{branch}") else None

    def commits_ahead(self, reference: str, other: str) -> int:
        return int(_git(self.root, "rev-list", "--count", f"{other}..{reference}", "--") or 0)
