"""Windowed attention gets a call of its own under ncu. A recording plays ncu."""

import pytest
from diagnoses.kernel_pairs import RECORDED
from recorded_runs import editable_copy

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.records import read_record
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.measure.engine.task import Task
from gpt2_prof.measure.profile import profilers
from gpt2_prof.measure.profile.shortcuts import CounterRecord, Shortcuts
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.records import SourceCounters

DRAFTS, NAME = RunFolder(RECORDED / "drafts"), "draft_window"


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Return a function that profiles the variant again, and gives its step, ncu's jobs and the results."""
    run = editable_copy(DRAFTS, tmp_path / "run")
    recording = editable_copy(DRAFTS, tmp_path / "recording")
    monkeypatch.setattr(Task, "tool", lambda *_: None)
    monkeypatch.setattr(Shortcuts, "of", lambda _: None)

    def again(changes_pass=False, window="passed", window_fails=False):
        manifest, jobs = run.load(), []
        manifest.fresh, variant = True, manifest.record(NAME)
        variant.changed += ["kernels/gelu.cuh"] if changes_pass else []
        variant.steps["window"].state = window

        def replay(task, job, *_):
            jobs.append(job)
            if job.calls and window_fails:
                raise InputError("ncu broke")
            source = NAME if job.calls else "baseline"
            launches = read_record(recording.record(source, "lines"), SourceCounters).launches
            lines = {launch.launch_id: launch.lines for launch in launches}
            return CounterRecord(read_ncu(recording.ncu_export(source)), lines, {}), ""

        monkeypatch.setattr(profilers, "_under_ncu", replay)
        variant.steps["ncu"] = step = profilers.run_ncu(Task(run, manifest, variant, "ncu"))
        run.save(manifest)
        return step, jobs, load_results(run)

    return again


def atomics_in_window(results):
    (call,) = results.window.profiles_of(NAME)
    return call.parts["local-attention"].counters.of_lines("atomic_lanes")


def test_a_variant_with_the_baselines_pass_has_only_its_window_profiled(profile):
    _, (job,), results = profile()
    assert (job.scenarios, [call.shape for call in job.calls]) == ([], [Shape(4, 1024)])
    assert atomics_in_window(results)


def test_the_windows_launches_follow_those_of_a_changed_pass_with_their_own_lines(profile):
    _, jobs, results = profile(changes_pass=True)
    assert len(jobs) == 2 and atomics_in_window(results)
    assert results.main_profiles(NAME)[0].parts["gelu"].counters.of_lines("fp64_instructions")


def test_the_passes_counters_outlast_a_failure_of_the_windows(profile):
    step, _, results = profile(changes_pass=True, window_fails=True)
    assert step.state == "passed" and "none of the window: ncu broke" in step.detail
    assert results.window is None and results.main_profiles(NAME)[0].parts["gelu"].counters


def test_a_window_that_is_wrong_is_not_profiled(profile):
    step, jobs, _ = profile(window="failed")
    assert (step.state, jobs) == ("skipped", [])
