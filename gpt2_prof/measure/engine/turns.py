"""How child processes share one GPU: they set up side by side, and each measures with the GPU to itself.

The locks are on files, so they end with a process however it dies. One that waits to measure goes before any
that wait to set up, which therefore do that together.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Turns:
    """One process's locks. From its making on, the process may use the GPU for anything but measuring."""

    def __init__(self, folder: Path) -> None:
        # Plain descriptors, since a file object would be closed before the process has left the GPU.
        self.in_use, self.wanted = (
            os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600) for name in ("in-use", "wanted")
        )
        self.share()

    def share(self) -> None:
        import fcntl

        for file in (self.in_use, self.wanted):
            fcntl.flock(file, fcntl.LOCK_UN)
        fcntl.flock(self.wanted, fcntl.LOCK_EX)  # granted once nobody measures, or waits to
        fcntl.flock(self.in_use, fcntl.LOCK_SH)
        fcntl.flock(self.wanted, fcntl.LOCK_UN)

    def take(self) -> None:
        import fcntl

        fcntl.flock(self.wanted, fcntl.LOCK_SH)
        fcntl.flock(self.in_use, fcntl.LOCK_UN)
        fcntl.flock(self.in_use, fcntl.LOCK_EX)

    def leave(self) -> None:
        os.close(self.in_use)
        os.close(self.wanted)


@contextmanager
def turns_folder() -> Iterator[Path | None]:
    """Yield a folder for the locks, or None if its file system has none."""
    with tempfile.TemporaryDirectory(prefix="gpt2prof-") as name:
        folder: Path | None = Path(name)
        try:
            Turns(Path(name)).leave()
        except OSError:
            folder = None
        yield folder
