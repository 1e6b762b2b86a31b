"""Sparing make a compilation that nvcc has just done, with the same flags and the same preprocessed text.

In the sandbox this file runs as a script before each call of nvcc, so it imports nothing of the package.
It exits 0 if it did the call's work, and otherwise nvcc does. So every error is nvcc's own.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

# These say where files are and what to link. What they do to a compilation shows in its preprocessed text.
# Libraries are listed, since -lineinfo and -lto are none.
PLACING_FLAG = re.compile(r"-[IL].+|-l(?::.+|cu\w+|nv\w+|m|pthread)|-c")
PLACING_PAIRS = ("-o", "-isystem", "-I", "-L")
PLACING_VARIABLE = re.compile(r"(?:LIBRARY_|CPLUS_INCLUDE_)?PATH|CUDA_HOME|TMPDIR|(?:OLD)?PWD")
OWN_VARIABLE = re.compile(r"(?:GNU)?MAKE\w+|MFLAGS|SHLVL|_|LC_ALL|.*\W.*")  # make, a shell or we change these
HOST_TOOLS = ("gcc", "g++", "as")
# Of a line marker, only the line and the flags up to 3, for a system header, bear on what compiles.
LINE_MARKER = re.compile(rb'^(# \d+) ".*"((?: [123])*)(?: 4)?$', re.MULTILINE)
ASSEMBLER_READS_FILE = re.compile(rb"\.inc(?:bin|lude)\b")


def _line_key(arguments: Sequence[str]) -> str:
    """Return a digest of all that bears on a compilation, besides the text that it reads."""
    flags, words = [], iter(arguments)
    for word in words:
        if word in PLACING_PAIRS:
            next(words, None)
        elif not PLACING_FLAG.fullmatch(word):
            flags.append(word)
    variables = sorted(
        (name, value)
        for name, value in os.environ.items()
        if not (PLACING_VARIABLE.fullmatch(name) or OWN_VARIABLE.fullmatch(name))
    )
    tools = [shutil.which(name) for name in HOST_TOOLS]
    return hashlib.sha256(ascii((flags, variables, tools)).encode()).hexdigest()


def _text_key(kept: Path) -> str | None:
    """Return a digest of the device's and the host's preprocessed text, if that is all that was read."""
    texts = [path.read_bytes() for path in sorted(kept.glob("*.cpp[14].ii"))]
    if len(texts) < 2 or any(map(ASSEMBLER_READS_FILE.search, texts)):
        return None
    return hashlib.sha256(b"\0".join(LINE_MARKER.sub(rb"\1\2", text) for text in texts)).hexdigest()


def store_object(store: Path, flags: Sequence[str], source: str, kept: Path, printed: str) -> None:
    """Store the object of a build that succeeded, from the folder where nvcc kept its files."""
    compiled = (kept / source).with_suffix(".o")
    if compiled.is_file() and (key := _text_key(kept)):
        place = store / _line_key([*flags, source]) / key
        place.parent.mkdir(parents=True, exist_ok=True)
        place.with_suffix(".log").write_text(printed, encoding="utf-8")
        compiled.replace(place.with_suffix(".o"))


def install(store: Path, nvcc: Path) -> list[Path | str]:
    """Return this script's command. It uses no virtual environment, since make's copy leaves that out."""
    store.mkdir(parents=True)
    return [Path(sys.executable).resolve(), "-I", "-S", shutil.copy(__file__, store), nvcc]


def _reuse_object(store: Path, nvcc: str, arguments: Sequence[str]) -> bool:
    """Do what nvcc would with these arguments, if the store has the object. A link is really done."""
    sources = [word for word in arguments if word.endswith(".cu")]
    if len(sources) != 1 or arguments.count("-o") != 1:
        return False
    rest = [word for word in arguments if word not in sources]
    if not (objects := store / _line_key([*rest, *sources])).is_dir():
        return False
    at = rest.index("-o")
    output, flags = rest[at + 1], [word for word in (*rest[:at], *rest[at + 2 :]) if word != "-c"]
    with tempfile.TemporaryDirectory() as kept:
        preprocess = [nvcc, *flags, *sources, "-M", "--keep", "--keep-dir", kept]
        subprocess.run(preprocess, capture_output=True, check=True)
        compiled = objects / f"{_text_key(Path(kept))}.o"
    if not compiled.is_file():
        return False
    printed = compiled.with_suffix(".log").read_bytes()
    if "-c" in arguments:
        shutil.copyfile(compiled, output)
    else:
        link = [nvcc, *(str(compiled) if word in sources else word for word in arguments)]
        printed += subprocess.run(link, capture_output=True, check=True).stderr
    sys.stdout.buffer.write(printed)
    return True


if __name__ == "__main__":
    sys.exit(not _reuse_object(Path(__file__).parent, sys.argv[1], sys.argv[2:]))
