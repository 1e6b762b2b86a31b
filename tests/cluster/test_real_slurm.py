"""submit, status and cancel against a real Slurm, which keeps no accounts here.

There is no GPU: node/sitecustomize.py stands in for the measuring steps.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from cluster_samples import prepared_run
from loop_runs import op_run, sweep_run
from one_node_slurm import PROGRAMS, one_node_slurm, until
from pypdf import PdfReader
from scripted_gpu import stored_run
from stand_in import TINY, compile_library
from team_workspaces import REPOSITORY

from gpt2_prof.cluster.ledger import latest_jobs
from gpt2_prof.core import Shape
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.workloads.weights import random_checkpoint

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module")
def cluster():
    absent = [program for program in PROGRAMS if not shutil.which(program)]
    if absent or os.geteuid() != 0:
        reason = f"needs Slurm ({absent[0]} is absent)" if absent else "starting Slurm needs root"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    # Not under pytest's own folder: a socket's path has at most 108 characters.
    with tempfile.TemporaryDirectory() as folder, one_node_slurm(Path(folder)) as started:
        yield started


class Login:
    """A team's folder on the login node."""

    def __init__(self, home, cluster, gpt2prof, checkpoint):
        self.home, self.cluster, self.command, self.checkpoint = home, cluster, gpt2prof, checkpoint
        self.env = dict(cluster.env)
        self.orders = home / "orders"
        self.orders.mkdir()
        node = Path(__file__).with_name("node")
        setup = f"export PYTHONPATH={shlex.quote(str(node))} NODE_ORDERS={shlex.quote(str(self.orders))}"
        (home / "gpt2prof.toml").write_text(
            f'[slurm]\naccount = "abcd-delta-gpu"\nmodules = []\nsetup = [{json.dumps(setup)}]\n'
        )

    def __call__(self, *arguments, expect=0):
        done = self.command(*arguments, cwd=self.home, env=self.env)
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout + done.stderr

    def order(self, label, what):
        (self.orders / label).write_text(what)

    def calls(self):
        log = self.orders / "calls"
        return Counter(log.read_text().split() if log.exists() else [])

    def submit(self, run, *arguments, expect=0):
        return self("submit", "--resume", run.path.name, *arguments, expect=expect)


@pytest.fixture
def login(workspace, cluster, gpt2prof):
    awkward = workspace.rename(workspace.with_name('it\'s 100%j $(touch x) "ours" #1'))
    yield Login(awkward, cluster, gpt2prof, random_checkpoint(TINY))
    cluster.cancel_all()


@pytest.fixture
def run(login):
    return prepared_run(login.home, login.checkpoint)


def ids(run):
    return [job.id for job in latest_jobs(run).values()]


def test_the_second_job_waits_for_the_first_and_profiles_a_faulty_variant_too(login, cluster, run):
    login.env |= {"SBATCH_CONSTRAINT": "nonsense", "SQUEUE_PARTITION": "nonsense"}
    login.order("baseline.verify", "hang")
    login.order("req_0.racecheck", "fail")
    login.submit(run, "--option=--comment=two words #1")
    first, second = ids(run)
    assert cluster.field(first, "%f %a %k") == "projects abcd-delta-gpu two words #1"
    assert re.split("[,&]", cluster.field(second, "%f")) == ["projects", "perf", "nvperf"]
    until(lambda: login.calls() and cluster.field(second, "%r") == "Dependency")
    shown = login("status")
    assert "RUNNING" in shown
    assert "starts once the correctness job has succeeded" in shown
    assert login.submit(run).count("already in the queue") == 2
    assert sorted(cluster.live_jobs()) == sorted([first, second])

    login.order("baseline.verify", "")
    shown = login("status", "--wait", expect=1)
    assert "req_0 racecheck: failed. a planted failure" in shown
    assert [variant.state("ncu") for variant in run.load().variants] == ["passed", "passed"]
    assert not list(login.home.rglob("x"))


def test_the_second_job_is_cancelled_when_every_variant_crashes(login, cluster, run):
    for variant in ("baseline", "req_0"):
        login.order(f"{variant}.verify", "crash")
    assert "no variant runs to its end" in login.submit(run, "--wait", expect=1)
    cluster.drain()
    assert [cluster.field(job, "%T") for job in ids(run)] == ["FAILED", "CANCELLED"]
    assert "nothing was queued" in login.submit(run, expect=1)


def test_cancelling_keeps_finished_steps_and_resubmitting_does_the_rest(login, cluster, run):
    login.order("req_0.memcheck", "hang")
    login.submit(run)
    until(lambda: login.calls()["req_0.memcheck"])
    assert re.findall(r"job (\d+)", login("cancel")) == ids(run)
    cluster.drain()
    shown = login("status", expect=1)
    assert "it was cancelled" in shown
    assert "interrupted" in shown
    assert "no job is in the queue" in login("cancel")

    login.order("req_0.memcheck", "")
    login.submit(run, "--wait")
    assert [label for label, count in login.calls().items() if count > 1] == ["req_0.memcheck"]
    assert not run.load().unfinished


def test_after_a_killed_profiling_job_only_that_job_is_queued_again(login, cluster, run):
    login.order("req_0.nsys", "die")
    login.submit(run)
    first, second = ids(run)
    cluster.drain()
    assert "ended before its work was done" in login("status", expect=1)

    login.order("req_0.nsys", "")
    login.submit(run, "--wait")
    assert ids(run)[0] == first
    assert ids(run)[1] != second
    assert [label for label, count in login.calls().items() if count > 1] == ["req_0.nsys"]


def test_a_job_that_runs_out_of_time_ends_by_itself_and_leaves_a_report(login, cluster, run):
    compile_library(run.library("baseline"))
    login.order("baseline.timing", "real")
    login.order("req_0.verify", "hang")
    assert "with a limit of 1 minute, as you set it" in login.submit(run, "--time", "1")
    first, second = ids(run)
    cluster.ask("scontrol", "update", f"JobId={second}", "TimeLimit=30")  # a slow machine may need that
    shown = login("status", "--wait", expect=1)
    cluster.drain()
    assert [cluster.field(job, "%T") for job in (first, second)] == ["COMPLETED", "COMPLETED"]
    assert re.search(r"req_0 verify.*: unavailable. the job's time ran out", shown)
    assert f"`gpt2prof report {run.path.name} --team NAME` writes a report without them now" in shown
    assert f"`gpt2prof submit --resume {run.path.name}`" in shown
    assert [variant.state("timing") for variant in run.load().variants] == ["passed", "unavailable"]

    login("report", "--team", "Warp Speed")
    (report,) = login.home.glob("report/*_Report.pdf")
    text = " ".join(" ".join(page.extract_text() for page in PdfReader(report).pages).split())
    assert re.search(r"Missing\. [^:]*timing[^.]*req_0", text)

    login.order("req_0.verify", "")
    login.submit(run, "--wait")
    assert [label for label, count in login.calls().items() if count > 1] == ["req_0.verify"]
    assert not any(step.due for variant in run.load().variants for step in variant.steps.values())


def test_the_limit_fits_the_partition(login, cluster, run):
    asked = ("--partition", "gpuA40x4-brief", "--option=--hold")
    assert login.submit(run, *asked, "--dry-run").count("--time=00:07:00") == 2
    assert login.submit(run, *asked).count("7 minutes, the most that the partition allows") == 2
    assert [cluster.field(job, "%l") for job in ids(run)] == ["7:00", "7:00"]


def test_a_completed_job_that_did_no_work_is_no_success(login, cluster, run):
    login.submit(run, "--setup", "echo leaving early; exit 0", "--correctness-only")
    cluster.drain()
    shown = login("status", expect=1)
    assert "COMPLETED" in shown
    assert "leaving early" in shown


def test_correctness_can_go_first_and_profiling_later(login, run):
    login.submit(run, "--correctness-only", "--wait")
    assert len(ids(run)) == 1
    assert run.load().variants[0].state("timing") == "pending"
    assert "No correctness job is needed" in login.submit(run, "--wait")
    assert set(login.calls().values()) == {1}
    assert not run.load().unfinished


def test_a_refusal_is_explained_and_leaves_no_job(login, cluster, run):
    assert "sinfo -s" in login.submit(run, "--partition", "gpuA40x5", expect=2)
    assert ids(run) == cluster.live_jobs() == []


def test_an_sbatch_that_timed_out_but_queued_is_not_repeated(login, cluster, run, tmp_path):
    wrapper = tmp_path / "bin" / "sbatch"
    wrapper.parent.mkdir()
    wrapper.write_text(
        f'#!/bin/bash\n{shutil.which("sbatch")} "$@" > /dev/null\n'
        "echo 'sbatch: error: Socket timed out on send/recv operation' >&2\nexit 1\n"
    )
    wrapper.chmod(0o755)
    login.env["PATH"] = f"{wrapper.parent}:{login.env['PATH']}"
    login.order("baseline.verify", "hang")
    login.submit(run)
    first, second = ids(run)
    assert sorted(cluster.live_jobs()) == sorted([first, second])
    assert cluster.field(second, "%E").startswith(f"afterok:{first}")


def test_waiting_ends_with_the_report_and_refused_counters_name_the_constraint(login, run):
    ncu = login.home / "ncu"
    ncu.write_text(
        "#!/bin/bash\necho '==ERROR== ERR_NVGPUCTRPERM - The user does not have permission'; exit 1\n"
    )
    ncu.chmod(0o755)
    for variant in ("baseline", "req_0"):
        compile_library(run.library(variant))
        login.order(f"{variant}.timing", "real")
        login.order(f"{variant}.ncu", "real")
    shown = login.submit(run, "--tool", "ncu=ncu", "--wait", "--team", "Warp Speed")
    assert '--constraint="projects,perf,nvperf"' in shown
    assert f"--resume {run.path.name}" in shown
    assert "Warp Speed" in PdfReader(re.search("The report is (.*)", shown)[1]).pages[0].extract_text()


@pytest.mark.nvcc
def test_a_generation_run_goes_through_both_jobs(login, cluster):
    """The team's cache is built for real. On the node, the stand-in's takes its place."""
    example, overlay = REPOSITORY / "examples" / "first_attempt", login.home / "kernels_req_6"
    shutil.copytree(example / "kernels_req_6", overlay, dirs_exist_ok=True)
    for header in ("permute.cuh", "softmax.cuh"):
        shutil.copy(example / "kernels" / header, overlay)
    asked = "--milestone", "3", "--generate", "2x6+5", "--shape", "2x16", "--budget", "0.1"
    login("submit", "baseline", "req_6", *asked, "--weights", login.checkpoint, "--option=--hold")
    (run,) = RunFolder.all(login.home / "gpt2prof-runs")
    for variant in run.load().variants:
        compile_library(run.library(variant.name), variant.generation)
        login.order(f"{variant.name}.verify", "real")
        login.order(f"{variant.name}.timing", "real")
    cluster.ask("scontrol", "release", ",".join(ids(run)))
    shown = login("status", "--wait", "--team", "Warp Speed")
    assert [cluster.field(job, "%T") for job in ids(run)] == ["COMPLETED", "COMPLETED"]
    assert Shape(2, 6, 5) in {check.shape for check in run.checks("req_6") if check.passed}
    assert re.search(r"req_6 +KV cache( +[\d.,]+){3} +\S+ +[\d,]+", shown)
    report = Path(re.search("The report is (.*)", shown)[1])
    assert report.name == "Warp_Speed_Final_Report.pdf"
    assert "tokens/s" in "".join(page.extract_text() for page in PdfReader(report).pages)


@pytest.mark.nvcc
def test_submit_builds_and_later_edits_leave_the_queued_run_alone(login, cluster):
    command = ("submit", "baseline", "--shape", "2x16", "--weights", login.checkpoint, "--option=--hold")
    login(*command)
    assert login(*command).count("already in the queue") == 2
    (run,) = RunFolder.all(login.home / "gpt2prof-runs")
    until(lambda: "scontrol release" in login("status"))
    (login.home / "kernels" / "gelu.cuh").write_text("broken")
    cluster.ask("scontrol", "release", ",".join(ids(run)))
    login("status", "--wait")
    assert run.library("baseline").stat().st_size
    assert "gelu_forward" in (run.sources("baseline") / "kernels" / "gelu.cuh").read_text()
    assert run.load().variants[0].state("ncu") == "passed"


@pytest.mark.nvcc
def test_the_scripts_of_a_dry_run_work_when_submitted_by_hand(login, cluster):
    command = ("submit", "baseline", "--shape", "2x16", "--weights", login.checkpoint, "--dry-run")
    dependency = []
    for script in login(*command).split("#!/bin/bash")[1:]:
        queued = subprocess.run(
            ["sbatch", "--parsable", *dependency],
            input=f"#!/bin/bash{script}",
            env=login.env,
            cwd=login.home,
            capture_output=True,
            text=True,
            check=True,
        )
        dependency = [f"--dependency=afterok:{queued.stdout.strip()}"]
    cluster.drain()
    assert login("status").count("finished") == 2
    (run,) = RunFolder.all(login.home / "gpt2prof-runs")
    assert run.load().settings.shapes == [Shape(2, 16)]
    assert not run.load().unfinished


def test_an_op_and_a_sweep_are_each_one_job_that_ends_with_its_result(login, cluster):
    for label in ("req_0.verify", "req_0.timing", "req_0.sweep"):
        login.order(label, "real")
    run = op_run(login.home / "gpt2prof-runs")
    assert "req_0 matmul at 2x16" in login.submit(run, "--wait")
    assert [cluster.field(job, "%f %l") for job in ids(run)] == ["projects 15:00"]

    run = sweep_run(login.home / "gpt2prof-runs", ["slow-matmul", "no-bias", ""])
    login.submit(run)
    assert "The fastest is TILE=2" in login("status", "--wait")
    assert [cluster.field(job, "%f") for job in ids(run)] == ["projects"]


@pytest.mark.nvcc
def test_a_sweep_and_an_op_are_built_here_and_queued_once(login, cluster):
    shutil.copy(REPOSITORY / "examples/first_attempt/kernels_op_12/matmul.cuh", login.home / "kernels")
    small = ("--shape", "2x16", "--weights", login.checkpoint)
    sweep = ("sweep", "baseline", "-D", "TILE_K=16,32", "--submit", *small)
    login.order("baseline.sweep", "hang")
    assert "Queued the sweep job" in login(*sweep)
    assert "already in the queue" in login(*sweep)
    (run,) = RunFolder.all(login.home / "gpt2prof-runs" / "sweeps")
    assert all(run.library(number).stat().st_size for number in "01")
    assert re.findall(r"job (\d+)", login("cancel")) == ids(run)
    cluster.drain()

    login.order("baseline.verify", "hang")
    assert "Queued the op-counters job" in login("submit", "baseline", "--op", "matmul", "--counters", *small)
    (run,) = RunFolder.all(login.home / "gpt2prof-runs" / "ops")
    (job,) = ids(run)
    assert re.split("[,&]", cluster.field(job, "%f")) == ["projects", "perf", "nvperf"]


@pytest.mark.nvcc
def test_fix_builds_and_tries_the_repairs_in_a_job_of_its_own(login):
    run = stored_run(login.home, login.checkpoint)
    manifest = run.load()
    manifest.gpu, manifest.settings.arch, manifest.variants = None, "sm_86", manifest.variants[:1]
    run.save(manifest)
    shown = login("fix", "--submit", "--wait")
    assert "Queued the repairs job" in shown and re.search(r"baseline +\S+ +no gain", shown)
    assert login.calls()["baseline@unedited.timing"]
    assert "Queued" not in login("fix", "--submit", "--wait")
    assert re.search(r"repairs +passed", login("status"))
