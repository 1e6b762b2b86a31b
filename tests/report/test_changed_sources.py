"""`advise` and `report` after the team has edited what a run measured."""

import json

import pytest
from pypdf import PdfReader
from recorded_runs import copy_with_workspace

from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder

pytestmark = pytest.mark.slow
CHANGED = "sources have changed since they were measured"


@pytest.fixture
def team(tmp_path):
    root = tmp_path / "team"
    copy_with_workspace(RunFolder.example(FIRST_ATTEMPT), root / "gpt2prof-runs" / "run", root)
    return root


def advised(gpt2prof, team):
    done = gpt2prof("advise", "run", "--json", cwd=team)
    return json.loads(done.stdout), done.stderr


def test_advice_follows_its_line_and_says_when_that_is_gone(gpt2prof, team):
    before, remarks = advised(gpt2prof, team)
    assert CHANGED not in remarks
    kept = next(one for one in before if one["file"] == "kernels/encoder.cuh")
    gone = next(one for one in before if one["file"] == "kernels_req_3/softmax.cuh")
    path = team / kept["file"]
    path.write_text("// Two more\n// lines.\n" + path.read_text())
    lines = (team / gone["file"]).read_text().split("\n")
    lines[gone["line"] - 1] = "mended();"
    (team / gone["file"]).write_text("\n".join(lines))

    after, remarks = advised(gpt2prof, team)
    assert f"{CHANGED} (kernels/encoder.cuh, kernels_req_3/softmax.cuh)" in remarks
    moved, lost = after[before.index(kept)], after[before.index(gone)]
    assert moved["line"] == kept["line"] + 2 and f"this was line {kept['line']}." in moved["problem"]
    assert lost["line"] is None and "may be mended" in lost["problem"]
    untouched = [one for one in before if one["file"] not in (kept["file"], gone["file"])]
    assert untouched and all(one in after for one in untouched)


def test_a_new_or_deleted_file_counts_and_other_line_endings_do_not(gpt2prof, team, tmp_path):
    for path in team.rglob("*.cuh"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert CHANGED not in advised(gpt2prof, team)[1]
    (team / "kernels_req_0" / "gelu.cuh").write_text("// A new kernel.\n")
    (team / "kernels_req_2" / "matmul.cuh").unlink()
    printed = " ".join(gpt2prof("advise", team / "gpt2prof-runs" / "run", cwd=tmp_path).stdout.split())
    assert f"{CHANGED} (kernels_req_0/gelu.cuh, kernels_req_2/matmul.cuh)" in printed
    assert CHANGED not in gpt2prof("advise", "--example", "first_attempt", cwd=team).stdout


def test_the_report_says_so_on_page_1(gpt2prof, team):
    (team / "kernels" / "gelu.cuh").write_text("// Rewritten.\n")
    done = gpt2prof("report", "run", "--team", "A", cwd=team)
    assert CHANGED in done.stderr
    page = " ".join(PdfReader(done.stdout.strip()).pages[0].extract_text().split())
    assert f"{CHANGED} (kernels/gelu.cuh)" in page
