"""Every user of the verify-then-time loop waits for kernels that work on a stream of their own."""

import shutil
import subprocess
from pathlib import Path

import pytest
from loop_runs import execute, new_run, op_run, sweep_run
from stand_in import GPU

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.op_runs import op_results
from gpt2_prof.cli.results import show_op_run
from gpt2_prof.core.records import write_record
from gpt2_prof.measure import pipeline
from gpt2_prof.measure.bench.table import heading
from gpt2_prof.measure.bench.worker import Bench
from gpt2_prof.measure.engine.jobs import BenchJob, BenchTurn
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.measure.timing.window import WINDOWED, run_window
from gpt2_prof.runs.bench_records import BenchCase
from gpt2_prof.runs.sweeps import read_sweep

SLEEP_MS = 20  # in each deferred call


@pytest.fixture(scope="module")
def deferred(tmp_path_factory):
    target, source = (
        tmp_path_factory.mktemp("deferred") / "model.so",
        Path(__file__).with_name("deferred_ops.cpp"),
    )
    flags = ["-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-Wl,-Bsymbolic"]
    subprocess.run(["c++", *flags, source, "-o", target], check=True)
    return target


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "require_gpu", lambda: GPU)
    return tmp_path / "gpt2prof-runs"


def test_bench(deferred):
    bench = Bench(BenchJob(cases=[BenchCase(op="gelu", variant="req_0", shape="2x5")], device="cpu"))
    bench.begin(BenchTurn(libraries={"model": deferred}, precision="fp32", with_own_streams=["model"]))
    (result,) = bench.results()
    (row,) = result.rows()
    assert row.verified and row.ms >= SLEEP_MS
    assert [measured.clock for measured in result.timings] == ["wall", "wall"]
    assert "by the host's clock" in heading(row)


def test_the_streams_of_another_library_leave_an_ops_clock_alone(deferred):
    bench = Bench(BenchJob(cases=[BenchCase(op="residual", variant="req_0", shape="2x5")], device="cpu"))
    bench.begin(BenchTurn(libraries={"model": deferred}, precision="fp32", with_own_streams=["softmax"]))
    (result,) = bench.results()
    assert [measured.clock for measured in result.timings] == ["gpu", "gpu"]


@pytest.mark.slow
def test_a_run_with_op(deferred, runs, capsys):
    run = op_run(runs, op="gelu", own_streams=True)
    shutil.copy(deferred, run.library("req_0"))
    (result,) = op_results(run, execute(run))
    assert (result.sites[0].variant, result.sites[0].clock) == ("req_0", "wall")
    assert min(result.sites[0].ms) >= SLEEP_MS
    show_op_run(run)
    assert "The host's clock times" in " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
def test_a_sweep(deferred, runs):
    run = sweep_run(runs, [""], ops=["gelu"])
    shutil.copy(deferred, run.library("0"))
    write_record(run.sweep, read_sweep(run).model_copy(update={"by_host": True}))
    execute(run)
    timing = read_sweep(run).configurations[0].again
    assert timing.clock == "wall" and timing.ms >= SLEEP_MS


@pytest.mark.slow
def test_the_window(deferred, runs):
    manifest = (run := new_run(runs, ["window"], [], own_streams=True)).load()
    run.library("req_0").parent.mkdir(parents=True)
    shutil.copy(deferred, run.library("req_0"))
    variant = manifest.variants[0]
    variant.steps["window"] = run_window(Task(run, manifest, variant, "window"), device="cpu")
    run.save(manifest)
    timings = load_results(run).op_timings
    assert variant.state("window") == "passed" and {timing.clock for timing in timings.values()} == {"wall"}
    assert min(timing.ms for (_, op, _), timing in timings.items() if op == WINDOWED) >= SLEEP_MS
