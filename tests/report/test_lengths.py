"""The example reports are short, and give no orders."""

import re
import shutil
import subprocess

import pytest
from pypdf import PdfReader
from report_snapshot import SNAPSHOTS, example_blocks, lines_of

from gpt2_prof.report.blocks import Bullets, Paragraph
from gpt2_prof.report.document import write_report
from gpt2_prof.report.sections.narrator import Example
from gpt2_prof.report.terms import explained
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.workspace.project import Project

LIMITS = {2: (7, 3000), 3: (10, 4500)}  # pages and words, with tables, code and the charts' labels
ORDER = re.compile(r"(?:^|\. )(?:Add|Call|Fill|Give|Keep|Launch|Let|Pad|Put|Remove|Round|Stage|Use|Write) ")


@pytest.mark.slow
@pytest.mark.parametrize(("example", "milestone"), SNAPSHOTS)
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_an_example_keeps_to_its_pages_and_words(example, milestone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = RunFolder.example(FIRST_ATTEMPT if example is Example.FIRST_ATTEMPT else None, final=milestone == 3)
    pdf = write_report(run, Project.here(), "First attempt", milestone=milestone)
    text = subprocess.run(["pdftotext", pdf, "-"], capture_output=True, text=True, check=True).stdout
    most_pages, most_words = LIMITS[milestone]
    assert len(PdfReader(pdf).pages) <= most_pages
    assert most_words / 2 < len(text.split()) <= most_words


@pytest.mark.slow
@pytest.mark.parametrize(("example", "milestone"), SNAPSHOTS)
def test_an_example_gives_no_orders(example, milestone):
    prose = (block for block in example_blocks(example, milestone) if isinstance(block, Paragraph | Bullets))
    assert [line for line in lines_of(prose) if ORDER.search(line)] == []


def test_a_term_is_explained_once_where_the_pdf_first_has_it_in_prose():
    first, second, third = explained(
        [
            Paragraph("It is near its floor.", in_pdf=False),
            Paragraph("`floor` runs at its floor's speed (the floor), twice its floor."),
            Paragraph("So is this floor."),
        ]
    )
    assert (first.text, third.text) == ("It is near its floor.", "So is this floor.")
    assert second.text.startswith("`floor` runs at its floor's speed (the floor), twice its floor (the least")
