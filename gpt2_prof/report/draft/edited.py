"""The PDF of the team's edit. It is made after each change, so it loads neither the run nor matplotlib."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.words import brief
from gpt2_prof.report.draft import truthfulness
from gpt2_prof.report.draft.facts import (
    MAX_DRAFT_BYTES,
    SOURCE,
    DraftFacts,
    folder_name,
    read_facts,
    text_digest,
)
from gpt2_prof.report.draft.front_matter import FIGURES, RUN, split_front_matter
from gpt2_prof.report.draft.numbering import fill_in_references, labels_of, typed_numbers
from gpt2_prof.report.draft.reading import DraftReader
from gpt2_prof.report.notes.claims.verdicts import contradictions, moment
from gpt2_prof.report.notes.markdown import first_remarks, read_markdown
from gpt2_prof.report.notes.pictures import Pictures
from gpt2_prof.report.publishing import Destination, publish_edit
from gpt2_prof.report.render.nodes import Title, checked_team
from gpt2_prof.report.render.pdf import typeset
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.workspace.assignment import load_assignment
from gpt2_prof.workspace.hand_in import pdf_name
from gpt2_prof.workspace.project import Project

LONGEST_TITLE = 200  # in characters, and of the author too

log = logging.getLogger(__name__)


def _title(fields: Mapping[str, str], drafted: Title, team: str | None) -> Title:
    author = fields.get("author", "")
    return replace(
        drafted,
        title=brief(fields.get("title") or drafted.title, LONGEST_TITLE),
        team=team or drafted.team,
        author="" if author == " ".join(drafted.byline.split()) else brief(author, LONGEST_TITLE),
    )


def _without(sentence: str, text: str) -> str:
    """Return the text without a sentence, wherever its lines break, and with each line in its place."""
    typed = r"\s+".join(map(re.escape, sentence.split()))
    return re.sub(typed, lambda found: "\n" * found[0].count("\n"), text, count=1)


def _remarks_on_fields(fields: Mapping[str, str], facts: DraftFacts, run: RunFolder | None) -> Iterator[str]:
    drafted = fields.get(RUN, facts.run.created)
    for key in (key for key in fields if key not in ("title", "author", "date", FIGURES, RUN)):
        yield f"the draft's `{key}` is left out, as page 1 takes only `title` and `author`; move it below"
    if fields.get("date", facts.title.context) != facts.title.context:
        yield "the draft's `date` says where and when the run was measured, so page 1 keeps it as it was"
    if drafted != facts.run.created:
        yield (
            f"the draft's text is from the run of {moment(drafted)}, but its figures are from that of "
            f"{moment(facts.run.created)}; restore the folder that came with it"
        )
    if run and (latest := run.load().created) > drafted:
        yield (
            f"the draft and its figures are from an older run ({moment(drafted)}) than {run.path.name} "
            f"({moment(latest)}); for the newer figures, give --draft another name and carry your text over"
        )


def _latest_run(project: Project) -> RunFolder | None:
    """Return the latest run that can be read. A damaged one is no reason to hold up the PDF."""
    for run in RunFolder.all(project.runs_dir):
        with suppress(InputError):
            run.load()
            return run
    return None


def typeset_edit(
    draft: Path,
    project: Project,
    team: str | None = None,
    out: Path | None = None,
    run: RunFolder | None = None,
) -> Path:
    """Write the PDF and return its path. `run`, or else the latest, is only asked whether it is newer."""
    text = read_markdown(draft, MAX_DRAFT_BYTES, SOURCE)
    fields, body = split_front_matter(text)
    folder = draft.parent / fields.get(FIGURES, folder_name(draft))
    if FIGURES not in fields and not folder.is_dir():
        raise InputError(
            f"{draft} does not name its figures in a line `{FIGURES}:`, so it is no draft; "
            "start one with `gpt2prof report --draft FILE`, or give notes with --notes"
        )
    facts, team = read_facts(folder), None if team is None else checked_team(team)
    root = project.home if draft.resolve().is_relative_to(project.home.resolve()) else draft.parent
    pictures = Pictures(draft.parent, root, for_screen=False)
    reader = DraftReader(_without(facts.title.authorship, body), facts, draft.parent, pictures)
    nodes = reader.document()

    if not (run or facts.is_example):
        run = _latest_run(project)
    warnings = [*_remarks_on_fields(fields, facts, run), *reader.remarks]
    nodes = list(truthfulness.without_false_marks(nodes, facts, warnings))
    labels = labels_of(nodes)
    warnings += fill_in_references(nodes, labels)
    truthfulness.mark_faults(nodes, facts)
    nodes = truthfulness.lost_notices(nodes, facts, warnings) + nodes
    warnings += truthfulness.changed_cells(nodes, facts)
    drafted_rows = {
        n for node in nodes if node.get("name") in facts.exhibits for n in node.get("row_lines", ())
    }
    passages = [passage for passage in reader.passages() if passage.lines[0] not in drafted_rows]
    warnings += typed_numbers(passages, body, facts.generated)

    title = _title(fields, facts.title, team)
    if reader.figures_edited or text_digest(text) != facts.text_hash:
        title = replace(title, authorship=truthfulness.edited_authorship(body, facts))
    pdf, _, on_fonts = typeset(title, nodes, labels)
    name = pdf_name(team, load_assignment(project), facts.milestone) if team else Path(facts.pdf_name).name
    destination = Destination.choose(out, project.home, facts.is_example)
    path = publish_edit(destination, name, pdf, facts.is_example)
    false_figures = contradictions(passages, reader.charts, facts.run, SOURCE)
    for warning in (*first_remarks(warnings, SOURCE), *first_remarks(false_figures, SOURCE), *on_fonts):
        log.warning("warning: %s", warning)
    return path
