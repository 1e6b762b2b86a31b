"""The protocol between a parent and its children, which scripted_worker.py plays."""

import os
import time
from functools import partial
from itertools import combinations
from pathlib import Path

import pytest
from scripted_worker import Script

from gpt2_prof.core.processes import child_environment, side_by_side
from gpt2_prof.measure.bench import runner
from gpt2_prof.measure.bench.runner import Batch, started
from gpt2_prof.measure.engine import standby
from gpt2_prof.measure.engine.child import run_in_child
from gpt2_prof.measure.engine.jobs import BenchJob, Remark


@pytest.fixture(autouse=True)
def importable_worker(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


def batches(*scripts):
    return [Batch("baseline", None, Script(steps=script.split())) for script in scripts]


def await_ready(child, running):
    while child.so_far.state != "waiting" and not running.done():
        time.sleep(0.02)


def take_turn(child, running):
    child.give_turn(Remark(text="go"))
    return running.result()


def test_a_crash_costs_only_what_that_child_had_left():
    with started(batches("abort", "wait post abort", "wait post")) as children:
        for child in children:
            await_ready(*child)
        assert not any(entry.result for child, _ in children for entry in child.channel.entries())
        outcomes = [take_turn(*child) for child in children]
    found = [
        ([remark.text for remark in outcome.results(Remark)], outcome.reached("done")) for outcome in outcomes
    ]
    assert found == [([], False), (["go"], False), (["go"], True)]


def test_a_hang_is_stopped_but_waiting_for_a_turn_is_no_hang(monkeypatch):
    monkeypatch.setattr(runner, "PATIENCE_S", 0.3)
    with started(batches("wait kernels hang", "wait post")) as (hanging, waiting):
        await_ready(*waiting)
        assert "did not finish in time" in take_turn(*hanging).ending.describe()
        assert take_turn(*waiting).reached("done")


def test_a_child_without_torch_may_not_hang_outside_the_kernels_either(tmp_path, monkeypatch):
    monkeypatch.setattr(Script, "imports_torch", False)
    assert run_in_child(Script(steps=["hang"]), tmp_path / "out", 0.5).ending.status is None


def test_an_interrupt_leaves_no_child_behind():
    with pytest.raises(KeyboardInterrupt), started(batches("pid wait")) as ((child, running),):
        await_ready(child, running)
        raise KeyboardInterrupt
    with pytest.raises(ProcessLookupError):
        os.kill(int(running.result().results(Remark)[0].text), 0)


@pytest.mark.parametrize(("script", "blamed"), [("kernels exit", True), ("exit", False)])
def test_an_exit_with_status_zero_is_not_the_end_of_the_job(tmp_path, script, blamed):
    outcome = run_in_child(Script(steps=script.split()), tmp_path / "out", 60)
    assert (outcome.ending.ok, outcome.reached("done"), outcome.in_kernels) == (True, False, blamed)


def test_a_child_gets_its_path_and_no_override_of_precision(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    environment = Batch("req_1", "portable", BenchJob(cases=[])).environment
    assert environment["GPT2_MATMUL_PATH"] == "portable"
    assert "NVIDIA_TF32_OVERRIDE" not in environment


def test_nothing_uses_the_gpu_while_a_child_measures_even_after_a_crash(tmp_path):
    scripts = ["set-up crash-in-turn", *["set-up measure " * 6] * 3]
    jobs = [Script(steps=script.split(), turns=tmp_path) for script in scripts]
    outcomes = side_by_side([partial(run_in_child, job, tmp_path / "out", 60) for job in jobs], len(jobs))
    assert [outcome.reached("done") for outcome in outcomes] == [False, True, True, True]
    spans = [remark.text.split() for outcome in outcomes for remark in outcome.results(Remark)]
    assert len(spans) == 37
    for (doing, began, ended), (other, other_began, other_ended) in combinations(spans, 2):
        if "measuring" in (doing, other):
            assert float(ended) <= float(other_began) or float(other_ended) <= float(began)


@pytest.mark.slow
def test_a_process_on_standby_takes_a_job_whose_environment_only_adds_to_its_own(tmp_path):
    job, usual = Script(steps=["pid", "cwd"]), child_environment()
    with standby.standing_by(2):
        first, spare = (child for child, _ in standby._waiting)
        other = run_in_child(job, tmp_path / "a" / "out", 60, env=usual | {"LC_ALL": "POSIX"})
        taken = run_in_child(job, tmp_path / "b" / "out", 60, env=usual | {"ADDED": "1"})
    assert int(other.results(Remark)[0].text) not in (first.pid, spare.pid)
    assert [remark.text for remark in taken.results(Remark)] == [str(first.pid), f"{tmp_path / 'b'} 1"]
    assert spare.poll() is not None
