"""Where the tool keeps its files, and how it reads and writes them."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

from gpt2_prof.core.errors import InputError
from gpt2_prof.core.writes import writing

PACKAGE = Path(__file__).resolve().parent.parent


def bundled() -> Path:
    """The folder with our own kernels, slurm/ and reports/: inside the wheel, or else the checkout."""
    return PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent


def typed_path(text: str) -> Path:
    """Expand `~`. pathlib's own method raises on a typing mistake such as `~cuda/bin`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def sqlite_uri(absolute: PurePath) -> str:
    """Return a path's URI.

    SQLite refuses a URI with a host, so the server of a Windows share goes into the path.
    """
    uri = absolute.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)


def cache_dir() -> Path:
    """Return the folder of builds and converted weights. Everything in it can be made again."""
    if chosen := os.environ.get("GPT2PROF_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpt2prof"


def decode(data: bytes, errors: str = "replace") -> str:
    """Text in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)


def read_limited(path: Path, most_bytes: int, complaint: str) -> bytes:
    """Read a file of at most `most_bytes`. `complaint` follows the path in the error for a larger file."""
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} {complaint}")
    return path.read_bytes()


def last_lines(printed: str) -> str:
    """The end of a program's output, as one short line."""
    lines = [line.strip() for line in printed.splitlines() if line.strip(" \t^~")]
    return " | ".join(lines[-2:])[-300:]


def read_tail(path: Path, start: int = 0) -> str:
    """The last 8 kB of a log, and nothing before byte `start`."""
    with path.open("rb") as file:
        file.seek(max(start, file.seek(0, os.SEEK_END) - 8192))
        return file.read().decode(errors="replace")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path and rename it to `path` on success, so that nobody sees half a file or folder."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent)
    with scratch:
        partial = Path(scratch.name, path.name)
        with writing(path, reads_too=True):
            yield partial
        with writing(path):
            if partial.is_dir() and path.is_dir():  # keep the folder itself, since a shell may be in it
                for entry in list(partial.iterdir()):
                    entry.rename(path / entry.name)
            else:
                partial.replace(path)


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")
