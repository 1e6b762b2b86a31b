"""Answers that a small healthy Slurm never gives, played by scripts that print what a real one prints."""

import math
import os
import time

import pytest
from cluster_samples import prepared_run
from hypothesis import given
from hypothesis import strategies as st

from gpt2_prof.cli.cluster import submitted_run
from gpt2_prof.cluster import progress, slurm
from gpt2_prof.cluster.job import require_variant_to_profile, run_job, seconds_for_steps
from gpt2_prof.cluster.ledger import Job, Receipt, latest_jobs, receipts, remember, save_receipt
from gpt2_prof.cluster.limits import partition_cap_s
from gpt2_prof.cluster.site import Site
from gpt2_prof.cluster.status import job_statuses
from gpt2_prof.cluster.submission import cancel_jobs, queue_jobs
from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.errors import OutOfTime
from gpt2_prof.runs.manifest import Step
from gpt2_prof.workspace.project import Project

BOTH_JOBS = ["correctness", "profiling"]
TIMED_OUT = "Socket timed out on send/recv operation"
FIRST = Job(stage="correctness", name="first", id="7", since=1)
SECOND = Job(stage="profiling", name="second", id="8", since=2)


class Commands:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.answer("sbatch", "9;delta")
        self.answer("squeue")
        self.answer("scancel")
        self.answer("sacct", err="Slurm accounting storage is disabled", status=1)

    def answer(self, command, out="", err="", status=0):
        script = self.folder / command
        script.write_text(
            f'#!/bin/bash\necho "$@" >> "$0.calls"\necho "{out}"\necho "{err}" >&2\nexit {status}\n'
        )
        script.chmod(0o755)

    def calls(self, command):
        log = self.folder / f"{command}.calls"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture(autouse=True)
def commands(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(time, "sleep", lambda _: None)
    return Commands(tmp_path / "bin")


@pytest.fixture
def run(tmp_path):
    return prepared_run(tmp_path, "/absent")


def submit(run):
    queue_jobs(run, Site(arch="sm_86"), BOTH_JOBS, run.path, {}, lambda _: None)


def first_status(run):
    remember(run, FIRST)
    return job_statuses(run)["correctness"]


@pytest.mark.parametrize(
    ("squeue", "sacct", "outcome", "words"),
    [
        ("7|first|PENDING|QOSGrpBillingMinutes", "", "active", "balance"),
        ("7|first|PENDING|MaxGRESPerAccount", "", "active", "GPUs allowed"),
        ("7|first|PENDING|ReqNodeNotAvail, UnavailableNodes:gpub[001-100]", "", "active", "down or reserved"),
        ("7|first|PENDING|SomethingNew", "", "active", "SomethingNew"),
        ("7|first|HIBERNATING|None", "", "active", "still in the queue"),
        ("7|first|TIMEOUT|TimeLimit", "", "stopped", "--time"),
        ("7|first|FAILED|JobLaunchFailure", "", "stopped", "quota"),
        ("", "7|first|CANCELLED by 123", "stopped", "cancelled"),
        ("", "7|first|OUT_OF_MEMORY", "stopped", "--memory"),
        ("", "7|first|PREEMPTED", "stopped", "preempted"),
        ("", "7|first|COMPLETED\n7.0|python|FAILED", "stopped", "before its work was done"),
        ("", "7|first|EVAPORATED", "stopped", "before its work was done"),
        ("", "7|first|RUNNING", "active", "under way"),
        ("", "7|another-job-of-that-id|RUNNING", "stopped", "no longer lists"),
        ("", "", "stopped", "no longer lists"),
    ],
)
def test_a_job_without_a_receipt(run, commands, squeue, sacct, outcome, words):
    commands.answer("squeue", squeue)
    commands.answer("sacct", sacct)
    status = first_status(run)
    assert status.outcome == outcome
    assert words in status.explanation


def test_a_purged_job_is_judged_by_what_it_left(run):
    run.slurm.mkdir()
    (run.slurm / "correctness-7.out").write_text(
        "slurmstepd: error: *** JOB 7 ON gpub001 CANCELLED AT 2026-11-02T10:00:00 DUE TO TIME LIMIT ***\n"
    )
    assert "ran out of time" in first_status(run).explanation
    save_receipt(run, Receipt(**dict(FIRST), closed=True))
    assert first_status(run).outcome == "done"


@pytest.mark.parametrize("status", [0, 1])
def test_a_silent_squeue_is_not_an_empty_queue(run, commands, status):
    commands.answer("squeue", err=f"slurm_load_jobs error: {TIMED_OUT}", status=status)
    assert first_status(run).outcome == "unknown"
    for action in (submit, cancel_jobs):
        with pytest.raises(InputError, match="could not be asked"):
            action(run)
    assert commands.calls("sbatch") == commands.calls("scancel") == []


def test_a_job_that_appears_long_after_sbatch_timed_out_is_adopted(run, commands):
    commands.answer("sbatch", err=f"sbatch: error: Batch job submission failed: {TIMED_OUT}", status=1)
    with pytest.raises(InputError, match="submit again"):
        submit(run)
    commands.answer("squeue", f"41|{latest_jobs(run)['correctness'].name}|PENDING|Priority")
    commands.answer("sbatch", "42")
    submit(run)
    assert commands.calls("sbatch") == [
        "--parsable correctness.sbatch",
        "--parsable --dependency=afterok:41 profiling.sbatch",
    ]


def test_a_job_that_never_appears_is_submitted_again(run, commands):
    remember(run, FIRST.model_copy(update={"id": None}))
    submit(run)
    assert len(commands.calls("sbatch")) == 2


def test_a_job_left_pending_behind_a_timed_out_one_is_replaced(run, commands):
    remember(run, FIRST)
    remember(run, SECOND)
    commands.answer("squeue", "7|first|TIMEOUT|TimeLimit\n8|second|PENDING|DependencyNeverSatisfied")
    submit(run)
    assert commands.calls("scancel") == ["8"]
    assert commands.calls("sbatch")[-1] == "--parsable --dependency=afterok:9 profiling.sbatch"


@pytest.mark.parametrize(("state", "applied"), [("RUNNING", False), ("TIMEOUT", True)])
@pytest.mark.parametrize(("tools", "timeout_s"), [({"ncu": "/opt/ncu"}, 0), ({}, 99_999)])
def test_a_new_setting_is_applied_or_said_not_to_be(run, commands, state, applied, tools, timeout_s):
    remember(run, FIRST)
    commands.answer("squeue", f"7|first|{state}|None")
    before, told = run.load().settings, []
    queue_jobs(run, Site(arch="sm_86"), BOTH_JOBS, run.path, tools, told.append, timeout_s)
    assert (run.load().settings != before) == applied
    assert any("not applied" in line for line in told) != applied


def test_a_run_is_not_resumed_on_another_gpu(run):
    with pytest.raises(InputError, match="built for sm_86"):
        queue_jobs(run, Site(arch="sm_80"), BOTH_JOBS, run.path, {}, lambda _: None)


def test_a_run_whose_weights_are_gone_is_refused_before_the_queue(run, commands, gpt2prof):
    done = gpt2prof("submit", "--site", "generic", "--resume", run.path)
    assert done.returncode == 2
    assert "weights" in done.stderr
    assert commands.calls("sbatch") == []


def test_the_default_run_is_the_last_submitted_and_not_the_last_busy(run, tmp_path, monkeypatch):
    later = prepared_run(tmp_path, "/absent")
    for moment, one in enumerate([run, later]):
        remember(one, FIRST)
        for path in (one.slurm, *one.slurm.iterdir()):
            os.utime(path, (moment, moment))
    save_receipt(run, Receipt(**dict(FIRST)))
    monkeypatch.chdir(tmp_path)
    assert submitted_run(None, Project.here()) == later


def test_a_refused_scancel_is_not_called_a_cancellation(run, commands):
    remember(run, FIRST)
    commands.answer("squeue", "7|first|RUNNING|None")
    commands.answer("scancel", err="scancel: error: Kill job error on job id 7: Access/permission denied")
    with pytest.raises(InputError, match="permission denied"):
        cancel_jobs(run)


def test_waiting_outlasts_a_silence_and_asks_at_most_twice_a_minute(run, commands, monkeypatch):
    remember(run, FIRST)
    commands.answer("squeue", err=f"slurm_load_jobs error: {TIMED_OUT}")
    slept = []

    def sleep(seconds):
        slept.append(seconds)
        if sum(slept) == 600:
            commands.answer("squeue", "7|first|NODE_FAIL|None")

    monkeypatch.setattr(progress, "time", type("Clock", (), {"sleep": sleep, "strftime": time.strftime}))
    told = []
    assert progress.follow(run, told.append)["correctness"].outcome == "stopped"
    assert len(told) == 2
    assert len(commands.calls("squeue")) <= sum(slept) / 30


def test_a_profiling_job_queued_too_early_refuses_and_says_so_in_its_receipt(run, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    with pytest.raises(InputError):
        run_job(run, "profiling", lambda _: None)
    assert "correctness job has not finished" in receipts(run)[0].problem


@pytest.mark.parametrize(
    ("sinfo", "partition", "cap_s"),
    [
        ("long|2-00:00:00\nshort*|30:00", "", 1800),
        ("long|2-00:00:00\nshort*|30:00", "long", 172800),
        ("long|2-00:00:00\nshort*|30:00", "long,short", 1800),
        ("long|infinite", "long", math.inf),
        ("a-interactive|2:00:00", "a-interactive", 7200),
        (None, "a-interactive", 3600),
        (None, "long", math.inf),
    ],
)
def test_a_partitions_cap_is_slurms_or_else_the_usual_one(commands, sinfo, partition, cap_s):
    commands.answer("sinfo", sinfo or "", status=int(sinfo is None))
    assert partition_cap_s(Site(arch="sm_86", partition=partition)) == cap_s


def test_a_job_that_ran_out_of_time_gets_twice_as_much(run):
    remember(run, FIRST.model_copy(update={"limit_s": 7200}))
    save_receipt(run, Receipt(**dict(FIRST), closed=True, out_of_time=True))
    submit(run)
    assert latest_jobs(run)["correctness"].limit_s == 14400


def test_queueing_warns_of_a_limit_that_is_too_short(run):
    manifest, told = run.load(), []
    manifest.settings.shapes = [Shape(32, 1024)]
    run.save(manifest)
    queue_jobs(run, Site(arch="sm_86", time="1"), ["profiling"], run.path, {}, told.append)
    assert "with a limit of 1 minute" in told[0]
    assert "too short" in told[1]


@pytest.mark.parametrize(
    ("end_time", "squeue", "limit_s", "seconds"),
    [
        ("10600", "7|5:00", 1800, 540),
        ("", "7|5:00", 1800, 240),
        ("", "7|0:50", 1800, 25),
        ("9000", "", 1800, 0),
        ("", "", 1800, 1640),
        ("", "7|UNLIMITED", None, None),
    ],
)
def test_a_job_finds_its_deadline(run, commands, monkeypatch, end_time, squeue, limit_s, seconds):
    remember(run, FIRST.model_copy(update={"limit_s": limit_s}))
    commands.answer("squeue", squeue, status=int(not squeue))
    monkeypatch.setenv("SLURM_JOB_END_TIME", end_time)
    monkeypatch.setenv("GPT2PROF_JOB_BEGAN", "9900")
    monkeypatch.setattr(time, "time", lambda: 10_000)
    assert seconds_for_steps(run, "7") == seconds


def test_a_job_that_verified_nothing_in_its_time_was_cut_short_and_offers_no_report(run, gpt2prof):
    manifest = run.load()
    for variant in manifest.variants:
        variant.steps["verify"] = Step(state="unavailable", detail=str(OutOfTime()), out_of_time=True)
    run.save(manifest)
    save_receipt(run, Receipt(**dict(FIRST), closed=True, problem="none is verified", out_of_time=True))
    done = gpt2prof("status", run.path)
    assert done.returncode == 1
    assert "Time ran out" in done.stdout
    assert "gpt2prof report" not in done.stdout


def test_one_verified_variant_is_enough_to_go_on(run):
    manifest = run.load()
    for variant in manifest.variants:
        variant.steps["verify"].state = "unavailable"
    with pytest.raises(InputError, match="no variant could be verified"):
        require_variant_to_profile(manifest)
    manifest.variants[1].steps["verify"].state = "passed"
    require_variant_to_profile(manifest)


@given(
    st.integers(1, 10**9),
    st.sampled_from(["{}", "{};delta", "Submitted batch job {}", "Submitted batch job {} on cluster delta"]),
    st.sampled_from(["", "sbatch: 2 jobs are ahead of yours\n", "Maintenance on 12 March\n"]),
)
def test_the_job_id_is_found_in_each_form(number, form, notice):
    assert slurm.parse_job_id(f"{notice}{form.format(number)}\n") == str(number)
    assert slurm.parse_job_id(notice) is None


@given(st.text(st.characters(exclude_characters="|")), st.integers(1, 10**9))
def test_a_listing_is_found_among_any_noise(noise, number):
    printed = f"{noise}\n{number}|name|CANCELLED by 5\n{number}.batch|batch|FAILED\n"
    assert slurm.parse_listings(printed) == [slurm.Listing(str(number), "name", "CANCELLED")]
