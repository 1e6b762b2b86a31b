"""Putting a report's files into a folder that may also hold the user's own, or their edits of ours."""

import csv
import logging
import os
import re
import tempfile
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatch
from hashlib import sha256
from itertools import chain, count
from pathlib import Path

from gpt2_prof.core.files import bundled, decode, replacing
from gpt2_prof.core.locks import exclusive
from gpt2_prof.core.writes import writing
from gpt2_prof.workspace.project import is_workspace

REPORT_FOLDER, EXAMPLE_FOLDER, EXHIBITS = "report", "example", "figures"
INDEX = "index.csv"
LEDGER = ".gpt2prof-written"  # the hash and name of each file that a report has put here
EXAMPLE_MARK = ".gpt2prof-example"  # among the figures of a recorded run, which another example may replace
PAGES = "*_Report*.html"
IGNORE_PAGES = f"# These pages list the team's faults, and are not for the grader.\n{PAGES}\n".encode()
MAX_OWN_BYTES = 64 << 20
COPYING_NS = 10**9
# Release 0.1.0 kept no ledger, so its files are known by their form. Any editor changes that of a PDF.
OLD_INDEX = re.compile(BOM_UTF8 + rb"name,number,caption\r\n(?:[\w+.@=-]+,(?:(?:Figure|Table) \d+)?,.*\r\n)+")
OLD_FORMS = {
    ".csv": re.compile(BOM_UTF8 + rb"(?:[^\n]*\r\n)+"),
    ".svg": re.compile(rb"<\?xml(?:(?!<dc:date>).)*?<dc:title>Matplotlib v.*</svg>\r?\n", re.DOTALL),
}
OLD_PDF = re.compile(
    rb"%PDF-1\.7\n%\x80{4}\n.*?>(?:Profiling GPT-2\xe2\x80\x99s forward pass|Optimizing GPT-2)</rdf:li>"
    rb".*?<xmp:CreatorTool>Typst .*\n%%EOF",
    re.DOTALL,
)

log = logging.getLogger(__name__)


def _entry(name: str, data: bytes) -> bytes:
    return sha256(data).hexdigest().encode() + b"  " + os.fsencode(name)


def _contents(path: Path) -> bytes:
    """Nothing for what can't be a file of ours."""
    plain = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    return path.read_bytes() if plain and path.stat().st_size <= MAX_OWN_BYTES else b""


@dataclass(frozen=True)
class WrittenFiles:
    entries: frozenset[bytes]

    def names(self, path: Path) -> bool:
        return any(entry.endswith(b"  " + os.fsencode(path.name)) for entry in self.entries)

    def proves(self, path: Path) -> bool:
        if self.names(path):
            return _entry(path.name, _contents(path)) in self.entries
        data = _contents(path) if path.suffix == ".pdf" else b""
        return data.count(b"%%EOF") == 1 and bool(OLD_PDF.fullmatch(data))

    def place_for(self, path: Path, data: bytes) -> Path:
        """The path itself, unless that holds something of the user's."""
        others = (path.with_stem(f"{path.stem}.new{n if n > 1 else ''}") for n in count(1))
        free = (
            one
            for one in chain([path], others)
            if not os.path.lexists(one) or self.proves(one) or _contents(one) == data
        )
        return next(free)


def _set_aside_old_figures(figures: Path) -> None:
    """Their form and dates make them ours, but an edit can hide in a copied folder, so none is deleted."""
    if not OLD_INDEX.fullmatch(index := _contents(figures / INDEX)):
        return
    names = {row[0] for row in csv.reader(decode(index).split("\r\n")[1:-1]) if row}
    finished = (figures / INDEX).stat().st_mtime_ns  # the index was written last
    listed = (path for path in figures.iterdir() if path.stem in names and path.suffix in OLD_FORMS)
    dates = {p: p.stat().st_mtime_ns for p in listed if OLD_FORMS[p.suffix].fullmatch(_contents(p))}
    just_after = sum(finished < date <= finished + COPYING_NS for date in dates.values())
    if just_after > min(2, len(dates) // 2):  # as in a copy or a checkout
        finished += COPYING_NS
    old = [path for path, date in dates.items() if date <= finished]
    if any(path.stem in ("variants", "baseline") for path in old):  # every report has one of these tables
        aside = Path(tempfile.mkdtemp(prefix="earlier-", dir=figures))
        for path in {*old, figures / INDEX}:
            path.rename(aside / path.name)
        log.warning("note: an earlier release's figures are now in %s, which you can delete", aside)


@dataclass(frozen=True)
class Destination:
    folder: Path  # of the HTML page and the figures
    pdf_folder: Path
    in_repository: bool  # so the page, which lists the team's faults, is kept out of git

    @classmethod
    def choose(cls, out: Path | None, home: Path, example: bool) -> "Destination":
        """A repository's root is what the grader gets, so only the team's own PDF goes there."""
        asked = out or home / REPORT_FOLDER
        real = asked.resolve()
        folder = asked / REPORT_FOLDER if _is_root(real) else asked
        is_teams = real.name == REPORT_FOLDER and is_workspace(real.parent) and real.parent != bundled()
        holds_report = (folder / EXHIBITS / LEDGER).exists() and not (
            folder / EXHIBITS / EXAMPLE_MARK
        ).exists()
        if example and (folder != asked or is_teams or holds_report):
            folder = asked = folder / EXAMPLE_FOLDER
        return cls(folder, asked, any(map(_is_root, (real, *real.parents))))


def _is_root(folder: Path) -> bool:
    return is_workspace(folder) or (folder / ".git").exists()


def _read_ledger(folder: Path) -> frozenset[bytes]:
    return frozenset(_contents(folder / EXHIBITS / LEDGER).splitlines())


def publish(
    to: Destination, name: str, pdf: bytes, page: bytes, exhibits: Mapping[str, bytes]
) -> tuple[Path, Path]:
    """Returns the PDF's path and the page's. The earlier report stays whole unless all could be written."""
    figures, pdf_path = to.folder / EXHIBITS, to.pdf_folder / name
    page_path = (to.folder / name).with_suffix(".html")
    files = {pdf_path: pdf, page_path: page} | {figures / file: data for file, data in exhibits.items()}
    ignore_file = to.folder / ".gitignore"
    if to.in_repository and not os.path.lexists(ignore_file):
        files[ignore_file] = IGNORE_PAGES
    elif to.in_repository and not any(
        fnmatch(page_path.name, line) for line in decode(_contents(ignore_file)).split()
    ):
        log.warning("warning: the HTML page lists your faults; add the line %s to %s", PAGES, ignore_file)
    with exclusive(figures / LEDGER) as record, writing(to.folder):
        recorded = _read_ledger(to.folder)
        ledger = WrittenFiles(recorded | _read_ledger(to.pdf_folder))
        if not recorded:
            _set_aside_old_figures(figures)
        places = {path: ledger.place_for(path, data) for path, data in files.items()}
        stale = [path for path in {*figures.iterdir()} - {*places.values()} if ledger.names(path)]
        if to.pdf_folder != to.folder:
            stale += to.pdf_folder.glob("*_Report.html")
        with ExitStack() as renames:
            for path, data in files.items():
                with writing(places[path]):
                    renames.enter_context(replacing(places[path])).write_bytes(data)
            if new := {_entry(places[path].name, data) for path, data in files.items()} - recorded:
                with open(record, "ab", closefd=False) as file:
                    file.write(b"\n".join([b"", *sorted(new), b""]))
        for path in filter(ledger.proves, stale):
            path.unlink(missing_ok=True)
    for path, place in places.items():
        if place != path:
            told = "warning: %s is yours or was edited, so it is kept; the new one is %s"
            log.warning(told, path, place.name)
    return places[pdf_path], places[page_path]
