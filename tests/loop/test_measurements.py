"""The one record of times, and how the records of earlier formats become it."""

import json
from pathlib import Path

import pytest
from loop_runs import new_run
from pydantic import ValidationError

from gpt2_prof.analysis.op_runs import op_results, time_in_pass
from gpt2_prof.core import Dims, InputError, Shape
from gpt2_prof.core.files import bundled
from gpt2_prof.core.records import write_record
from gpt2_prof.report import sweep_text
from gpt2_prof.report.terminal import op_tables
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Step
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.sweeps import read_sweep
from gpt2_prof.runs.timings import Measurement, Rounds, Timings, timing_of

FOLDERS = (Path(__file__).parents[1] / "released", bundled() / "reports")
# A call of format 2's ops.json.
OLD_CALL = {
    "op": "matmul",
    "site": "qkv",
    "shape": "2x16",
    "calls": 2,
    "work": {"flops": 2e9, "bytes": 1e6},
    "ms": [1.0, 2.0, 3.0],
    "peer": "cublas-fp32",
    "peer_ms": [4.0],
}


@pytest.mark.parametrize(
    ("name", "kind", "key", "clock"),
    [
        ("timing.json", Rounds, "rounds", "wall"),
        ("peers.json", Timings, "timings", "wall"),
        ("window.json", Timings, "timings", "gpu"),
    ],
)
def test_released_and_recorded_times_keep_every_field_and_get_their_clock(tmp_path, name, kind, key, clock):
    paths = [path for folder in FOLDERS for path in folder.rglob(name)]
    assert paths
    for path in paths:
        record, stored = read_stored(path, kind), json.loads(path.read_text())[key]
        for old, new in zip(stored, record.model_dump(mode="json")[key], strict=True):
            assert ({"clock": clock} | old).items() <= new.items()
        write_record(tmp_path / name, record)
        assert read_stored(tmp_path / name, kind) == record


def old_op_run(folder, calls, **record):
    manifest = (run := new_run(folder, [], ["matmul"], **record)).load()
    manifest.variants[0].steps["timing"] = Step(state="passed")
    run.results("req_0").mkdir(parents=True)
    run.record("req_0", "ops").write_text(json.dumps({"timings": calls}))
    return list(op_results(run, manifest))


@pytest.mark.parametrize(("own_streams", "clock"), [(False, "gpu"), (True, "wall")])
def test_an_old_run_with_op_shows_the_same_figures(tmp_path, own_streams, clock):
    alone = OLD_CALL | {"site": "fc", "peer": None, "peer_ms": []}
    (result,) = old_op_run(tmp_path, [OLD_CALL, alone], own_streams=own_streams)
    assert {measured.clock for measured in (*result.sites, *result.peers.values())} == {clock}
    assert time_in_pass(result.sites).ms == 8
    rows = [" ".join(" ".join(row[2:]).split()) for row in op_tables.times_table([(result, None)])[1]]
    assert rows == ["qkv 2.00 ms 1.00 TFLOP/s 2.00× cublas-fp32", "fc 2.00 ms 1.00 TFLOP/s –"]


@pytest.mark.parametrize("damage", [{"ms": []}, {"ms": [0]}, {"ms": [float("nan")]}, {"peer_ms": [-1]}])
def test_an_op_with_impossible_times_is_damaged(tmp_path, damage):
    with pytest.raises(InputError, match=r"ops\.json is damaged"):
        old_op_run(tmp_path, [OLD_CALL | damage])


def test_results_of_different_clocks_are_not_compared(tmp_path):
    (by_events,), (by_host,) = (old_op_run(tmp_path, [OLD_CALL], own_streams=own) for own in (False, True))
    assert by_events.key != by_host.key
    with pytest.raises(ValueError, match="different clocks"):
        timing_of([*by_events.sites, *by_host.sites])
    with pytest.raises(ValueError, match="different clocks"):
        time_in_pass([by_events.sites[0], by_host.sites[0].model_copy(update={"site": "fc"})])


def test_only_an_op_may_be_a_lone_matmul():
    assert Measurement(op="matmul", shape="1x2x3", ms=[1]).shape == Dims(1, 2, 3)
    assert Measurement(shape="4x64+8", ms=[1]).shape == Shape(4, 64, 8)
    with pytest.raises(ValidationError, match="MxNxK"):
        Measurement(shape="1x2x3", ms=[1])


def test_the_recorded_sweep_gets_its_clock_and_keeps_its_reasons():
    (path,) = (bundled() / "reports/first_attempt/sweeps").glob("*/sweep.json")
    sweep, stored = read_sweep(RunFolder(path.parent)), json.loads(path.read_text())["configurations"]
    assert [config.first.ms for config in sweep.timed] == [
        old["first"]["ms"] for old in stored if old["first"]
    ]
    assert {config.timing.clock for config in sweep.timed} == {"gpu"}
    assert "The first: Entry function 'tiled_matmul_kernel' uses too" in sweep_text.dropped(sweep)[0]
