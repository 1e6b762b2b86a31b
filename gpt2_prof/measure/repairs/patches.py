"""Making an edit in a file's bytes, and writing the difference so that `git apply` takes it."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import diff_bytes, unified_diff
from itertools import accumulate, zip_longest

from gpt2_prof.source.edits import Replacement

UNREADABLE = "\ufffd"
LINE = re.compile(rb"[^\n]*\n|[^\n]+")


def _characters(data: bytes) -> Iterator[bytes]:
    """Yield the bytes of each character of the text that a run keeps, where a bad sequence counts as one."""
    while True:
        try:
            yield from map(str.encode, data.decode())
            return
        except UnicodeDecodeError as error:
            yield from map(str.encode, data[: error.start].decode())
            yield data[error.start : error.end]
            data = data[error.end :]


def edited(data: bytes, replacements: Sequence[Replacement]) -> bytes:
    """Apply replacements that don't overlap. New lines end as the file's do, and all other bytes stay."""
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    body = data.removeprefix(mark)
    text, characters = body.decode(errors="replace"), list(_characters(body))
    offsets = list(accumulate(map(len, characters), initial=0))
    ending = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    pieces, done = [mark], 0
    for start, end, new in sorted(dict.fromkeys(replacements), key=lambda change: change[:2]):
        start, end = (at - 1 if at and text[at - 1 : at + 1] == "\r\n" else at for at in (start, end))
        # Text that is carried over gets its own bytes back.
        originals = (characters[at] for at in range(start, end) if text[at] == UNREADABLE)
        first, *rest = re.sub(r"\r?\n", ending, new.removesuffix("\r")).split(UNREADABLE)
        pieces += [body[done : offsets[start]], first.encode()]
        pieces += [next(originals, UNREADABLE.encode()) + piece.encode() for piece in rest]
        done = offsets[end]
    return b"".join([*pieces, body[done:]])


def first_changed_line(old: bytes, new: bytes) -> int:
    pairs = zip_longest(LINE.findall(old), LINE.findall(new))
    return next(number for number, (before, after) in enumerate(pairs, 1) if before != after)


def patch_of(about: Sequence[str], files: Mapping[str, tuple[bytes, bytes]]) -> bytes:
    """Return a patch from each file's old and new bytes, by its path from the workspace's root.

    It has no `diff --git` line. With one, git would take the paths from the repository's root, and in a
    workspace below that it would skip every file without a word.
    """
    lines = [f"# {' '.join(sentence.split())}\n".encode(errors="replace") for sentence in about]
    for path, (old, new) in sorted(files.items()):
        # The tab ends a name that has spaces.
        before, after = (os.fsencode(f"{side}/{path}" + ("\t" if " " in path else "")) for side in "ab")
        for line in diff_bytes(unified_diff, LINE.findall(old), LINE.findall(new), before, after):
            lines.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(lines)
