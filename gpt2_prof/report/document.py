"""The report as files: the PDF, and beside it each chart and table for teams that write their own."""

import csv
import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpt2_prof.analysis.claims import Claim
from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import Prototypes, load_prototypes
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import InputError
from gpt2_prof.core.files import decode
from gpt2_prof.core.units import FAULT_MARK, MISSING, NBSP
from gpt2_prof.report.blocks import Block, Cell, Chart, Table, TeamText, present, reworded
from gpt2_prof.report.charts.style import Palette, chart_style
from gpt2_prof.report.notes import NOTES_NAME, Notes, read_notes
from gpt2_prof.report.render.pdf import Title, citations_of, typeset
from gpt2_prof.report.sections import appendix, baseline, comparison, cover, optimizations, outlook
from gpt2_prof.report.sections.narrator import Example, Narrator
from gpt2_prof.report.terms import terms_used
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.workspace.assignment import Assignment, load_assignment
from gpt2_prof.workspace.project import Project

MAX_TEAM_BYTES = 200  # a file's name may have 255
EXHIBITS = "figures"
INDEX = "index.csv"
MOST_PAGES = 12
# Left out of the PDF, in this order, while the generated report is too long. Their files are still written.
DISPENSABLE = ("layer", "rates", "other-shapes", "roofline", "counters", "stalls", "proposals", "memory")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    blocks: list[Block]
    claims: list[Claim]


def _marked(text: str, flagged: Sequence[str]) -> str:
    """With the mark after each name of a faulty variant, except inside code."""
    names = "|".join(map(re.escape, flagged))
    pattern = rf"`[^`]*`|@\{{[^}}]*\}}|(?<![\w+])({names})(?![\w+]|\.\w)"
    return re.sub(pattern, lambda match: match[0] + FAULT_MARK * bool(match[1]), text) if flagged else text


def compose(
    results: Results,
    assignment: Assignment,
    notes: Notes,
    prototypes: Prototypes,
    example: Example | None = None,
) -> Report:
    narrator = Narrator(results, assignment, notes, Palette.of(results.variants, results.flagged), example)
    with chart_style():
        blocks = [
            *cover.cover(narrator),
            *baseline.baseline(narrator),
            *optimizations.optimizations(narrator),
            *comparison.comparison(narrator),
            *outlook.findings(narrator),
            *outlook.proposals(narrator, prototypes),
            *appendix.appendix(narrator),
        ]
    texts: list[str] = []

    def finished(text: str) -> str:
        texts.append(text)
        return _marked(text, results.flagged)

    blocks = [reworded(block, finished) for block in blocks]
    return Report(blocks + present(terms_used(" ".join(texts))), narrator.claims)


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
    _write_index(blocks, blocks, folder)


def _write_index(blocks: Sequence[Block], shown: Sequence[Block], folder: Path) -> None:
    numbers, exhibits = citations_of(shown), (block for block in blocks if isinstance(block, Chart | Table))
    index = [[exhibit.name, numbers.get(exhibit.name, ""), exhibit.caption] for exhibit in exhibits]
    _write_csv(folder / INDEX, ["name", "number", "caption"], index)


def _title(results: Results, assignment: Assignment, team: str, example: Example | None) -> Title:
    manifest = results.manifest
    when = f"{manifest.origin} {manifest.created[:10]}"
    milestone = f"{assignment.course} {assignment.milestone}".strip()
    weights = "random weights" if manifest.settings.weights == "random" else ""
    context = " · ".join(filter(None, [milestone, results.gpu_name or "GPU not named", weights, when]))
    source = Example.OWN_KERNELS.value * manifest.bundled_kernels
    if example:
        source = f"Recorded run of {example.value}"
    faulty = f"{FAULT_MARK} faulty" * bool(results.flagged)
    footer = " · ".join(filter(None, [team, source.replace("'", "’"), results.gpu_name, faulty]))
    return Title("Profiling GPT-2’s forward pass", team, context, footer)


def _which_example(run: RunFolder) -> Example | None:
    """A copy of one counts too."""
    shipped = {Example.OWN_KERNELS: None, Example.FIRST_ATTEMPT: FIRST_ATTEMPT}
    folders, manifest = {example: RunFolder.example(name) for example, name in shipped.items()}, run.load()
    copies = (
        example for example, one in folders.items() if one.manifest_file.is_file() and one.load() == manifest
    )
    return next(copies, None)


def _fitted(blocks: Sequence[Block], pages: Callable[[tuple[int, ...]], int]) -> tuple[int, ...]:
    """The indexes of the blocks that keep within the limit of pages. The team's own text does not count."""
    exhibits = {block.name: n for n, block in enumerate(blocks) if isinstance(block, Chart | Table)}
    spare = [*DISPENSABLE, *(name for name in reversed(exhibits) if name.startswith("change-"))]
    shown = list(range(len(blocks)))
    for name in (name for name in spare if name in exhibits):
        if pages(tuple(n for n in shown if not isinstance(blocks[n], TeamText))) <= MOST_PAGES:
            break
        shown.remove(exhibits[name])
    return tuple(shown)


def write_report(
    run: RunFolder, project: Project, team: str, out: Path | None = None, notes: Path | None = None
) -> Path:
    """Returns the PDF's path. What the team should know about its notes or fonts is logged as a warning."""
    team, assignment = checked_team(team), load_assignment(project)
    results = load_results(run, workspace=project.home)
    notes_file = notes or project.home / NOTES_NAME
    own = read_notes(notes_file, results.variants) if notes or notes_file.exists() else Notes()
    example = _which_example(run)
    blocks = compose(results, assignment, own, load_prototypes(run, results.gpu_name), example).blocks
    folder = out or project.home / "report"
    _write_exhibits(blocks, folder / EXHIBITS)
    colours = Palette.of(results.variants).colours
    colours |= {variant + FAULT_MARK: colours[variant] for variant in results.flagged}
    title = _title(results, assignment, team, example)
    set_in_type = cache(lambda shown: typeset(title, [blocks[n] for n in shown], colours, folder / EXHIBITS))
    shown = _fitted(blocks, lambda some: set_in_type(some).pages)
    _write_index(blocks, [blocks[n] for n in shown], folder / EXHIBITS)
    pdf, _, remarks = set_in_type(shown)
    path = folder / pdf_name(team, assignment)
    path.write_bytes(pdf)
    for remark in (*own.remarks, *remarks):
        log.warning("warning: %s", remark)
    return path
