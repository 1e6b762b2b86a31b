"""The report as files: the PDF, the HTML page, and each chart and table for teams that write their own."""

import io
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.analysis.edits import Edits, edits_since
from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import Prototypes, load_prototypes
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Caveat
from gpt2_prof.core.units import FAULT_MARK
from gpt2_prof.core.words import counted, listed
from gpt2_prof.diagnoses.advice import advise
from gpt2_prof.diagnoses.problem import Problem
from gpt2_prof.diagnoses.tried import with_trials
from gpt2_prof.report.advice import PatchFiles
from gpt2_prof.report.blocks import (
    Block,
    Chart,
    Exhibit,
    Heading,
    Table,
    TeamText,
    html_only,
    marked,
    reworded,
)
from gpt2_prof.report.charts.style import Palette, chart_style
from gpt2_prof.report.csv_files import csv_bytes
from gpt2_prof.report.draft.saving import DraftSubject, replaceable_figures, save_draft
from gpt2_prof.report.draft.writing import SECTION_NUMBER
from gpt2_prof.report.edits import changed_sources
from gpt2_prof.report.notes.claims.gathering import run_figures
from gpt2_prof.report.notes.claims.verdicts import contradictions
from gpt2_prof.report.notes.markdown import Markdown, first_remarks
from gpt2_prof.report.notes.missing import unwritten_sections
from gpt2_prof.report.notes.parsing import team_notes
from gpt2_prof.report.notes.pictures import RUN_STAMP
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.outline import OUTLINES
from gpt2_prof.report.publishing import EXAMPLE_FILES, INDEX, Destination, publish
from gpt2_prof.report.render.html.page import web_page
from gpt2_prof.report.render.nodes import Label, Title, checked_team, citations_of, pictures_in
from gpt2_prof.report.render.pdf import typeset
from gpt2_prof.report.render.printed import printed_nodes
from gpt2_prof.report.sections.narrator import Example, Narrator
from gpt2_prof.report.terms import explained, terms_used
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.workspace.assignment import Assignment, load_assignment, with_bundled_titles
from gpt2_prof.workspace.config import FINAL
from gpt2_prof.workspace.hand_in import pdf_name
from gpt2_prof.workspace.project import Project

log = logging.getLogger(__name__)


def _remark_on_unused(notes: Notes, blocks: Sequence[Block], milestone: int) -> None:
    if notes.proposals and milestone == FINAL:
        titles = listed(f"{proposal.title!r} (line {proposal.line})" for proposal in notes.proposals)
        notes.remarks.append(
            f"the final report has no proposals, so it leaves out {titles}; "
            "move what should stay under `# Findings`"
        )
    notes.remarks += [
        f"this report has no section for the notes' `# {name}` (line {notes.lines.get((name, ''), 1)}), "
        "so that text is left out; move it to another"
        for name in notes.unshown(blocks)
    ]


def compose(
    results: Results,
    assignment: Assignment,
    notes: Notes,
    prototypes: Prototypes,
    example: Example | None = None,
    milestone: int = 2,
    section_number: str = "{}",
) -> list[Block]:
    """Return the report's blocks. `section_number` is the format of a reference to a section."""
    palette = Palette.of(results.variants, results.flagged)
    narrator = Narrator(results, assignment, notes, palette, example, milestone, prototypes)
    with chart_style():
        placed = [(section, block) for section in OUTLINES[milestone] for block in section.blocks(narrator)]
    _remark_on_unused(notes, [block for _, block in placed], milestone)
    numbered = [
        s.key for s, block in placed if isinstance(block, Heading) and block.level == 1 and block.numbered
    ]
    numbers = {f"#{{{key}}}": section_number.format(number) for number, key in enumerate(numbered, 1)}
    texts: list[str] = []

    def finished(text: str) -> str:
        texts.append(text)
        return marked(re.sub(r"#\{[\w ]+\}", lambda key: numbers.get(key[0], key[0]), text), results.flagged)

    blocks = [reworded(block, finished) for block in explained([block for _, block in placed])]
    return blocks + html_only(terms_used(" ".join(texts)))


def _exhibit_files(blocks: Sequence[Block], created: str) -> dict[str, bytes]:
    files = {}
    for exhibit in (block for block in blocks if isinstance(block, Exhibit)):
        header = list(exhibit.header)
        if isinstance(exhibit, Chart):
            with chart_style():
                metadata = {"Date": None, "Source": RUN_STAMP + created}
                exhibit.figure.savefig(picture := io.BytesIO(), format="svg", metadata=metadata)
            files[f"{exhibit.name}.svg"] = picture.getvalue()
        elif isinstance(exhibit, Table) and exhibit.spanners:
            above = [title for title, width in exhibit.spanners for _ in range(width)]
            header = [f"{title} {column}".strip() for title, column in zip(above, header, strict=True)]
        files[f"{exhibit.name}.csv"] = csv_bytes(header, exhibit.rows)
    return files


def _index(blocks: Sequence[Block], labels: Mapping[str, Label]) -> bytes:
    """Return the list of exhibits as CSV. A picture is named by its path in the workspace."""
    index = []
    for block in blocks:
        if isinstance(block, Exhibit):
            index.append([block.name, str(labels.get(block.name, "")), block.caption])
        for picture in pictures_in(block.nodes if isinstance(block, TeamText) else ()):
            caption = "".join(span["text"] for span in picture["caption"])
            index.append([picture["path"], str(labels[picture["name"]]), caption])
    return csv_bytes(["name", "number", "caption"], index)


def _title(
    results: Results, assignment: Assignment, team: str, example: Example | None, final: bool, notes: Notes
) -> Title:
    manifest = results.manifest
    when = f"{manifest.origin} {manifest.created[:10]}"
    milestone = f"{assignment.course} {'final report' if final else assignment.milestone}".strip()
    weights = "random weights" if manifest.settings.weights == "random" else ""
    context = " · ".join(filter(None, [milestone, results.gpu_name or "GPU not named", weights, when]))
    source = Example.OWN_KERNELS.value if manifest.bundled_kernels else ""
    if example:
        source = "recorded example"
    faulty = f"{FAULT_MARK} faulty" if results.flagged else ""
    origin = " · ".join(filter(None, [source.replace("'", "’"), results.gpu_name, faulty]))
    but = ", except for the passages marked “Written by the team”" if notes else ""
    authorship = f"gpt2prof wrote this report from its measurements{but}."
    title = "Optimizing GPT-2" if final else "Profiling GPT-2’s forward pass"
    return Title(title, team, context, origin, authorship)


def _which_example(run: RunFolder) -> Example | None:
    """Return the shipped run that this is, even if it is a copy or was packed."""

    def identity(folder: RunFolder) -> object:
        manifest = folder.load()
        return manifest.created, [variant.files for variant in manifest.variants]

    own = identity(run)
    for folder, name in RunFolder.examples().items():
        if folder.manifest_file.is_file() and identity(folder) == own:
            return Example.FIRST_ATTEMPT if name == FIRST_ATTEMPT else Example.OWN_KERNELS
    return None


@dataclass(frozen=True)
class _Composed:
    """A run's report, before it is given a format."""

    results: Results
    assignment: Assignment
    milestone: int
    edits: Edits
    notes: Notes
    unwritten: Sequence[Problem]
    title: Title
    blocks: Sequence[Block]

    @property
    def pdf_name(self) -> str:
        return pdf_name(self.title.team, self.assignment, self.milestone)

    @property
    def labels(self) -> dict[str, Label]:
        return citations_of([block for block in self.blocks if block.in_pdf])

    @property
    def colours(self) -> dict[str, str]:
        colours = Palette.of(self.results.variants).colours
        return colours | {variant + FAULT_MARK: colours[variant] for variant in self.results.flagged}

    def warn_of_notes(self) -> None:
        notes, false_figures = self.notes, list[str]()
        if notes.passages:
            run = run_figures(self.results, self.assignment, self.blocks)
            false_figures += contradictions(notes.passages, notes.charts, run, Markdown.source)
        for remark in (*notes.remarks, *first_remarks(false_figures, Markdown.source)):
            log.warning("warning: %s", remark)


def _composed(
    run: RunFolder,
    project: Project,
    team: str,
    notes: Path | None,
    milestone: int | None,
    section_number: str,
) -> _Composed:
    milestone = milestone or max(run.load().settings.milestone, project.config.milestone)
    team, assignment = checked_team(team), load_assignment(project)
    results = load_results(run, workspace=project.home)
    example = _which_example(run)
    if edits := edits_since(run, results, project):
        results.manifest.add_caveat(Caveat(changed_sources(edits)))
        log.warning("warning: %s. Page 1 says so; run again for a report of today's.", changed_sources(edits))
    own = team_notes(notes, project.home, results.variants)
    if unwritten := unwritten_sections(results, own, milestone):
        own.remarks.append(
            f"the notes lack the team's account of {counted(len(unwritten), 'optimization')}; "
            f"`gpt2prof advise --milestone {milestone}` lists what to write"
        )
    is_bundled = example is Example.OWN_KERNELS or results.manifest.bundled_kernels
    titled = with_bundled_titles(assignment) if is_bundled else assignment
    prototypes = load_prototypes(run, results.gpu_name)
    blocks = compose(results, titled, own, prototypes, example, milestone, section_number)
    title = _title(results, titled, team, example, milestone == FINAL, own)
    return _Composed(results, assignment, milestone, edits, own, unwritten, title, blocks)


def write_report(
    run: RunFolder,
    project: Project,
    team: str,
    out: Path | None = None,
    notes: Path | None = None,
    milestone: int | None = None,
) -> Path:
    """Write the report and return the PDF's path. Remarks on the notes or fonts are logged as warnings."""
    report = _composed(run, project, team, notes, milestone, "{}")
    results, blocks, labels, colours = report.results, report.blocks, report.labels, report.colours
    files = _exhibit_files(blocks, results.manifest.created) | {INDEX: _index(blocks, labels)}
    pdf, _, remarks = typeset(report.title, printed_nodes(blocks, colours, files), labels)
    advice = with_trials(advise(results, report.assignment, report.unwritten), results)
    patches = PatchFiles(run, project.home, report.edits)
    page = web_page(report.title, blocks, labels, colours, files, results, advice, patches)
    is_example = run in RunFolder.examples()
    destination = Destination.choose(out, project.home, is_example)
    files |= EXAMPLE_FILES if is_example else {}
    pdf_path, page_path = publish(destination, report.pdf_name, pdf, page, files)
    report.warn_of_notes()
    for remark in remarks:
        log.warning("warning: %s", remark)
    log.warning("note: open %s in a browser for the advice, your source and every counter", page_path)
    return pdf_path


def write_draft(
    run: RunFolder, project: Project, team: str, draft: Path, notes: Path | None, milestone: int | None
) -> None:
    """Write what the PDF would show as Markdown, with a folder of figures beside it."""
    replaceable_figures(draft)  # so that a refusal comes before the wait
    report = _composed(run, project, team, notes, milestone, SECTION_NUMBER)
    results, colours = report.results, report.colours
    charts = _exhibit_files([block for block in report.blocks if block.in_pdf], results.manifest.created)
    figures = run_figures(results, report.assignment, report.blocks)
    asked = " ".join(topic.prompt for section in OUTLINES[report.milestone] for topic in section.topics)
    prompts = {problem.variant: asked for problem in report.unwritten}
    is_example = run in RunFolder.examples()
    subject = DraftSubject(
        report.title, report.milestone, report.pdf_name, is_example, colours, results.flagged, figures
    )
    save_draft(draft, printed_nodes(report.blocks, colours, charts), report.labels, subject, prompts)
    report.warn_of_notes()
