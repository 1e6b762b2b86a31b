"""The report as files: the PDF, and beside it each chart and table for teams that write their own."""

import csv
import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import Prototypes, load_prototypes
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import InputError
from gpt2_prof.core.files import bundled, decode
from gpt2_prof.core.units import MISSING, NBSP
from gpt2_prof.report.blocks import Block, Cell, Chart, Table
from gpt2_prof.report.charts.style import Palette, chart_style
from gpt2_prof.report.notes import NOTES_NAME, Notes, read_notes
from gpt2_prof.report.render.pdf import Title, citations_of, typeset
from gpt2_prof.report.sections import appendix, baseline, comparison, cover, optimizations, outlook
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.workspace.assignment import Assignment, load_assignment
from gpt2_prof.workspace.project import Project

MAX_TEAM_BYTES = 200  # a file's name may have 255
EXHIBITS = "figures"
INDEX = "index.csv"

log = logging.getLogger(__name__)


def compose(
    results: Results, assignment: Assignment, notes: Notes, prototypes: Prototypes, recorded: bool
) -> list[Block]:
    narrator = Narrator(results, assignment, notes, Palette.of(results.variants), recorded)
    with chart_style():
        return [
            *cover.cover(narrator),
            *baseline.baseline(narrator),
            *optimizations.optimizations(narrator),
            *comparison.comparison(narrator),
            *outlook.findings(narrator),
            *outlook.proposals(narrator, prototypes),
            *appendix.appendix(narrator),
        ]


def checked_team(team: str) -> str:
    name = team.strip()
    if not name or any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InputError("the team's name is empty, or is not one line of UTF-8 text; give --team NAME")
    if len(name.encode()) > MAX_TEAM_BYTES:
        raise InputError(f"the team's name is over {MAX_TEAM_BYTES} bytes; give a shorter one")
    return name


def pdf_name(team: str, assignment: Assignment) -> str:
    """Spaces, and what some file system forbids, become underscores."""
    stem = re.sub(r'[\s/\\:*?"<>|]+', "_", team).lstrip(".-")
    return f"{stem or 'team'}_{assignment.milestone}_Profiling_Report.pdf"


def _write_csv(path: Path, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    def plain(cell: Cell) -> Cell:
        if not isinstance(cell, str):
            return cell
        text = "" if cell == MISSING else cell.replace("`", "").replace(NBSP, " ")
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text  # never a spreadsheet's formula

    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([plain(cell) for cell in row] for row in (header, *rows))


def _write_exhibits(blocks: Sequence[Block], folder: Path) -> None:
    """Replaces those of an earlier report, which the index names, and leaves any other file alone."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / INDEX).is_file():
        earlier = {row[0] for row in csv.reader(decode((folder / INDEX).read_bytes()).splitlines()) if row}
        for path in folder.iterdir():
            if path.stem in earlier and path.suffix in (".svg", ".csv"):
                path.unlink()
    exhibits = [block for block in blocks if isinstance(block, Chart | Table)]
    for exhibit in exhibits:
        header = list(exhibit.header)
        if isinstance(exhibit, Chart):
            with chart_style():
                exhibit.figure.savefig(folder / f"{exhibit.name}.svg", metadata={"Date": None})
        elif exhibit.spanners:
            above = [title for title, width in exhibit.spanners for _ in range(width)]
            header = [f"{title} {column}".strip() for title, column in zip(above, header, strict=True)]
        _write_csv(folder / f"{exhibit.name}.csv", header, exhibit.rows)
    numbers = citations_of(blocks)
    index = [[exhibit.name, numbers[exhibit.name], exhibit.caption] for exhibit in exhibits]
    _write_csv(folder / INDEX, ["name", "number", "caption"], index)


def _title(results: Results, assignment: Assignment, team: str, recorded: bool) -> Title:
    manifest = results.manifest
    when = f"{manifest.origin} {manifest.created[:10]}"
    milestone = f"{assignment.course} {assignment.milestone}".strip()
    weights = "random weights" if manifest.settings.weights == "random" else ""
    context = " · ".join(filter(None, [milestone, results.gpu_name or "GPU not named", weights, when]))
    own = "gpt2prof’s own kernels"
    source = f"Recorded run of {own}" if recorded else own if manifest.bundled_kernels else ""
    footer = " · ".join(filter(None, [team, source, results.gpu_name]))
    return Title("Profiling GPT-2’s forward pass", team, context, footer)


def write_report(
    run: RunFolder, project: Project, team: str, out: Path | None = None, notes: Path | None = None
) -> Path:
    """Returns the PDF's path. What the team should know about its notes or fonts is logged as a warning."""
    team, assignment, results = checked_team(team), load_assignment(project), load_results(run)
    notes_file = notes or project.home / NOTES_NAME
    own = read_notes(notes_file, results.variants) if notes or notes_file.exists() else Notes()
    example = RunFolder(bundled() / "reports" / "run")
    recorded = example.manifest_file.is_file() and example.load() == run.load()  # a copy of it too
    blocks = compose(results, assignment, own, load_prototypes(run, results.gpu_name), recorded)

    folder = out or project.home / "report"
    _write_exhibits(blocks, folder / EXHIBITS)
    colours = Palette.of(results.variants).colours
    pdf, remarks = typeset(_title(results, assignment, team, recorded), blocks, colours, folder / EXHIBITS)
    path = folder / pdf_name(team, assignment)
    path.write_bytes(pdf)
    for remark in (*own.remarks, *remarks):
        log.warning("warning: %s", remark)
    return path
