"""Text and CSV as NVIDIA's tools, Windows and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.files import decode, read_limited
from gpt2_prof.exports.compressed import uncompressed

MAX_TEXT_BYTES = 256 << 20
DELIMITERS = ",;\t|"
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00\x1a\ufeff]")


class NothingMeasured(InputError):
    """A real export of the profiler `kind` that holds no kernel launch."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def read_lines(path: Path) -> list[str]:
    too_large = "is over the limit of 256 MB for text; export fewer launches"
    with uncompressed(path) as plain:
        data = read_limited(plain, MAX_TEXT_BYTES, too_large)
    text = TERMINAL_CODES.sub("", decode(data))
    return re.sub(r"\r+\n?", "\n", text).split("\n")


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split one line of CSV, so that a stray quote in the program's output can't swallow later rows."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        return [cell.strip().rstrip("\ufffd") for cell in cells]  # a no-break space in a Windows code page
    except csv.Error:
        return []


def csv_text(rows: Iterable[Iterable[object]], quote_all: bool = False) -> str:
    text = io.StringIO()
    csv.writer(
        text, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL, lineterminator="\n"
    ).writerows(rows)
    return text.getvalue()


def printable(text: str, limit: int = 300) -> str:
    """Return a piece of a file in a form that fits one line of a message."""
    line = "".join(c for c in " ".join(text[: 4 * limit].split()) if c.isprintable())
    return line if len(line) <= limit else line[: limit - 1] + "…"
