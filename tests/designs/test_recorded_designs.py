"""The designs in the shipped recordings. Each expected figure was read off the kernel's source."""

from dataclasses import replace
from functools import cache

import pytest

from gpt2_prof.analysis.changes import changes_of
from gpt2_prof.analysis.design import design_of
from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.report.charts.style import WIDTH, Palette
from gpt2_prof.report.designs.describe import changed_lines, design_text, drawings
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder

pytestmark = pytest.mark.slow
FIRST, FINAL, TUNED = (FIRST_ATTEMPT, False), (FIRST_ATTEMPT, True), (None, False)


@cache
def recorded(run):
    return load_results(RunFolder.example(*run))


def described(describe, run, variant, *more):
    return describe(recorded(run), variant, changes_of(recorded(run), variant), *more)


def drawn(run, variant):
    return described(drawings, run, variant, Palette.of(recorded(run).variants))


@pytest.mark.parametrize(
    ("run", "variant", "words", "code"),
    [
        (FIRST, "baseline", ["each thread computes one output", "16×16 threads"], "sum +="),
        (
            FIRST,
            "req_0",
            ["64×64 tile", "64×32 slices", "4×4 sums", "32×32 tiles, launched once"],
            "inp_tile",
        ),
        (FIRST, "req_1", ["16×16×16 FP16", "four warps covers 16×64"], "mma_sync"),
        (
            FIRST,
            "req_2",
            ["`cublasSgemm`", "`cublasSgemmStridedBatched`", "`add_bias_kernel`", "FP32"],
            "Sgemm",
        ),
        (FIRST, "req_3", ["128 threads takes one row; it reduces with a tree", "256 threads"], "__shfl_down"),
        (
            FINAL,
            "req_4",
            ["32 queries", "32 at a time", "never reach global memory", "running maximum"],
            "expf",
        ),
        (FINAL, "req_5", ["64 threads takes one query"], "expf"),
        (
            FINAL,
            "req_6",
            ["`append_kernel`", "302", "one position after another", "256 threads"],
            "keys[slot]",
        ),
        (FINAL, "op_8", ["`ln_weight` and `ln_bias` from constant memory"], "__constant__"),
        (FINAL, "op_9", ["`out`, `inp`, `weight` and `bias`"], "__restrict__"),
        (FINAL, "op_11", ["keeps req_0's", "XOR"], "^"),
        (FINAL, "op_12", ["padded by one value", "16.4", "16.9"], "TILE_K + 1"),
        (FINAL, "op_13", ["No kernel changes"], "align"),
        (FINAL, "op_17", ["keeps op_12's", "`cp.async` fills two buffers"], "memcpy_async"),
        (FINAL, "op_18", ["down 16 rows of tiles"], "GROUP"),
        (TUNED, "req_0", ["128×96 tile", "8×12 sums", "three buffers"], "cp.async"),
        (TUNED, "req_1", ["128×256 tile", "`wgmma` in TF32"], "tf32.tf32"),
    ],
)
def test_words_and_lines(run, variant, words, code):
    text, listing = described(design_text, run, variant), described(changed_lines, run, variant)
    assert [word for word in words if word not in text] == []
    assert len(text.split()) <= (80 if "running maximum" in text else 60)
    assert len(listing.lines) <= 3
    assert any(code in line.code for line in listing.lines)


@pytest.mark.parametrize(
    ("run", "variant", "name", "figures"),
    [
        (FIRST, "baseline", "sectors", [16, 2]),
        (FIRST, "req_3", "sectors", [32, 4]),
        (FINAL, "op_12", "banks", [32, 1]),
        (FINAL, "op_11", "banks", [32, 1]),
    ],
)
def test_addresses_come_first_where_they_are_the_change(run, variant, name, figures):
    chart = drawn(run, variant)[0]
    assert chart.name == f"{name}-{variant}"
    assert [row[4] for row in chart.rows] == figures


def test_a_new_tile_comes_first():
    charts = drawn(FIRST, "req_0")
    assert [tuple(row[1:]) for row in charts[0].rows] == [(64, 64), (8, 64), (4, 4), (64, 32), (32, 64)]
    assert len({chart.name for chart in charts}) == len(charts) == 3
    for chart in charts:
        assert chart.narrow
        assert chart.figure.get_figwidth() == WIDTH / 2
        assert len(chart.caption.split()) < 20


def test_source_that_disagrees_with_the_trace_gives_no_tile():
    results = recorded(FIRST)
    part = results.main_profiles("req_0")[-1].parts["fc"]
    assert design_of(results, part).output.size == (64, 64)
    assert design_of(results, replace(part, main=part.main._replace(threads=128))).output is None
    more_shared = {**part.counters.values, "launch__shared_mem_per_block_static": 32768}
    assert (
        design_of(results, replace(part, counters=replace(part.counters, values=more_shared))).output is None
    )


@pytest.mark.parametrize("lacking", ["sources", "profiles"])
def test_a_run_that_lacks_something_claims_no_tile(lacking):
    whole = recorded(FINAL)
    empty = {name: TeamSource(source.record, {}) for name, source in whole.sources.items()}
    results = replace(whole, sources=empty) if lacking == "sources" else whole.measuring_only(())
    for variant in results.variants:
        changes = changes_of(results, variant)
        assert " tile" not in design_text(results, variant, changes)
        charts = drawings(results, variant, changes, Palette.of(results.variants))
        assert not any(chart.name.startswith("tile") for chart in charts)
        listing = changed_lines(results, variant, changes)
        assert lacking != "sources" or listing is None


def test_another_variants_softmax_stands_in_if_the_basis_has_none():
    results = recorded(FIRST)
    change = changes_of(results, "req_3")[-1]
    fused = replace(change.before, parts={n: p for n, p in change.before.parts.items() if n != "softmax"})
    results = replace(results, profiles={**results.profiles, ("baseline", change.shape): fused})
    chart = drawings(results, "req_3", [replace(change, before=fused)], Palette.of(results.variants))[0]
    assert "in softmax" in chart.caption
    assert chart.rows[0][0] not in ("baseline", "req_3")
    assert [row[4] for row in chart.rows] == [32, 4]
