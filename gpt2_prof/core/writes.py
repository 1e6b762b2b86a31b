"""Telling a failed write from a damaged input or a kernel's fault, whoever did the writing."""

import errno
import os
import re
import signal
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REASONS = {code: os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)}
SQLITE_FAILURES = re.compile("SQLITE_(?:FULL|READONLY|IOERR_(?:WRITE|FSYNC|DIR_FSYNC|TRUNCATE))")
SIZE_SIGNAL = "File size limit exceeded"
# Compilers indent the lines of source that they quote.
PRINTED = re.compile(rf"^\S.*?({'|'.join(REASONS.values())}|{SIZE_SIGNAL}|SIGXFSZ|disk is full)", re.M)
CACHED = re.compile(r"/builds(?:$|/[0-9a-f]{20})|/weights/[\w-]+\.bin")
TEMPORARY = re.compile(r"a temporary |/(?:tmp|gpt2prof-(?:submission-)?)[a-z0-9_]{8}\b")
PROBE_BYTES = 1 << 20


class WriteFailed(OSError):
    """Its text is the whole line for the user."""

    def __init__(self, place: object, reason: str) -> None:
        remedy = "free some space or quota there, or use another folder"
        if re.search("too large|size limit|SIGXFSZ", reason):
            remedy = "raise the limit on a file's size, which `ulimit -f` shows"
        elif re.search(
            "Access is denied|used by another process", reason
        ):  # Windows can't replace an open file
            remedy = "close the program that has it open, or use another folder"
        elif re.search("Read-only|readonly|denied|not permitted", reason):
            remedy = "make its folder writable, or use another"
        elif re.search("directory|exists|too long", reason):
            remedy = "correct the path, or move what is in the way"
        elif reason == "disk I/O error":  # all that SQLite says of a quota or a limit
            remedy = "check the free space, your quota and `ulimit -f`, or use another folder"
        if CACHED.search(str(place)):
            remedy += "; GPT2PROF_CACHE moves the cache"
        if TEMPORARY.search(str(place)) or place == Path(os.environ.get("TMPDIR") or "/tmp"):
            remedy += "; TMPDIR moves temporary files"
        super().__init__(f"can't write {place} ({reason}); {remedy}")


def failed_write(error: BaseException | None, place: object = None) -> WriteFailed | None:
    """The failed write that this error is, or that led to it."""
    while error and not isinstance(error, WriteFailed):
        if isinstance(error, OSError) and error.errno in REASONS:
            return WriteFailed(
                place or error.filename2 or error.filename or "the output", REASONS[error.errno]
            )
        if isinstance(error, sqlite3.Error) and SQLITE_FAILURES.match(getattr(error, "sqlite_errorname", "")):
            return WriteFailed(place or "a temporary database", str(error))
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
            raise WriteFailed(place, error.strerror or str(error)) from error
        raise


def printed_failure(printed: str, status: int | None = None) -> str | None:
    """Why another program could not write, if its output or its status says so."""
    if sys.platform != "win32" and status == -signal.SIGXFSZ:
        return SIZE_SIGNAL
    return match[1] if (match := PRINTED.search(printed)) else None


def rule_out_failed_write(folder: Path, printed: str, status: int | None = None) -> None:
    """Call it before a program's failure is blamed on its input. Not all of them say that a disk is full."""
    with writing(folder), tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(os.urandom(PROBE_BYTES))  # zeros would take no room on a disk that compresses
        probe.flush()
        os.fsync(probe.fileno())
    if reason := printed_failure(printed, status):
        raise WriteFailed(f"{folder} or a temporary file", reason)
