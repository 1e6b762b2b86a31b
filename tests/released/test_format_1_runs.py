"""Run folders that release 0.1.0 wrote. figures-0.1.json holds what that release made of them."""

import json
from pathlib import Path

import pytest
from pypdf import PdfReader
from released_figures import (
    assert_has_the_figures,
    printed_lines,
    stored_files,
    table_digests,
)

HERE = Path(__file__).parent
FIGURES = json.loads((HERE / "figures-0.1.json").read_text())
COLUMNS = json.loads((HERE / "interface-0.1.json").read_text())["columns"]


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
        assert table_digests(folder, COLUMNS) == FIGURES[kind]["tables"]
    assert stored_files(run) == before


@pytest.mark.slow
def test_it_reports_the_same_figures_and_every_caveat(gpt2prof, tmp_path, kind, run):
    before = stored_files(run)
    (pdf,) = printed_lines(gpt2prof("report", run, "--team", "A"))
    assert_has_the_figures(tmp_path / "report", FIGURES[kind]["exhibits"])
    pages = [" ".join(page.extract_text().split()) for page in PdfReader(pdf).pages]
    if kind == "measured":
        assert "TMA stores" in " ".join(pages[-2:]) and "TMA stores" not in pages[0]
    else:
        assert "different GPUs" in pages[0] and "correctness was not verified" in pages[0]
    assert stored_files(run) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "resumes"),
    [({"format": 2}, False), ({"format": 3}, True), ({"format": 3, "checkpoint": ""}, False)],
)
def test_advice_says_to_resume_only_a_run_that_can_be(gpt2prof, measured_run, changes, resumes):
    path = measured_run / "manifest.json"
    manifest = json.loads(path.read_text()) | {"format": changes["format"]}
    manifest["settings"]["checkpoint"] = changes.get("checkpoint", "/weights/gpt2.bin")
    manifest["variants"][0]["steps"]["ncu"] = {"state": "unavailable", "detail": "ncu was not found"}
    path.write_text(json.dumps(manifest))
    advice = json.loads(gpt2prof("advise", measured_run, "--json").stdout)
    (fix,) = (entry["fix"] for entry in advice if "ncu was not found" in entry["problem"])
    assert ("resume" in fix) == resumes


def test_it_shows_no_regression_against_itself(gpt2prof, measured_run):
    lines = printed_lines(gpt2prof("compare", measured_run, measured_run, "--fail-on-regression"))
    assert lines == FIGURES["measured"]["compare with itself"]
