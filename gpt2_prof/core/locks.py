"""File locks. Where the system or the file system has none, the work goes on without."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpt2_prof.core.writes import writing

NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on some Lustre and NFS mounts


@contextmanager
def exclusive(path: Path, wait: bool = True) -> Iterator[int]:
    """Hold a lock that ends with the process, however that dies. Without `wait`, raise BlockingIOError."""
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    with file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno not in NO_LOCKS:
                    raise
        yield file.fileno()
