"""Text and CSV as NVIDIA's tools, Windows and spreadsheets save them."""

import codecs
import csv
import re
from pathlib import Path

from gpt2_prof.errors import InputError

MAX_TEXT_BYTES = 256 << 20
DELIMITERS = ",;\t|"
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00\x1a\ufeff]")


class NothingMeasured(InputError):
    """A real export of the profiler `kind` that holds no kernel launch."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def decode(data: bytes) -> str:
    for mark, encoding in BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, errors="replace")
    head = data[:400]
    for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if high_bytes.count(0) > 0.8 * len(high_bytes):
            return data.decode(encoding, errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        # One stray byte from the program must not garble the rest, so each line gets its own verdict.
        return "".join(map(_decode_line, data.splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    try:
        return line.decode("utf-8")
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")


def read_lines(path: Path) -> list[str]:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of 256 MB for text; export fewer launches")
    text = TERMINAL_CODES.sub("", decode(path.read_bytes()))
    return re.sub(r"\r+\n?", "\n", text).split("\n")


def split_cells(line: str, delimiter: str) -> list[str]:
    """One line at a time, so that a stray quote in the program's output can't swallow the rows after it."""
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def printable(text: str, limit: int = 300) -> str:
    """A piece of a file, fit for one line of a message."""
    line = "".join(c for c in " ".join(text[: 4 * limit].split()) if c.isprintable())
    return line if len(line) <= limit else line[: limit - 1] + "…"
