"""Telling a failed write from a damaged input or a kernel's fault, whoever did the writing."""

import errno
import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REASONS = {code: os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)}
# By the start of SQLite's names. An I/O error is all that it says of a quota or a limit.
SQLITE_CODES = {"SQLITE_FULL": errno.ENOSPC, "SQLITE_READONLY": errno.EROFS} | {
    f"SQLITE_IOERR_{step}": errno.EIO for step in ("WRITE", "FSYNC", "DIR_FSYNC", "TRUNCATE")
}
SIZE_SIGNAL = "File size limit exceeded"
# Another program gives us no errno, only its output. Compilers indent the lines of source that they quote.
PRINTED_CODES = {reason: code for code, reason in REASONS.items()} | {
    SIZE_SIGNAL: errno.EFBIG,
    "SIGXFSZ": errno.EFBIG,
    "disk is full": errno.ENOSPC,
}
PRINTED = re.compile(rf"^\S.*?({'|'.join(PRINTED_CODES)})", re.M)
OPEN_ELSEWHERE = (5, 32)  # Windows' errors for replacing a file that a program has open
REMEDIES: dict[int | None, str] = {
    errno.EFBIG: "raise the limit on a file's size, which `ulimit -f` shows",
    errno.EIO: "check the free space, your quota and `ulimit -f`, or use another folder",
    **dict.fromkeys((errno.EROFS, errno.EACCES, errno.EPERM), "make its folder writable, or use another"),
    **dict.fromkeys(
        (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOTEMPTY, errno.ENAMETOOLONG),
        "correct the path, or move what is in the way",
    ),
}
CACHED = re.compile(r"/builds(?:$|/[0-9a-f]{20})|/weights/[\w-]+\.bin")
TEMPORARY = re.compile(r"/(?:tmp|gpt2prof-(?:submission-)?)[a-z0-9_]{8}\b")
PROBE_BYTES = 1 << 20


class WriteFailed(OSError):
    """A write that failed. Its text is the whole line for the user."""

    def __init__(self, place: object, error: OSError, temporary: bool = False) -> None:
        """`temporary` says that the file may be a temporary one, although `place` is no such path."""
        remedy = REMEDIES.get(error.errno, "free some space or quota there, or use another folder")
        if getattr(error, "winerror", None) in OPEN_ELSEWHERE:
            remedy = "close the program that has it open, or use another folder"
        if CACHED.search(str(place)):
            remedy += "; GPT2PROF_CACHE moves the cache"
        if temporary or TEMPORARY.search(str(place)) or place == Path(os.environ.get("TMPDIR") or "/tmp"):
            remedy += "; TMPDIR moves temporary files"
        super().__init__(f"can't write {place} ({error.strerror or error}); {remedy}")


def failed_write(error: BaseException | None, place: object = None) -> WriteFailed | None:
    """The failed write that this error is, or that led to it."""
    while error and not isinstance(error, WriteFailed):
        if isinstance(error, OSError) and error.errno in REASONS:
            path = place or error.filename2 or error.filename or "the output"
            return WriteFailed(path, OSError(error.errno, REASONS[error.errno]))
        for name, code in SQLITE_CODES.items():
            if getattr(error, "sqlite_errorname", "").startswith(name):
                return WriteFailed(place or "a temporary database", OSError(code, str(error)), not place)
        error = error.__cause__ or error.__context__
    return error if isinstance(error, WriteFailed) else None


@contextmanager
def writing(place: object, reads_too: bool = False) -> Iterator[None]:
    """Names the place in a failed write. Unless the block reads too, any OSError in it counts as one."""
    try:
        yield
    except WriteFailed:
        raise
    except Exception as error:
        if failure := failed_write(error, place):
            raise failure from error
        if isinstance(error, OSError) and not reads_too:
            raise WriteFailed(place, error) from error
        raise


def printed_failure(printed: str, status: int | None = None) -> str | None:
    """Why another program could not write, if its output or its status says so."""
    if sys.platform != "win32" and status == -signal.SIGXFSZ:
        return SIZE_SIGNAL
    return match[1] if (match := PRINTED.search(printed)) else None


def rule_out_failed_write(folder: Path, printed: str, status: int | None = None) -> None:
    """Raise WriteFailed if a program failed because it could not write in a folder.

    Not all programs say that a disk is full, so the folder is also tried.
    """
    with writing(folder), tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(os.urandom(PROBE_BYTES))  # zeros would take no room on a disk that compresses
        probe.flush()
        os.fsync(probe.fileno())
    if reason := printed_failure(printed, status):
        raise WriteFailed(
            f"{folder} or a temporary file", OSError(PRINTED_CODES[reason], reason), temporary=True
        )
