"""The JSON, the table, the chart and the table of targets, from made-up times and from the recorded ones."""

import json
import re

import pytest
from bench_tables import page, targets
from stand_in import GPU

from gpt2_prof.core import Dims
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.files import bundled
from gpt2_prof.measure.bench.chart import sweep_figure, write_chart
from gpt2_prof.measure.bench.plan import PATH_VARIABLE, Planner
from gpt2_prof.measure.bench.request import BenchRequest
from gpt2_prof.measure.bench.runner import as_run_on
from gpt2_prof.measure.bench.table import heading, problems, table
from gpt2_prof.runs.bench_records import BenchCase, BenchResults, BenchRow
from gpt2_prof.workspace.variants import Workspace


def results_of(rows):
    return BenchResults(gpu=GPU.name, device=GPU, created="", versions={}, ceilings={}, sources={}, rows=rows)


def peers_of(case):
    precision = "fp32" if "req_0" in case.variant else "fp16" if case.group_size else "tf32"
    if case.op in ("attention", "local-attention"):
        return ["torch-fp32" if case.variant == "req_5" else f"torch-{precision}"]
    if case.variant == "fastest":
        return ["torch-tf32", "torch-fp16"]
    if case.op == "forward":
        return [f"torch-{precision}", "torch-compile"]
    return [f"cublas-{precision}" if case.op.startswith("matmul") else "copy"]


@pytest.fixture
def default_rows(monkeypatch):
    """What a run with no arguments plans on Hopper, each row twice as fast as its peer."""
    monkeypatch.delenv(PATH_VARIABLE, raising=False)
    cases = Planner(Workspace(bundled(), bundled() / "kernels"), "sm_90a").cases(BenchRequest())
    return [
        BenchRow(**case.model_dump(), verified=True, ms=1, peer=peer, peer_ms=2)
        for case in cases
        for peer in peers_of(case)
    ]


def test_a_run_with_no_arguments_has_the_rows_of_every_target(default_rows):
    found = targets(results_of(default_rows))
    assert all(target.ratios for target in found)
    assert [target.what for target in found if not target.met] == [
        *("req_4 attention, 4x1024", "req_5 local-attention, 4x1024"),
        *("fastest hopper decode, 1x256", "fastest hopper decode, 32x256", "fastest portable decode, 1x256"),
        "op_10 auto, 64x64x50000",
    ]
    assert "req_6 decode-attention, 32x1024" in [target.what for target in found]


@pytest.mark.parametrize(
    ("change", "cells"),
    [
        ({"peer_ms": 0.9}, ["1.847 (0.900 to 2.000)", "yes"]),
        ({"peer_ms": 0.8}, ["1.825 (0.800 to 2.000)", "**no**"]),
        ({"verified": False, "ms": None}, ["not measured", "**no**"]),
        ({"shape": Dims(1, 1, 1)}, ["not measured", "**no**"]),
    ],
)
def test_one_of_ten_shapes_can_miss_a_target(default_rows, change, cells):
    default_rows[0] = default_rows[0].model_copy(update=change)
    assert targets(results_of(default_rows))[0].cells[-2:] == cells


def test_a_packed_pass_may_cost_a_quarter_more(default_rows):
    for ms, met in ((1.24, True), (1.26, False)):
        rows = [row.model_copy(update={"ms": ms}) if row.layout == "packed" else row for row in default_rows]
        assert [target.met for target in targets(results_of(rows)) if "packed" in target.what] == [met, met]


def test_the_page_shows_the_recorded_figures():
    written = (bundled() / "docs/reference/benchmarks.md").read_text(encoding="utf-8")
    assert "<!-- from reports/bench.json -->" in written
    assert written == page(bundled()), "run python scripts/bench_tables.py"


def test_the_page_explains_just_the_targets_that_are_missed():
    recorded = BenchResults.model_validate_json((bundled() / "reports/bench.json").read_text())
    explained = re.findall(r"^- \*\*(.+?)\*\*", page(bundled()), re.MULTILINE)
    assert explained == [target.what for target in targets(recorded) if not target.met]


def test_every_recorded_row_is_verified():
    rows = json.loads((bundled() / "reports/bench.json").read_text())["rows"]
    assert rows and all(row["verified"] and row["ms"] > 0 and row["peer_ms"] > 0 for row in rows)


def test_an_unverified_row_shows_its_cause_once_and_no_time():
    rows = [
        BenchRow.failed(BenchCase(op="gelu", variant="req_0", shape=shape), "it crashed")
        for shape in ("1x1", "1x2")
    ]
    assert json.loads(results_of(rows).to_json())["rows"][0] == {
        "op": "gelu",
        "variant": "req_0",
        "shape": "1x1",
        "verified": False,
        "ms": None,
        "peer": None,
        "peer_ms": None,
        "problem": "it crashed",
    }
    assert grouped(rows, heading) == {"req_0 gelu": rows}
    assert table(rows) == (["shape", "ms"], [["1x1", "FAILED"], ["1x2", "FAILED"]])
    assert problems(rows) == ["req_0 gelu 1x1 and 1 more: it crashed"]


def sweep():
    shared = {
        "op": "matmul",
        "variant": "op_10",
        "shape": "64x64x500",
        "peer": "cublas-tf32",
        "peer_ms": 0.002,
    }
    return [
        BenchRow(
            **shared,
            path="serial",
            schedule="serial",
            slices_asked=asked,
            slices=slices,
            verified=True,
            ms=ms,
            dram_share=0.1,
            blocks_per_sm=slices / 8,
        )
        for asked, slices, ms in ((64, 16, 0.004), (2, 2, 0.008))
    ] + [BenchRow(**shared, path="serial", slices_asked=4, problem="wrong")]


def test_a_sweep_shows_the_slices_granted_and_the_peers_share():
    header, cells = table(sweep())
    first = dict(zip(header, cells[0], strict=True))
    assert (first["setting"], first["blocks/SM"], first["peer's DRAM"]) == (
        "serial ×16 (of 64)",
        "2.00",
        "20%",
    )


def test_the_chart_draws_verified_rows_only(tmp_path):
    (axes,) = sweep_figure(results_of(sweep())).axes
    assert [(line.get_label(), list(line.get_ydata())) for line in axes.lines] == [
        *(("serial", [8, 4]), ("cublas-tf32", [2, 2]))
    ]
    assert write_chart(results_of(sweep()), tmp_path / "sweep.png")
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert not write_chart(results_of(sweep()[2:]), tmp_path / "none.png")


@pytest.mark.parametrize(("clock", "method"), [("gpu", "(cold L2)"), ("wall", "(host's clock, warm L2)")])
def test_the_chart_says_how_its_rows_were_timed(clock, method):
    rows = [row.model_copy(update={"clock": clock}) for row in sweep()]
    figure = sweep_figure(results_of(rows))
    assert figure.axes[0].get_ylabel().endswith(method) and "L2" not in figure.get_suptitle()


@pytest.mark.parametrize("name", ["sweep.png", "SWEEP.PNG", "sweep.svg", "sweep.pdf"])
def test_the_chart_needs_no_rasterised_text(tmp_path, monkeypatch, name):
    """Delta's matplotlib fails at that."""
    monkeypatch.setattr("matplotlib.backends.backend_agg.RendererAgg.draw_text", None)
    assert write_chart(results_of(sweep()), tmp_path / name)
    assert name[-3:].upper().encode() in (tmp_path / name).read_bytes()[:200].upper()


@pytest.mark.parametrize(("capability", "peer"), [("7.5", "cublas-fp32"), ("8.6", "cublas-tf32")])
def test_a_peer_is_named_for_what_the_gpu_ran(capability, peer):
    row = sweep()[0].model_copy(update={"precision": "tf32"})
    named = as_run_on(GPU.model_copy(update={"compute_capability": capability}), row)
    assert named.peer == peer and ("tf32" in named.model_dump_json()) is (capability == "8.6")
