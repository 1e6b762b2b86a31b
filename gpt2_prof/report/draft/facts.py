"""What `--draft` stores among the figures, so that `--from` needs nothing but the draft and that folder."""

import re
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from gpt2_prof.core import InputError
from gpt2_prof.core.records import read_record
from gpt2_prof.report.notes.claims.record import RunFigures
from gpt2_prof.report.render.nodes import Title

FACTS_NAME = "facts.json"
MAX_DRAFT_BYTES, MAX_FACTS_BYTES = 400_000, 20_000_000
SOURCE = "draft"  # as messages call it
# Markdown has no header over several columns, and no margin notes in code.
UNDER_SPANNER, IN_LISTING = " › ", "│"


class DraftedExhibit(NamedTuple):
    floats: bool
    dense: bool
    width_pt: float  # of a chart
    rows: list[list[str]]  # of a table


class DraftFacts(BaseModel):
    title: Title
    milestone: int
    pdf_name: str
    is_example: bool
    colours: dict[str, str]  # by variant
    flagged: list[str]
    notices: list[str]  # the lines that open page 1
    headings: dict[str, str]  # the variant of each that has one, by its identifier
    exhibits: dict[str, DraftedExhibit]  # by identifier
    generated: str  # the draft without the team's notes
    text_hash: str  # of the draft as it was written
    file_hashes: dict[str, str]  # of the figures, by name
    run: RunFigures


def digest(data: bytes) -> str:
    """Return a hash that ignores the line ends which git gives an SVG on Windows."""
    return sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def text_digest(text: str) -> str:
    """Return a hash that saving the text with other line ends does not change."""
    return digest(" ".join(text.split()).encode())


def folder_name(draft: Path) -> str:
    """Return the name of a new draft's folder of figures, which a link can hold without quoting."""
    return re.sub(r"[^\w.-]+", "_", draft.stem) + "-figures"


def read_facts(folder: Path) -> DraftFacts:
    path = folder / FACTS_NAME
    remedy = "copy the draft's folder of figures beside it, or start anew with `gpt2prof report --draft`"
    if not path.is_file():
        raise InputError(f"{path} was not found; {remedy}")
    if path.stat().st_size > MAX_FACTS_BYTES:
        raise InputError(f"{path} is over {MAX_FACTS_BYTES // 10**6} MB; {remedy}")
    return read_record(path, DraftFacts, remedy)
