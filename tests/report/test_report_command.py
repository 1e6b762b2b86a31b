import csv
import json
import shutil

import pytest
from pypdf import PdfReader

from gpt2_prof.core.files import bundled
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.records import write_record
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step, VariantRecord
from gpt2_prof.runs.timings import Measurement, Rounds

RECORDED = bundled() / "reports" / "run"
needs_recorded_run = pytest.mark.skipif(not RECORDED.exists(), reason="needs the recorded run")


def timed_run(home, gpu="Test GPU", **ms):
    run = RunFolder.create(home / "gpt2prof-runs")
    variants = [VariantRecord(name=name, steps={"timing": Step(state="passed")}) for name in ms]
    run.save(Manifest(tool_version="0", created="2000-01-01", gpu=Gpu(name=gpu), variants=variants))
    for name, time in ms.items():
        write_record(run.record(name, "timing"), Rounds(rounds=[Measurement(shape="4x64", ms=[time])] * 3))
    return run.path


def pages_of(result, home):
    assert result.returncode == 0, result.stderr
    return [" ".join(page.extract_text().split()) for page in PdfReader(home / result.stdout.strip()).pages]


def test_the_teams_text_comes_out_as_typed(gpt2prof, tmp_path):
    timed_run(tmp_path, baseline=8.0, req_0=2.0)
    team, note = '../Zoë #1 $x$ <b> "q"', '#panic("no") costs $5 // <a> @b \\n'
    notes = (
        f"{note}\n\n# req_0\n- one\n- `two`\n\n```\nx<<<1, 2>>>();\n```\n\n| a | b |\n|-|-|\n| 1 | "
        "\U0010fffa |\n"
    )
    (tmp_path / "report-notes.md").write_text(notes, encoding="utf-8")
    result = gpt2prof("report", "--team", team)
    pages = pages_of(result, tmp_path)
    assert team in pages[0] and note in pages[0] and "Written by the team" in pages[0]
    assert "x<<<1, 2>>>();" in " ".join(pages) and "[U+10FFFA]" in " ".join(pages)
    assert "No installed font" in result.stderr and "No installed font" in pages[0]
    assert [path.parent for path in tmp_path.rglob("*_M2_Profiling_Report.pdf")] == [tmp_path / "report"]
    assert (tmp_path / "report-notes.md").read_text(encoding="utf-8") == notes


def test_a_second_report_replaces_only_its_own_figures(gpt2prof, tmp_path):
    first, second = timed_run(tmp_path, baseline=8.0, req_0=2.0), timed_run(tmp_path, baseline=8.0)
    (tmp_path / "gpt2prof.toml").write_text('team = "A"')
    figures = tmp_path / "out" / "figures"
    assert gpt2prof("report", first, "--out", "out").returncode == 0
    with (figures / "speedups.csv").open(encoding="utf-8-sig") as file:
        assert [(row["variant"], float(row["speedup"])) for row in csv.DictReader(file)] == [("req_0", 4.0)]
    (figures / "ours.svg").write_text("ours")
    assert gpt2prof("report", second, "--out", "out").returncode == 0
    assert {path.name for path in figures.glob("*.svg")} == {"ours.svg", "pass.svg"}


def test_a_name_never_becomes_a_spreadsheets_formula(gpt2prof, tmp_path):
    timed_run(tmp_path, baseline=8.0, **{"-1+2": 2.0})
    assert gpt2prof("report", "--team", "A").returncode == 0
    with (tmp_path / "report" / "figures" / "speedups.csv").open(encoding="utf-8-sig") as file:
        assert [row["variant"] for row in csv.DictReader(file)] == ["'-1+2"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "team's name"),
        (["--team", " "], "empty"),
        (["--team", "x" * 300], "over 200"),
        (["--team", "A", "--example", "run"], "either"),
        (["--team", "A", "nowhere"], "not a run folder"),
        (["--team", "A", "--notes", "absent.md"], "absent.md"),
    ],
)
def test_bad_input_gets_one_line(gpt2prof, tmp_path, arguments, cause):
    timed_run(tmp_path, baseline=8.0)
    result = gpt2prof("report", *arguments)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr
    assert not (tmp_path / "report").exists()


def test_compare_fails_on_a_regression_only_when_asked(gpt2prof, tmp_path):
    fast, slow = timed_run(tmp_path, req_0=2.0), timed_run(tmp_path, req_0=3.0)
    told = gpt2prof("compare", fast, slow)
    assert told.returncode == 0 and "1.50× slower" in told.stdout
    assert gpt2prof("compare", fast, slow, "--fail-on-regression").returncode == 1
    assert gpt2prof("compare", slow, fast, "--fail-on-regression").returncode == 0
    elsewhere = gpt2prof("compare", slow, timed_run(tmp_path, "Other", req_0=1.0), "--fail-on-regression")
    assert elsewhere.returncode == 2 and "differ in GPU" in elsewhere.stderr
    assert gpt2prof("compare", fast, timed_run(tmp_path, req_1=1.0), "--fail-on-regression").returncode == 2
    assert "req_1" in gpt2prof("compare").stdout


@pytest.mark.slow
@needs_recorded_run
def test_the_example_says_what_it_is_and_agrees_with_its_raw_timings(gpt2prof, tmp_path):
    pages = pages_of(gpt2prof("report", "--example", "--team", "A"), tmp_path)
    assert 4 <= len(pages) <= 7
    assert "recorded run" in pages[0] and RunFolder.example().load().gpu.name in pages[0]
    assert min(map(len, pages[:-1])) > 1200
    rounds = json.loads(RunFolder.example().record("baseline", "timing").read_text())["rounds"]
    passes = [ms for timed in rounds if timed["shape"] == "4x64" for ms in timed["ms"]]
    with (tmp_path / "report" / "figures" / "variants.csv").open(encoding="utf-8-sig") as file:
        printed = float(next(csv.DictReader(file))["4×64 ms"].replace(",", ""))
    assert 0.995 * min(passes) <= printed <= 1.005 * max(passes)


@pytest.mark.slow
@needs_recorded_run
def test_a_lost_export_costs_only_its_own_figures(gpt2prof, tmp_path):
    shutil.copytree(RECORDED, tmp_path / "copy", ignore=shutil.ignore_patterns("ncu.*", "results.db"))
    text = " ".join(pages_of(gpt2prof("report", "copy", "--team", "A"), tmp_path))
    assert "no ncu counters" in text and "recorded run" in text
    assert (tmp_path / "report" / "figures" / "time-by-op.svg").exists()
    assert not (tmp_path / "report" / "figures" / "stalls.svg").exists()
