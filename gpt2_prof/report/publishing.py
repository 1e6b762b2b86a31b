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
from hashlib import sha256
from itertools import chain, count
from pathlib import Path

from gpt2_prof.core.files import decode, replacing
from gpt2_prof.core.locks import exclusive
from gpt2_prof.core.writes import writing

EXHIBITS = "figures"
INDEX = "index.csv"
LEDGER = ".gpt2prof-written"  # the hash and name of each file that a report has put here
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


def publish(folder: Path, documents: Mapping[str, bytes], exhibits: Mapping[str, bytes]) -> list[Path]:
    """Returns the documents' paths. The earlier report stays whole unless every new file could be written."""
    figures = folder / EXHIBITS
    files = {folder / name: data for name, data in documents.items()}
    files |= {figures / name: data for name, data in exhibits.items()}
    with exclusive(figures / LEDGER) as record, writing(folder):
        ledger = WrittenFiles(frozenset((figures / LEDGER).read_bytes().splitlines()))
        if not ledger.entries:
            _set_aside_old_figures(figures)
        places = {path: ledger.place_for(path, data) for path, data in files.items()}
        stale = [path for path in {*figures.iterdir()} - {*places.values()} if ledger.names(path)]
        with ExitStack() as renames:
            for path, data in files.items():
                with writing(places[path]):
                    renames.enter_context(replacing(places[path])).write_bytes(data)
            if new := {_entry(places[path].name, data) for path, data in files.items()} - ledger.entries:
                with open(record, "ab", closefd=False) as file:
                    file.write(b"\n".join([b"", *sorted(new), b""]))
        for path in filter(ledger.proves, stale):
            path.unlink(missing_ok=True)
    for path, place in places.items():
        if place != path:
            told = "warning: %s is yours or was edited, so it is kept; the new one is %s"
            log.warning(told, path, place.name)
    return [places[folder / name] for name in documents]
