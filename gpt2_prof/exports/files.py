"""What a file is, judged by its content, and what it holds."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from gpt2_prof.core import InputError
from gpt2_prof.core.files import read_tail
from gpt2_prof.core.writes import rule_out_failed_write
from gpt2_prof.exports.compressed import uncompressed
from gpt2_prof.exports.log_prefixes import without_prefixes
from gpt2_prof.exports.ncu import NcuExport, parse_ncu
from gpt2_prof.exports.nsys import SQLITE_MAGIC, NsysExport, open_export
from gpt2_prof.exports.nsys_stats import NsysStats, parse_stats
from gpt2_prof.exports.sanitizer import is_sanitizer_log, split_runs
from gpt2_prof.exports.text import NothingMeasured, printable, read_lines

# The last is the mark of any file that zstd compressed.
REPORT_MAGIC = {"nsys-rep": b"NVIDIA Tegra Profiler Report", "ncu-rep": b"NVR\0", "ncu-repz": b"(\xb5/\xfd"}
BY_HAND = {
    "nsys": "nsys export --type sqlite REPORT",
    "ncu": "LC_ALL=C ncu -i REPORT --csv --page raw --print-units base",
}
FOREIGN = {
    b"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet; save it as CSV",
    b"\x1f\x8b": "is compressed; unpack it with gunzip",
    b"version https://git-lfs": "is a Git LFS pointer; fetch the file with `git lfs pull`",
}
FOREIGN_SUFFIXES = {
    ".qdstrm": "is a stream that nsys did not finish importing; run `nsys import` on it",
    ".zst": "is compressed; unpack it with unzstd",
}
CONVERSION_TIMEOUT_S = 1800
Parsed = TypeVar("Parsed")
ToolFinder = Callable[[str], Path | None]  # gives the path of "nsys" or "ncu"


@dataclass
class Contents:
    """What one file holds. A job's log may hold the output of several tools."""

    trace: NsysExport | None = None
    stats: NsysStats | None = None
    ncu: NcuExport | None = None
    sanitizer_runs: list[list[str]] = field(default_factory=list)
    unread: list[InputError] = field(default_factory=list)  # why other parts of it gave nothing


@contextmanager
def open_file(path: Path, find_tool: ToolFinder) -> Iterator[Contents]:
    """Yield a file's contents, or raise an InputError if it has none that can be used."""
    if not path.is_file():
        problem = (
            "is a folder" if path.is_dir() else "is no ordinary file" if path.exists() else "does not exist"
        )
        raise InputError(f"{path} {problem}; name a file that nsys, ncu or compute-sanitizer wrote")
    with ExitStack() as stack:
        source = stack.enter_context(uncompressed(path))
        with source.open("rb") as file:
            head = file.read(64)
        problems = (problem for magic, problem in FOREIGN.items() if head.startswith(magic))
        if refusal := next(problems, FOREIGN_SUFFIXES.get(path.suffix)):
            raise InputError(f"{path} {refusal}")
        suffix = next((suffix for suffix, magic in REPORT_MAGIC.items() if head.startswith(magic)), None)
        if suffix:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="gpt2prof-")))
            source = _convert(source, suffix, folder, find_tool)
        if suffix == "nsys-rep" or head.startswith(SQLITE_MAGIC):
            export = stack.enter_context(open_export(source, called=path))
            export.require_kernels()
            yield Contents(trace=export)
        else:
            yield _read_text(path, read_lines(source))


def _read_text(path: Path, lines: list[str]) -> Contents:
    if not any(map(str.strip, lines)):
        raise InputError(f"{path} is empty; check the output of the job that was to write it")
    contents = Contents(sanitizer_runs=split_runs(lines) if is_sanitizer_log(lines) else [])
    lines = without_prefixes([line.replace("\u00a0", " ") for line in lines])

    def attempt(parse: Callable[[Path, list[str]], Parsed | None]) -> Parsed | None:
        try:
            return parse(path, lines)
        except InputError as error:
            contents.unread.append(error)
            return None

    contents.stats, contents.ncu = attempt(parse_stats), attempt(parse_ncu)
    if contents.stats or contents.ncu or contents.sanitizer_runs:
        return contents
    if contents.unread:
        raise min(contents.unread, key=lambda error: isinstance(error, NothingMeasured))
    raise InputError(
        f"{path} holds no results of nsys, ncu or compute-sanitizer; name a .sqlite export, the output of "
        "`nsys stats`, ncu's raw or details page, or a sanitizer log"
    )


def _convert(report: Path, suffix: str, folder: Path, find_tool: ToolFinder) -> Path:
    """Export a report into the folder with NVIDIA's own tool, since nothing else can read it."""
    tool = suffix.partition("-")[0]
    target = folder / f"export.{'sqlite' if tool == 'nsys' else 'csv'}"
    program = find_tool(tool)
    if program is None:
        raise InputError(
            f"{report} needs {tool}, which was not found; export it elsewhere with `{BY_HAND[tool]}`"
        )
    # The tools go by the suffix, and read `%` in a name as a pattern.
    link = target.with_suffix(f".{suffix}")
    if sys.platform == "win32":  # where a link takes an administrator's rights
        shutil.copyfile(report, link)
    else:
        link.symlink_to(report.resolve())
    arguments = {
        "nsys": ["export", "--type", "sqlite", "--output", target.name, link.name],
        "ncu": ["--import", link.name, "--csv", "--page", "raw", "--print-units", "base"],
    }
    output = target if tool == "ncu" else target.with_suffix(".out")
    with output.open("wb") as file:
        try:
            status = subprocess.run(
                [program, *arguments[tool]],
                cwd=target.parent,
                env=os.environ | {"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                timeout=CONVERSION_TIMEOUT_S,
            ).returncode
        except subprocess.TimeoutExpired as error:
            raise InputError(
                f"{tool} took over 30 minutes on {report}; export it with `{BY_HAND[tool]}`"
            ) from error
    rule_out_failed_write(folder, read_tail(output), status)  # ncu exits 0 on a full disk
    if status or not target.exists():
        said = " ".join(line for line in read_lines(output) if not line.startswith("Processing"))
        newer = "use ncu 2026.1 or later for a compressed report, " if suffix == "ncu-repz" else ""
        raise InputError(
            f"{tool} can't read {report} ({printable(said, 200)}); {newer}copy it again, or export it with "
            f"the version that recorded it: `{BY_HAND[tool]}`"
        )
    return target
