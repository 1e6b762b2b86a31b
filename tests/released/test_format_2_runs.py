"""Run folders that release 0.2.0 wrote. figures-0.2.json holds what that release made of them."""

import json
from pathlib import Path

import pytest
from released_figures import (
    assert_has_the_figures,
    printed_lines,
    stored_files,
    table_digests,
)

HERE = Path(__file__).parent
FIGURES = json.loads((HERE / "figures-0.2.json").read_text())
COLUMNS = json.loads((HERE / "interface-0.2.json").read_text())["columns"]


@pytest.mark.parametrize("command", FIGURES["printed"])
def test_a_command_prints_the_same(gpt2prof, format_2_runs, command):
    lines = printed_lines(gpt2prof(*command.split()))
    assert [line for line in lines if format_2_runs.name not in line] == FIGURES["printed"][command]


def test_the_run_and_its_packed_copy_have_the_same_rows(gpt2prof, tmp_path, format_2_runs):
    before = stored_files(format_2_runs)
    assert gpt2prof("pack", "whole", "--out", "packed").returncode == 0
    for folder in (format_2_runs / "whole", tmp_path / "packed"):
        assert gpt2prof("compare", folder).returncode == 0
        assert table_digests(folder, COLUMNS) == FIGURES["tables"]
    assert stored_files(format_2_runs) == before


@pytest.mark.usefixtures("format_2_runs")
def test_the_advice_has_the_same_fields_places_and_costs(gpt2prof):
    advice = json.loads(gpt2prof("advise", "whole", "--json").stdout)
    assert all(item.keys() >= {"variant", "file", "line", "problem", "fix", "ms"} for item in advice)
    items = [f"{item['variant']} {item['file']}:{item['line']} {item['ms']}" for item in advice]
    assert [item for item in items if item in FIGURES["advice"]] == FIGURES["advice"]  # there may be more now


@pytest.mark.slow
def test_the_report_has_the_same_figures(gpt2prof, tmp_path, format_2_runs):
    before = stored_files(format_2_runs)
    assert gpt2prof("report", "whole", "--team", "A").returncode == 0
    assert_has_the_figures(tmp_path / "report", FIGURES["exhibits"])
    assert stored_files(format_2_runs) == before


@pytest.mark.parametrize(
    ("file", "field"), [("peers.json", "peer"), ("peers.json", "mode"), ("variants/*/window.json", "op")]
)
def test_a_time_without_its_subject_is_reported_as_damage(gpt2prof, format_2_runs, file, field):
    path = next((format_2_runs / "whole").glob(file))
    record = json.loads(path.read_text())
    del record["timings"][0][field]
    path.write_text(json.dumps(record))
    done = gpt2prof("compare", "whole")
    assert done.returncode == 0 and f"{path.name} is damaged (a time has no {field})" in done.stderr


@pytest.mark.parametrize("variant", [[], {"name": 5, "steps": 1}])
@pytest.mark.parametrize("old_format", [1, 2])
def test_a_malformed_manifest_gets_one_line(gpt2prof, format_2_runs, old_format, variant):
    path = format_2_runs / "whole" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": old_format, "variants": [variant]}))
    done = gpt2prof("compare", "whole")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "can't be read" in done.stderr
