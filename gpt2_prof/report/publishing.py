"""Putting a report's files into a folder that may also hold the user's own, or their edits of ours."""

import logging
import os
from collections.abc import Collection, Mapping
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
EDITS_LEDGER = ".gpt2prof-edits"  # likewise of each PDF of the team's edit, which only another edit replaces
EXAMPLE_MARK = ".gpt2prof-example"  # among the figures of a recorded run, which another example may replace
EXAMPLE_FILES = {EXAMPLE_MARK: b"This folder holds the report of a run that ships with gpt2prof.\n"}
PAGES = "*_Report*.html"
IGNORE_PAGES = f"# These pages list the team's faults, and are not for the grader.\n{PAGES}\n".encode()
MAX_OWN_BYTES = 64 << 20

log = logging.getLogger(__name__)


def _entry(name: str, data: bytes) -> bytes:
    return sha256(data).hexdigest().encode() + b"  " + os.fsencode(name)


def _contents(path: Path) -> bytes:
    """Return a file's bytes, or none if it can't be a file that a report wrote."""
    plain = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    return path.read_bytes() if plain and path.stat().st_size <= MAX_OWN_BYTES else b""


def _is_ours(path: Path, ledger: Collection[bytes]) -> bool:
    """Return whether a report wrote this file, and nobody has changed it since."""
    listed = any(entry.endswith(b"  " + os.fsencode(path.name)) for entry in ledger)
    return listed and _entry(path.name, _contents(path)) in ledger


def _place_for(path: Path, data: bytes, ledger: Collection[bytes]) -> Path:
    """Return the path, or a free one such as `name.new.pdf` if it holds something of the user's."""
    others = (path.with_stem(f"{path.stem}.new{n if n > 1 else ''}") for n in count(1))
    return next(
        place
        for place in chain([path], others)
        if not os.path.lexists(place) or _is_ours(place, ledger) or _contents(place) == data
    )


@dataclass(frozen=True)
class Destination:
    folder: Path  # of the HTML page and the figures
    pdf_folder: Path
    in_repository: bool  # so the page, which lists the team's faults, is kept out of git

    @classmethod
    def choose(cls, out: Path | None, home: Path, example: bool) -> "Destination":
        """Choose the folders. The grader gets a repository's root, so only the team's own PDF goes there."""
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


def _read_ledger(folder: Path, name: str = LEDGER) -> frozenset[bytes]:
    return frozenset(_contents(folder / EXHIBITS / name).splitlines())


def _warn_of_kept(places: Mapping[Path, Path], edits: Collection[bytes] = ()) -> None:
    for path, place in places.items():
        if place != path:
            whose = "was typeset from your draft" if _is_ours(path, edits) else "is yours or was edited"
            log.warning("warning: %s %s, so it is kept; the new one is %s", path, whose, place.name)


def publish_edit(to: Destination, name: str, pdf: bytes, is_example: bool) -> Path:
    """Write the PDF of an edited draft in place of the report's, and leave the page and figures alone."""
    figures, path = to.folder / EXHIBITS, to.pdf_folder / name
    with exclusive(figures / LEDGER), writing(to.folder):
        edits = _read_ledger(to.folder, EDITS_LEDGER)
        place = _place_for(path, pdf, edits | _read_ledger(to.folder) | _read_ledger(to.pdf_folder))
        with replacing(place) as partial:
            partial.write_bytes(pdf)
            if (entry := _entry(place.name, pdf)) not in edits:
                with (figures / EDITS_LEDGER).open("ab") as file:
                    file.write(b"\n" + entry + b"\n")
        if is_example:
            (figures / EXAMPLE_MARK).write_bytes(EXAMPLE_FILES[EXAMPLE_MARK])
    _warn_of_kept({path: place})
    return place


def publish(
    to: Destination, name: str, pdf: bytes, page: bytes, exhibits: Mapping[str, bytes]
) -> tuple[Path, Path]:
    """Write all the files or none, and return the paths of the PDF and the page."""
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
        ledger = recorded | _read_ledger(to.pdf_folder)
        places = {path: _place_for(path, data, ledger) for path, data in files.items()}
        stale = list({*figures.iterdir()} - {*places.values()})
        if to.pdf_folder != to.folder:
            stale += to.pdf_folder.glob("*_Report.html")
        with ExitStack() as renames:
            for path, data in files.items():
                with writing(places[path]):
                    renames.enter_context(replacing(places[path])).write_bytes(data)
            if new := {_entry(places[path].name, data) for path, data in files.items()} - recorded:
                with open(record, "ab", closefd=False) as file:
                    file.write(b"\n".join([b"", *sorted(new), b""]))
        for path in (path for path in stale if _is_ours(path, ledger)):
            path.unlink(missing_ok=True)
    _warn_of_kept(places, _read_ledger(to.folder, EDITS_LEDGER))
    return places[pdf_path], places[page_path]
