"""`gpt2prof demo`, with a run and without one."""

import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.loading import load_results
from gpt2_prof.cli import app
from gpt2_prof.core import InputError
from gpt2_prof.report.demo.measured import _changed_groups
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder

EXAMPLE = Path(__file__).parents[2] / "examples" / FIRST_ATTEMPT
RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    home = shutil.copytree(EXAMPLE, tmp_path / "team", ignore=shutil.ignore_patterns("gpt2prof-runs"))
    monkeypatch.chdir(home)
    monkeypatch.setenv("PATH", "")  # so no nvcc
    return home


def demo(*arguments):
    return CliRunner().invoke(app, ["demo", *map(str, arguments)], catch_exceptions=False).stdout


def folders_in(text):
    return re.findall(r"^(\S+)\n=+$", text, re.MULTILINE)


def flowing(text):
    return " ".join(text.split())


@pytest.mark.slow
def test_without_a_run_every_folder_is_asked_about_and_every_line_is_the_files(workspace):
    text = demo()
    assert text.startswith("There are no measurements") and not re.search(r"\d [mµ]s|faster than", text)
    assert {*folders_in(text)} == {"baseline", *(path.name[8:] for path in workspace.glob("kernels_*"))}
    lines = re.findall(r"^ {7}(\S+):(\d+) \| (.*?)(?: ?…)?$", text, re.MULTILINE)
    assert len(lines) > 100
    for file, number, code in lines:
        assert flowing(code) in flowing((workspace / file).read_text().split("\n")[int(number) - 1])


def test_milestone_1s_questions_are_the_baselines(workspace):
    text = demo("--folder", "kernels/")
    assert folders_in(text) == ["baseline"]
    for op in ("the encoder", "layernorm", "the matmuls", "attention", "the softmax", "GELU", "the residual"):
        assert f"{op} for, and what are" in text
    assert "GPT-2 and its ops" not in demo("--folder", "kernels_req_2/")


@pytest.mark.slow
def test_a_run_adds_its_defects_and_speedups():
    text = flowing(demo("--example", FIRST_ATTEMPT, "--folder", "req_3", "--folder", "req_2"))
    faulty, sound = text.split("req_2 =====")
    assert "H100" in faulty and "What is wrong with it?" in faulty and "race in shared memory" in faulty
    assert "What is wrong" not in sound and "15.8× faster at 4×1024" in sound


@pytest.mark.slow
def test_it_says_that_the_sources_have_changed_and_can_read_todays(workspace):
    shutil.copytree(RunFolder.example(FIRST_ATTEMPT).path, workspace / "gpt2prof-runs" / "monday")
    header = workspace / "kernels_req_2" / "matmul.cuh"
    header.write_text(header.read_text().replace("&one, weight,", "&one, renamed,"))
    measured, today = (flowing(demo("--folder", "req_2", *flags)) for flags in ([], ["--no-run"]))
    assert "sources have changed" in measured and "kernels_req_2/matmul.cuh" in measured.split("=====")[0]
    assert "renamed" not in measured and "inp · renamedᵀ" in today


@pytest.mark.slow
def test_an_import_has_no_source_to_ask_about(tmp_path):
    text = demo(shutil.copytree(RELEASED / "imported_run", tmp_path / "run"))
    assert "has not kept its source files" in flowing(text) and " | " not in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--folder", "req_99"], "choose from baseline, req_0"),
        (["--example", "--no-run"], "leave out"),
        pytest.param(["--example", "--folder", "req_4"], "give --no-run", marks=pytest.mark.slow),
    ],
)
def test_bad_input_gets_its_remedy(workspace, arguments, words):
    with pytest.raises(InputError, match=words):
        demo(*arguments)


@pytest.mark.slow
def test_a_fused_attention_is_set_against_all_the_steps_that_replace_it():
    results = load_results(RunFolder.example(FIRST_ATTEMPT, final=True))
    flash, plain = (results.main_profiles(name)[-1] for name in ("req_4", "baseline"))
    ((old, new),) = _changed_groups(Change(flash, plain, ["kernels/attention.cuh"]))
    assert [part.name for part in old] == ["attention"]
    assert {part.name for part in new} == {"qk", "softmax", "pv", "layout"}


@pytest.mark.slow
def test_a_folder_that_was_measured_without_its_basis_is_not_compared_with_it(tmp_path):
    run = shutil.copytree(Path(__file__).parents[2] / "reports" / "competition_run", tmp_path / "run")
    text = demo(run)
    assert "Is it correct?" in text and "Is it faster" not in text
