"""Real traces and counters of fused, restructured and replayed passes, as the analysis divides them."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from restructured.restructured_overlays import PARTS_OF, recorded

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.timeline import Event, Timeline
from gpt2_prof.core import Shape
from gpt2_prof.report.restructuring import restructuring_paragraph

pytestmark = pytest.mark.slow

SHAPE = Shape(4, 256)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return load_results(recorded(tmp_path_factory.mktemp("recorded")))


def calls_of(profile):
    return {name: part.calls for name, part in profile.parts.items() if name != "other"}


def without(run, variant, rows):
    with closing(sqlite3.connect(run.nsys_export(variant))) as export, export:
        export.executescript(rows)
        (launches,) = export.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    manifest = run.load()
    manifest.record(variant).steps["nsys"].launches = launches
    run.save(manifest)
    return load_results(run)


@pytest.mark.parametrize("variant", PARTS_OF)
def test_every_kernel_goes_to_the_part_whose_work_it_does(results, variant):
    profile = results.profiles[variant, SHAPE]
    assert calls_of(profile) == PARTS_OF[variant]
    assert {kernel.kernel for kernel in profile.parts["other"].signature} == {"memcpy HtoD"}
    assert profile.has_floors


@pytest.mark.parametrize("variant", PARTS_OF)
def test_the_counterparts_add_up_to_the_baselines_pass(results, variant):
    before, after = results.profiles["baseline", SHAPE], results.profiles[variant, SHAPE]
    assert sum(before.counterpart(part).ms for part in after.parts.values()) == pytest.approx(before.ms)


def test_a_fused_part_is_set_against_its_share_of_each_step(results):
    before, flag, flash, fused = (results.profiles[v, SHAPE] for v in ("baseline", "flag", "req_4", "fused"))
    old = before.counterpart(flag.parts["attproj+residual"])
    assert old.ms == pytest.approx(before.ms_of(["attproj"]) + before.ms_of(["residual"]) / 2)
    old = before.counterpart(flash.parts["attention"])
    assert old.ms == pytest.approx(before.ms_of(["qk", "softmax", "pv", "layout"]))
    assert flash.parts["attention"].floor_ms < old.floor_ms
    # flag has no residual add by itself, so nothing in it does just this work.
    assert flag.counterpart(fused.parts["residual+layernorm"]) is None


@pytest.mark.parametrize("variant", ["graph", "fused"])
def test_each_part_gets_the_counters_of_one_call_of_its_own(results, variant):
    plain = results.profiles["baseline", SHAPE].parts
    for name, part in results.profiles[variant, SHAPE].parts.items():
        if name != "other":
            assert part.counters.kernel in {kernel.kernel for kernel in part.signature}
        if name in ("qkv", "attproj", "fcproj", "logits"):  # one kernel serves them all
            assert part.counters.ms == pytest.approx(plain[name].ms / plain[name].calls, rel=0.05)


def test_a_graph_is_divided_by_names_if_the_trace_does_not_say_when_its_nodes_were_made(tmp_path):
    results = without(recorded(tmp_path), "graph", "DROP TABLE CUDA_GRAPH_NODE_EVENTS")
    assert calls_of(results.profiles["graph", SHAPE]) == PARTS_OF["graph"]


def test_one_function_that_runs_the_whole_pass_is_divided_by_its_kernels(tmp_path):
    edit = """
        DELETE FROM NVTX_EVENTS WHERE text IS NOT NULL AND text NOT LIKE 'forward%';
        CREATE TEMP TABLE passes AS SELECT * FROM NVTX_EVENTS;
        UPDATE passes SET text = 'call run_everything', textId = NULL, start = start + 1, end = end - 1;
        INSERT INTO NVTX_EVENTS SELECT * FROM passes;"""
    assert calls_of(without(recorded(tmp_path), "fused", edit).profiles["fused", SHAPE]) == PARTS_OF["fused"]


def test_kernels_that_nothing_tells_apart_are_compared_as_a_whole(tmp_path):
    edit = """
        DELETE FROM NVTX_EVENTS WHERE text IS NOT NULL AND text NOT LIKE 'forward%' AND text != 'encoder';
        UPDATE StringIds SET value = 'k' || id
        WHERE id IN (SELECT demangledName FROM CUPTI_ACTIVITY_KIND_KERNEL)"""
    results = without(recorded(tmp_path), "flag", edit)
    before, after = results.profiles["baseline", SHAPE], results.profiles["flag", SHAPE]
    assert list(after.parts) == ["encoder", "restructured", "other"]
    rest = before.ms - before.ms_of(["encoder", "other"])
    assert before.counterpart(after.parts["restructured"]).ms == pytest.approx(rest)
    assert "can't be divided among the ops" in restructuring_paragraph(results, "flag").text


def test_an_op_whose_launch_fails_is_not_taken_for_fused(tmp_path):
    edit = """
        DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL
        WHERE shortName IN (SELECT id FROM StringIds WHERE value = 'residual_kernel')"""
    parts = without(recorded(tmp_path), "stream", edit).profiles["stream", SHAPE].parts
    assert not any("residual" in name for name in parts)


@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_generation_is_divided_too(tmp_path, phase):
    expected = dict(PARTS_OF["fused"])
    if phase == "decode":  # the append kernel and the one that attends
        expected = {name: n for name, n in expected.items() if name not in ("qk", "softmax", "pv", "layout")}
        expected["attention"] = 3
    profiles = load_results(recorded(tmp_path, "generation"), phase).profiles.values()
    assert profiles
    for profile in profiles:
        assert calls_of(profile) == expected
        assert profile.parts["other"].main.kernel == "gpt2prof_sample_kernel"
        assert profile.parts["fc+gelu"].floor_ms


def test_the_report_says_what_was_not_verified_alone_and_what_was_inferred(results):
    assert restructuring_paragraph(results, "req_4") is None
    assert (
        "no `gelu_forward` with the course's parameters" in restructuring_paragraph(results, "dropped").text
    )
    graph = restructuring_paragraph(results, "graph").text
    assert "fc + GELU counts as one part" in graph
    assert "replays a CUDA graph" in graph


def test_launches_side_by_side_do_not_hide_idle_time(results):
    plain = results.profiles["baseline", SHAPE]
    spans = (0, 4e6), (1e6, 2e6), (2e6, 3e6), (6e6, 1e6)
    timeline = Timeline([Event("kernel", "fc", 0, start, length) for start, length in spans], [])
    profile = replace(plain, parts={"fc": replace(plain.parts["fc"], ms=10)}, timeline=timeline, timed_ms=7)
    assert (profile.busy_ms, profile.idle_ms) == (6, 1)
    assert replace(profile, timed_ms=None).pass_ms == 7
