"""Where the tool keeps things, and how it writes them."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def bundled() -> Path:
    """The folder with our own kernels, slurm/ and reports/: inside the wheel, or else the checkout."""
    package = Path(__file__).resolve().parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parent


def typed_path(text: str) -> Path:
    """With `~` expanded. pathlib's own method raises on a slip such as `~cuda/bin`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def cache_dir() -> Path:
    """Builds and converted weights. Everything in it can be made again."""
    if chosen := os.environ.get("GPT2PROF_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpt2prof"


def write_atomically(path: Path, text: str) -> None:
    """Write, then rename, so that neither a reader nor a killed job ever leaves half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


@contextmanager
def exclusive(path: Path, wait: bool = True) -> Iterator[int]:
    """Hold a lock that ends with the process, however that dies. Without `wait`, raise BlockingIOError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):  # Lustre may have no locks
                raise
        yield file.fileno()
