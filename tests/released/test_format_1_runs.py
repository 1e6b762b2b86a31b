"""Run folders that release 0.1.0 wrote. figures.json holds what that release made of them."""

import csv
import hashlib
import json
import sqlite3
from pathlib import Path

import pytest
from pypdf import PdfReader

HERE = Path(__file__).parent
FIGURES = json.loads((HERE / "figures.json").read_text())
COLUMNS = json.loads((HERE / "interface.json").read_text())["columns"]


def stored_files(run):
    """The database is derived, and is made again by any command that reads the run."""
    return {
        path: path.read_bytes() for path in run.rglob("*") if path.is_file() and path.name != "results.db"
    }


def table_digests(run):
    database, digests = sqlite3.connect(run / "results.db"), {}
    for table, columns in COLUMNS.items():
        released = ", ".join(column.split()[0] for column in columns)
        rows = database.execute(f"SELECT {released} FROM {table} ORDER BY {released}").fetchall()
        digests[table] = f"{len(rows)} rows, {hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]}"
    return digests


def exhibit(folder, name):
    """Computed numbers get nine digits, since the order of a sum may change the last few."""
    with (folder / "figures" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return [
            " | ".join(f"{float(cell):.9g}" if cell.replace(".", "", 1).isdecimal() else cell for cell in row)
            for row in csv.reader(file)
        ]


def printed_lines(done):
    assert done.returncode == 0, done.stderr
    return [" ".join(line.split()) for line in done.stdout.splitlines() if line.strip("─ ")]


@pytest.fixture(params=["measured", "imported"])
def kind(request):
    return request.param


@pytest.fixture
def run(request, kind):
    return request.getfixturevalue(f"{kind}_run")


def test_it_compares_and_packs_with_the_same_figures_and_is_left_as_it_is(gpt2prof, tmp_path, kind, run):
    before = stored_files(run)
    assert gpt2prof("pack", run, "--out", "packed").returncode == 0
    for folder in (run, tmp_path / "packed"):
        assert printed_lines(gpt2prof("compare", folder)) == FIGURES[kind]["compare"]
        assert table_digests(folder) == FIGURES[kind]["tables"]
    assert stored_files(run) == before


@pytest.mark.slow
def test_it_reports_the_same_figures_and_every_caveat(gpt2prof, tmp_path, kind, run):
    before = stored_files(run)
    (pdf,) = printed_lines(gpt2prof("report", run, "--team", "A"))
    for name, rows in FIGURES[kind]["exhibits"].items():
        assert exhibit(tmp_path / "report", name) == rows, name
    pages = [" ".join(page.extract_text().split()) for page in PdfReader(pdf).pages]
    if kind == "measured":
        assert "TMA stores" in " ".join(pages[-2:]) and "TMA stores" not in pages[0]
    else:
        assert "different GPUs" in pages[0] and "correctness was not verified" in pages[0]
    assert stored_files(run) == before


@pytest.mark.slow
def test_it_shows_no_regression_against_itself(gpt2prof, measured_run):
    lines = printed_lines(gpt2prof("compare", measured_run, measured_run, "--fail-on-regression"))
    assert lines == FIGURES["measured"]["compare with itself"]
