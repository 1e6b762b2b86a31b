"""The recorded run of examples/first_attempt, whose flaws are known, through `advise` and `report`."""

import html
import json
import os
import re
from pathlib import Path

import pytest
from forked_command import run_forked
from pypdf import PdfReader
from recorded_runs import copy_with_workspace, measured_sources
from team_workspaces import REPOSITORY, build_variants

from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder

WORKSPACE = REPOSITORY / "examples" / FIRST_ATTEMPT
RUN = RunFolder.example(FIRST_ATTEMPT)
SOURCES = measured_sources(RUN)
pytestmark = pytest.mark.slow
# The file, the code on the guilty line, and words of the cause.
PLANTED = [
    ("kernels_req_1/matmul.cuh", "M / 16", "rounds down"),
    ("kernels_req_1/attention.cuh", "matrix_a, 16, 16, 16, half", "multiplies in FP16"),
    ("kernels_req_3/softmax.cuh", "if (tid < stride) sums[tid] +=", "race in shared memory"),
    ("kernels_req_3/layernorm.cuh", "mean += partial[w]", "race in shared memory"),
    ("kernels_req_0/matmul.cuh", "b[i] = weight_tile", "Bank conflicts"),
    ("kernels_req_0/matmul.cuh", "inp_tile[r][k] =", "Uncoalesced loads"),
    ("kernels_req_0/attention.cuh", "head_kernel<false><<<", "Many small launches"),
    ("kernels_req_0/attention.cuh", "cudaDeviceSynchronize", "1,152 cudaDeviceSynchronize calls"),
    ("kernels_req_1/matmul.cuh", "cudaMalloc(&inp_half", "98 cudaMalloc calls"),
    ("kernels_req_1/matmul.cuh", "transpose_kernel<<<", "Repeated work on the weights"),
    ("kernels_req_2/matmul.cuh", "cublasCreate", "61 cublasCreate calls"),
    ("kernels_req_2/matmul.cuh", "cublasSgemm", "Plain FP32 in cuBLAS"),
    ("kernels/encoder.cuh", "printf", "prints at least 4,096 lines"),
    ("kernels/gelu.cuh", "0.7978845608028654", "Double precision"),
]


def line_of(file, code):
    return next(n for n, text in enumerate(SOURCES[file].splitlines(), 1) if code in text)


def advice_on(*arguments, cwd):
    done = run_forked(["advise", *map(str, arguments), "--json"], cwd, os.environ)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def advice(tmp_path_factory):
    return advice_on("--example", FIRST_ATTEMPT, cwd=tmp_path_factory.mktemp("advice"))


@pytest.fixture(scope="module")
def pdf(tmp_path_factory):
    command = ["report", "--example", FIRST_ATTEMPT, "--team", "A"]
    return Path(run_forked(command, tmp_path_factory.mktemp("report"), os.environ).stdout.strip())


@pytest.fixture(scope="module")
def pages(pdf):
    return [" ".join(page.extract_text().split()) for page in PdfReader(pdf).pages]


@pytest.mark.nvcc
def test_every_variant_compiles_for_an_a40():
    builds = build_variants(WORKSPACE, ["baseline", "req_0", "req_1", "req_2", "req_3"])
    assert {name: build.errors for name, build in builds.items() if not build.ok} == {}


@pytest.mark.parametrize(("file", "code", "cause"), PLANTED)
def test_advise_names_each_planted_flaw_at_its_line(advice, file, code, cause):
    (entry,) = (
        e for e in advice if (e["file"], e["line"]) == (file, line_of(file, code)) and cause in e["problem"]
    )
    assert entry["fix"]


def test_marks_come_before_milliseconds_and_milliseconds_in_order(advice):
    assert [(entry["file"], entry["line"]) for entry in advice[:4]] == [
        (f, line_of(f, c)) for f, c, _ in PLANTED[:4]
    ]
    costs = [entry["ms"] for entry in advice[4:] if entry["ms"]]
    assert costs == sorted(costs, reverse=True) and "Bank conflicts" in advice[4]["problem"]
    assert all(entry["file"] in SOURCES for entry in advice)


@pytest.mark.parametrize(("file", "code", "cause"), [*PLANTED[:4], PLANTED[4], PLANTED[10]])
def test_the_pdf_gives_each_defect_and_the_main_losses_with_their_lines(pages, file, code, cause):
    text = "".join("".join(pages).split()).lower()
    assert "".join(cause.split()).lower() in text and f"{file}:{line_of(file, code)}" in text


@pytest.mark.parametrize(("file", "code", "cause"), PLANTED)
def test_the_page_shows_each_planted_flaw_with_its_line(pdf, file, code, cause):
    (page,) = pdf.parent.glob("*.html")
    text = "".join(html.unescape(re.sub(r"<[^>]*>", "", page.read_text(encoding="utf-8"))).split())
    assert "".join(cause.split()) in text
    assert f"{file.rpartition('/')[2]}:{line_of(file, code)}" in text and "".join(code.split()) in text


def test_the_pdf_is_for_the_grader(pages):
    assert len(pages) <= 12
    assert not re.search(
        r"gpt2prof (run|submit|doctor|advise)|=====|Race reported|Likely cause:", " ".join(pages)
    )
    assert "fastest variant without faults at 4×1024 is req_2 " in pages[0]


def test_a_run_of_format_1_finds_unchanged_sources_in_the_workspace(tmp_path):
    """Such a run has no counters by line, and once packed no source either."""
    team = tmp_path / "team"
    run = copy_with_workspace(RUN, tmp_path / "run", team)
    for path in (run.source_texts, *run.path.glob("variants/*/lines.json")):
        path.unlink()
    manifest = json.loads(run.manifest_file.read_text())
    for variant in manifest["variants"]:
        del variant["origins"], variant["kernels"]
    run.manifest_file.write_text(json.dumps(manifest | {"format": 1}))
    (team / "kernels_req_1" / "matmul.cuh").write_text("// rewritten since\n" * 60)

    found = advice_on(run.path, cwd=team)
    places = {(entry["file"], entry["line"]) for entry in found}
    for file, code, cause in PLANTED:
        assert any(cause in entry["problem"] for entry in found) or cause == "rounds down", cause
        if "req_2" in file or "req_3" in file:
            assert (file, line_of(file, code)) in places
    assert "kernels_req_1/matmul.cuh" not in {entry["file"] for entry in found if entry["ms"]}


def test_packing_keeps_the_lines_and_the_source(gpt2prof, tmp_path, advice):
    assert gpt2prof("pack", RUN.path, "--out", "packed").returncode == 0
    assert advice_on("packed", cwd=tmp_path) == advice
