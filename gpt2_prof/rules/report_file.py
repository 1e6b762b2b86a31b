"""The report's PDF: its name, its place, and whether it is whole."""

import filecmp
import re
from functools import partial
from pathlib import Path

from gpt2_prof.core.words import first_few, listed
from gpt2_prof.rules.checking import CheckRow
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.config import FINAL
from gpt2_prof.workspace.hand_in import pdf_name, pdf_suffix
from gpt2_prof.workspace.sources import is_hidden

REPORT = "report"
MARK_BYTES = 1024  # readers look this far into a PDF for its header, and this far back for its trailer
TRAILER = re.compile(rb"startxref\s+(\d+)\s+%%EOF")


def _reports(root: Path, pattern: str) -> list[Path]:
    return sorted(
        path for path in root.glob(pattern) if path.is_file() and not is_hidden(path.relative_to(root))
    )


def find_report(root: Path, team: str | None, assignment: Assignment, milestone: int) -> Path | None:
    """Return the report's PDF.

    The final report must be in the root. Milestone 2's is uploaded, so a folder below will do.
    """
    suffix = pdf_suffix(assignment, milestone)
    found = _reports(root, f"?*{suffix}") or ([] if milestone == FINAL else _reports(root, f"*/?*{suffix}"))
    named = [path for path in found if team and path.name == pdf_name(team, assignment, milestone)]
    return next(iter(named or found), None)


def _damage(path: Path) -> str | None:
    size = path.stat().st_size
    with path.open("rb") as file:
        if b"%PDF-" not in file.read(MARK_BYTES):
            return "is not a PDF"
        file.seek(max(0, size - MARK_BYTES))
        offsets = TRAILER.findall(file.read())
    # The trailer near the start of a linearized PDF has the offset 0.
    return None if offsets and 0 < int(offsets[-1]) < size else "is cut short"


def _missing_final_report(root: Path, wanted: str, suffix: str) -> str:
    if written := _reports(root, f"*/*{suffix}"):
        path = next((path for path in written if path.name == wanted), written[0])
        return f"{path.name} lies only in {path.parent.name}/; copy it to the repository's root"
    missing = f"the repository's root has no {wanted}"
    if others := sorted(path.name for path in root.iterdir() if path.suffix.lower() == ".pdf"):
        return f"{missing}, only {first_few(others)}; rename the report, if it is there"
    return f"{missing}; write it with `gpt2prof report --milestone {FINAL} --out .`"


def report_row(
    root: Path, path: Path | None, team: str | None, assignment: Assignment, milestone: int
) -> CheckRow:
    row = partial(CheckRow, REPORT, "pdf")
    suffix = pdf_suffix(assignment, milestone)
    wanted = pdf_name(team, assignment, milestone) if team else f"[team]{suffix}"
    if path is None:
        if milestone == FINAL:
            return row("failure", _missing_final_report(root, wanted, suffix))
        return row("warning", f"{wanted} is not here, so it was not checked; it goes to Gradescope")
    name, is_named_right = path.relative_to(root).as_posix(), bool(team) and path.name == wanted
    if path.name.removesuffix(suffix).strip("[]<>").lower() in ("team", "team_name") and not is_named_right:
        return row("failure", f"{name} lacks your team's name; put it in place of the placeholder")
    if damage := _damage(path):
        return row("failure", f"{name} {damage}; write or copy the report again")
    if team and not is_named_right:
        return row("warning", f"there is {name}, but the team in gpt2prof.toml makes it {wanted}")
    if len(found := _reports(root, f"?*{suffix}")) > 1:
        return row("warning", f"the root has {listed(path.name for path in found)}; keep only one")
    newer = root / "report" / path.name
    if newer.is_file() and newer.stat().st_mtime > path.stat().st_mtime and not filecmp.cmp(newer, path):
        return row("warning", f"report/{path.name} is newer than {name}; copy it there, if it has your edits")
    if milestone == FINAL:
        return row("pass", f"{name} is in the repository's root")
    return row("pass", f"{name} is a whole PDF; upload it to Gradescope")
