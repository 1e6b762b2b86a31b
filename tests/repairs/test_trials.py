"""Trying repairs, from the candidates to the advice. scripted_gpu.py plays the GPU."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from scripted_gpu import MATMUL, PASS_MS, RECORDED, ScriptedGpu, candidate, marking, stored_run
from stand_in import CPU_RUNNERS, TINY, compile_library

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.cluster.estimates import job_s
from gpt2_prof.core.processes import Ending, run_in_memory
from gpt2_prof.diagnoses import mechanical
from gpt2_prof.diagnoses.advice import advise
from gpt2_prof.diagnoses.offers import Gauge
from gpt2_prof.diagnoses.tried import identity_of
from gpt2_prof.exports.ncu import read_ncu
from gpt2_prof.measure import estimate, pipeline
from gpt2_prof.measure.engine.child import ChildOutcome, JournalEntry
from gpt2_prof.measure.repairs import scratch_run, step
from gpt2_prof.measure.repairs.plan import RepairPlan
from gpt2_prof.proposals.repaired import after_repairs
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import ALL_REPAIRS, CORRECTNESS_STEPS, REPAIRS, Step
from gpt2_prof.runs.trials import RepairedPart, RepairTrial
from gpt2_prof.workspace.assignment import load_assignment
from gpt2_prof.workspace.project import Project

pytestmark = [pytest.mark.nvcc, pytest.mark.slow]

WAVEFRONTS = Gauge(
    "wavefronts",
    lambda count: f"{count:.0f}",
    lambda profile: sum(p.counters.shared_wavefronts or 0 for p in profile.among(["logits"]) if p.counters),
    "ncu",
)


@pytest.fixture
def home(tmp_path):
    (path := tmp_path / "repository" / "team work").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", path.parent], check=True)
    return path


@pytest.fixture
def run(home, tiny_checkpoint, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setattr(pipeline, "require_gpu", lambda: RECORDED.load().gpu)
    monkeypatch.setattr(pipeline, "free_bytes", lambda: 80 << 30)
    monkeypatch.setattr("gpt2_prof.measure.engine.machine.require_driver_for_nvcc", lambda _: None)
    monkeypatch.setattr(pipeline, "widths", lambda *_: pipeline.Widths(2, 2, 2))
    return stored_run(home, tiny_checkpoint)


@pytest.fixture
def results(run):
    return load_results(run)


@pytest.fixture
def gpu():
    return ScriptedGpu()


@pytest.fixture
def offer(monkeypatch):
    return lambda *found: monkeypatch.setattr(mechanical, "candidates", lambda *_: list(found))


def problems(results, name, variant):
    found = advise(results, load_assignment(Project.here()))
    return [problem for problem in found if (type(problem).__name__, problem.variant) == (name, variant)]


def try_repairs(run, gpu, name=ALL_REPAIRS):
    manifest = pipeline.execute(run, [name], lambda _: None, gpu.runners)
    assert manifest.repairs.state != "unavailable", (run.trials / "error.out").read_text()
    return manifest


def states(manifest, variant="req_0"):
    return {trial.summary: trial.state for trial in manifest.record(variant).trials if not trial.members}


def advice(gpt2prof, home, *run):
    done = gpt2prof("advise", *run, "--json", cwd=home)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def team_files(home):
    return {path: path.read_bytes() for path in home.glob("kernels*/*")}


def test_the_best_right_edit_is_kept_and_advised_with_a_patch(run, results, gpu, offer, home, gpt2prof):
    (conflicts, *_) = problems(results, "BankConflicts", "req_0")
    edits = [marking(results, "req_0", number) for number in (1, 2, 3, 4)]
    edits += [marking(results, "req_0", 5, code="oops"), marking(results, "req_0", 6, code="/* nothing */")]
    offer(candidate("padding", "req_0", edits, conflicts, WAVEFRONTS))
    gpu.ms = {frozenset([1]): 80, frozenset([2]): 40, frozenset([3]): 60, frozenset([4]): 120}
    gpu.wrong, before = {2}, team_files(home)

    manifest = try_repairs(run, gpu)
    assert [states(manifest)[edit.summary] for edit in edits] == [
        *("outdone", "wrong", "kept", "no-gain", "uncompilable", "same-code")
    ]
    assert gpu.of_step("verify").keys() == {frozenset([2]), frozenset([3])}
    assert gpu.of_step("ncu") == {frozenset([3]): 1}
    assert team_files(home) == before
    after = load_results(run)
    assert (after.variants, after.timings) == (results.variants, results.timings)
    assert RunFolder.all(run.path.parent) == [run]

    (entry,) = (entry for entry in advice(gpt2prof, home) if entry["patch"])
    assert (entry["file"], entry["measured_ms"]) == ("kernels_req_0/matmul.cuh", PASS_MS - 60)
    assert (
        f"On {manifest.gpu.name}, a pass at 4×" in entry["fix"] and "from 100 ms to 60.0 ms" in entry["fix"]
    )
    assert "so the gain has another cause" in entry["fix"]  # the counters are the recording's
    command = "git apply gpt2prof-runs/run/patches/req_0-padding.patch"
    assert command in gpt2prof("advise", cwd=home).stdout
    assert gpt2prof("report", "--team", "T", cwd=home).returncode == 0
    page = next(home.glob("report/*.html")).read_text()
    assert command in page and "saves 40.0" in page and "Add mark 3." in page

    packed = home / "packed"
    assert gpt2prof("pack", "--out", packed, cwd=home).returncode == 0
    assert not any(b"pmevent" in path.read_bytes() for path in packed.rglob("*") if path.is_file())
    (entry,) = (entry for entry in advice(gpt2prof, home, packed) if entry["measured_ms"])
    assert entry["patch"] is None and "Bank conflicts" in entry["problem"]

    subprocess.run(command.split(), cwd=home, check=True)
    assert [path.name for path, data in team_files(home).items() if data != before[path]] == ["matmul.cuh"]
    assert "pmevent 3" in (home / "kernels_req_0/matmul.cuh").read_text()
    (entry,) = (entry for entry in advice(gpt2prof, home) if entry["patch"])
    assert "has changed since the run, so the patch may not apply" in entry["fix"]


def test_a_repair_that_gains_nothing_is_not_advised(run, results, gpu, offer, home, gpt2prof):
    (conflicts, *_) = problems(results, "BankConflicts", "req_0")
    offer(candidate("padding", "req_0", [marking(results, "req_0", 1)], conflicts))
    gpu.ms = {frozenset([1]): 0.97 * PASS_MS}  # the timer's word, which the trace does not bear out
    (trial,) = try_repairs(run, gpu).record("req_0").trials
    assert trial.state == "no-gain" and {gain.mode for gain in trial.gains} == {"trace"}
    assert not gpu.of_step("verify") and not run.patches.exists()
    told = " ".join(gpt2prof("advise", cwd=home).stdout.split())
    assert "Tried, and not advised: Add mark 1. That gained nothing." in told
    assert "Suggestion:" in told and "Fix:" not in told


def test_repairs_that_overlap_or_harm_each_other_are_left_out_of_the_joint_patch(
    run, results, gpu, offer, home
):
    edits = {number: marking(results, "req_0", number) for number in (1, 2)}
    edits |= {n: marking(results, "req_0", n, code=f'asm volatile("pmevent {n};");') for n in (7, 8)}
    offer(*(candidate(f"mark{number}", "req_0", [edit]) for number, edit in edits.items()))
    times = {(7,): 50, (8,): 60, (1,): 70, (2,): 80, (7, 1): 65, (7, 1, 2): 45, (7, 2): 30}
    gpu.ms = {frozenset(marks): ms for marks, ms in times.items()}
    together = try_repairs(run, gpu).record("req_0").trials[-1]
    assert together.kept and together.main_gain.after_ms == 30 and together.parts
    assert "mark8 is left out, since with it two edits overlap" in together.reason
    assert "mark1 is left out, since with it the code is slower" in together.reason
    assert frozenset([7, 2]) in gpu.of_step("racecheck")
    subprocess.run(["git", "apply", run.patches / together.patch], cwd=home, check=True)
    text = (home / "kernels_req_0/matmul.cuh").read_text()
    assert [number for number in edits if f"pmevent {number}" in text] == [2, 7]

    gpu.calls.clear()
    assert try_repairs(run, gpu).record("req_0").trials[-1] == together
    assert not gpu.calls


def test_a_race_is_cured_by_itself_though_only_all_cures_pass(run, results, gpu, offer, home, gpt2prof):
    races = {race.hazard.kernel: race for race in problems(results, "Race", "req_3")}
    assert races.keys() == {"softmax_kernel", "layernorm_kernel"}
    softmax = [marking(results, "req_3", number, "kernels/softmax.cuh") for number in (1, 2)]
    layernorm = [marking(results, "req_3", 3, "kernels/layernorm.cuh")]
    offer(
        candidate("barrier", "req_3", softmax, races["softmax_kernel"]),
        candidate("barrier", "req_3", layernorm, races["layernorm_kernel"]),
    )
    gpu.race_free, gpu.ms = {2: "softmax_kernel", 3: "layernorm_kernel"}, {frozenset([2]): 110}
    gpu.ms[frozenset([3])] = 0.98 * PASS_MS
    record = try_repairs(run, gpu).record("req_3")
    assert [trial.saved_ms for trial in record.trials[1:3]] == [0, -10]
    assert [(trial.state, trial.still_fails, trial.patch) for trial in record.trials] == [
        ("uncured", [], ""),
        ("kept", ["racecheck"], "req_3-barrier-2.patch"),
        ("kept", ["racecheck"], "req_3-barrier.patch"),
        ("kept", [], "req_3-together.patch"),
    ]
    assert not record.sound
    fixes = [entry["fix"] for entry in advice(gpt2prof, home) if entry["patch"]]
    assert ["still fails racecheck" in fix for fix in fixes] == [True, True, False]
    assert ["It passes" in fix for fix in fixes] == [False, False, True]


@pytest.mark.parametrize(("missed", "states_found"), [(["`softmax_kernel`"], []), (None, ["uncured"])])
def test_a_race_is_not_gone_where_racecheck_did_not_look(run, results, gpu, offer, missed, states_found):
    (race,) = (race for race in problems(results, "Race", "req_3") if race.hazard.kernel == "softmax_kernel")
    offer(candidate("barrier", "req_3", [marking(results, "req_3", 2, "kernels/softmax.cuh")], race))
    gpu.race_free, gpu.missed = {2: "softmax_kernel"}, missed
    assert [trial.state for trial in try_repairs(run, gpu).record("req_3").trials] == states_found


def test_a_sanitizer_that_missed_the_edited_kernel_is_not_said_to_pass_it(run, results, gpu, offer):
    offer(candidate("tile", "req_0", [marking(results, "req_0", 1)]))
    paths = results.manifest.record("req_0").kernels
    gpu.ms, gpu.missed = {frozenset([1]): 50}, [f"`{name}`" for name in paths]
    (trial,) = try_repairs(run, gpu).record("req_0").trials
    assert trial.kept and trial.unchecked == ["racecheck"] and "racecheck" not in trial.passes


def test_a_small_gain_does_not_count_if_the_trace_has_no_edited_kernel(run, results, gpu, offer, monkeypatch):
    offer(candidate("restrict", "req_0", [marking(results, "req_0", 1)]))
    monkeypatch.setattr(scratch_run.BuiltCopy, "kernels_unlike", lambda *_: {"never_launched"})
    gpu.ms = {frozenset([1]): 0.97 * PASS_MS}
    assert states(try_repairs(run, gpu)) == {"Add mark 1.": "no-gain"}


def test_on_a_small_gpu_a_stop_costs_one_repair_and_a_gain_goes_first(run, results, gpu, offer, monkeypatch):
    monkeypatch.setattr(pipeline, "widths", lambda *_: pipeline.Widths())
    (race, *_), (conflicts, *_) = (
        problems(results, "Race", "req_3"),
        problems(results, "BankConflicts", "req_0"),
    )
    offer(
        candidate("barrier", "req_3", [marking(results, "req_3", 2, "kernels/softmax.cuh")], race),
        padding := candidate("padding", "req_0", [marking(results, "req_0", 1)], conflicts, WAVEFRONTS),
    )

    def timing(task):
        if task.variant.name.startswith("req_3"):
            raise KeyboardInterrupt
        return gpu.timing(task)

    gpu.ms, gpu.runners["timing"] = {frozenset([1]): 50}, timing
    with pytest.raises(KeyboardInterrupt):
        try_repairs(run, gpu, REPAIRS)
    assert states(run.load()) == {"Add mark 1.": "kept"} and not run.load().unfinished
    assert [path.name for path in run.patches.iterdir()] == ["req_0-padding.patch"]

    offer(padding)  # its gauge is then read from copies that were neither timed nor verified
    (trial,) = try_repairs(run, gpu).record("req_0").trials
    assert trial.gauge and trial.parts


def test_the_checks_of_a_copy_are_expected_to_take_as_long_as_its_variants_did(run):
    manifest = run.load()
    record, busy_s = manifest.record("req_0"), sum(own.seconds or 0 for own in manifest.every_step)
    own_s = sum(record.steps[name].seconds for name in CORRECTNESS_STEPS)
    assert estimate.checking_s(manifest, record) == pytest.approx(own_s)
    manifest.seconds = busy_s / 4
    assert estimate.checking_s(manifest, record) == pytest.approx(own_s / 4)


def test_a_faulty_variant_may_fail_as_before_but_nothing_more(run, results, gpu, offer):
    offer(candidate("tile", "req_1", [marking(results, "req_1", number) for number in (1, 2)]))
    gpu.ms, gpu.wrong = {frozenset([1]): 50, frozenset([2]): 70}, {1}
    wrong, kept = try_repairs(run, gpu).record("req_1").trials
    assert (wrong.state, wrong.gains, kept.state, kept.still_fails) == ("wrong", [], "kept", ["verify"])


def test_an_edit_without_a_sanitizers_verdict_stays_untried(run, results, gpu, offer):
    offer(candidate("tile", "req_0", [marking(results, "req_0", 1)]))
    gpu.ms, gpu.runners["racecheck"] = {frozenset([1]): 50}, lambda _: Step(state="unavailable")
    manifest = try_repairs(run, gpu)
    assert not manifest.record("req_0").trials and step.has_work(RepairPlan.of(run), manifest)


def test_a_run_tries_what_fits_and_fix_times_the_rest_beside_it(run, results, gpu, offer, monkeypatch):
    offer(candidate("padding", "req_0", [marking(results, "req_0", number) for number in (1, 3)]))
    gpu.ms = {frozenset([1]): 80, frozenset([3]): 60}
    assert job_s(run, "profiling") == pytest.approx(run.load().seconds / 5)
    with monkeypatch.context() as short:
        short.setattr(step, "seconds_to_deadline", lambda: 0 if gpu.of_step("verify") else 1e9)
        manifest = try_repairs(run, gpu, REPAIRS)
    assert states(manifest) == {"Add mark 1.": "kept"} and not gpu.of_step("nsys")
    assert "`gpt2prof fix` does the rest" in manifest.repairs.detail
    assert states(try_repairs(run, gpu)) == {"Add mark 1.": "outdone", "Add mark 3.": "kept"}
    assert gpu.of_step("timing") == {frozenset(): 2, frozenset([1]): 2, frozenset([3]): 1}
    assert set(gpu.of_step("verify").values()) == {1}
    assert b"pmevent 3" in (run.patches / "req_0-padding.patch").read_bytes()


@pytest.mark.parametrize("trouble", ["error", "deadline", "no time"])
def test_nothing_in_the_trials_fails_the_run(run, results, gpu, offer, monkeypatch, trouble):
    offer(candidate("tile", "req_0", [marking(results, "req_0", 1)]))
    before = run.load()
    if trouble == "error":
        gpu.runners["timing"] = lambda _: 1 / 0
    else:
        before.seconds = 50
        run.save(before)
    if trouble == "deadline":
        monkeypatch.setattr(step, "LEAST_S", 0)
        monkeypatch.setattr(RepairPlan, "trying_s", lambda *_: -1e9)
        gpu.runners["timing"] = lambda _: run_in_memory(["sleep", "6000"], 6000)
    manifest = pipeline.execute(run, [REPAIRS], lambda _: None, gpu.runners)
    assert manifest.repairs.state == ("unavailable" if trouble == "error" else "skipped")
    assert manifest.variants == before.variants and manifest.seconds == before.seconds
    assert not any(own.cut_short for own in (*manifest.every_step, manifest.repairs))
    assert not list(run.trials.glob("*/build"))


def test_the_real_steps_time_and_verify_copies_and_stop_one_that_hangs(run, results, offer, monkeypatch):
    bugs = {frozenset(): "slow", frozenset([1]): "", frozenset([2]): "no-bias", frozenset([3]): "hang"}
    gpu, manifest = ScriptedGpu(), run.load()
    offer(*(candidate(f"mark{number}", "req_0", [marking(results, "req_0", number)]) for number in (1, 2, 3)))
    small = manifest.settings.model_copy(
        update={"model": TINY, "budget_s": 0.1, "shapes": results.shapes[:1]}
    )
    opened = scratch_run.scratch_run
    monkeypatch.setattr(
        step,
        "scratch_run",
        lambda run, own, *rest: opened(run, own.model_copy(update={"settings": small}), *rest),
    )
    monkeypatch.setattr(scratch_run, "LEAST_PATIENCE_S", 5)
    libraries = {marks: compile_library(run.path / f"{bug}.so", bug=bug) for marks, bug in bugs.items()}

    def on_cpu(task):
        marks = gpu.marks(task)
        shutil.copy(libraries[marks], task.run.library(task.variant.name))
        task.variant.paths = type(task.variant.paths)()
        if task.step == "verify":
            return CPU_RUNNERS["verify"](task)
        done = CPU_RUNNERS["timing"](task)
        # The stand-in's own times are too noisy to assert on.
        gpu.ms[marks] = 50 if marks else PASS_MS
        return gpu.timing(task) if done.state == "passed" else done

    gpu.runners |= {"timing": on_cpu, "verify": on_cpu}
    run.record("req_0", "verify").write_text(
        RECORDED.verification("req_0").model_copy(update={"cublas": None}).model_dump_json()
    )
    trials = {trial.kind: trial for trial in try_repairs(run, gpu).record("req_0").trials}
    assert trials["mark1"].kept
    assert trials["mark2"].state == "wrong" and trials["mark2"].reason.startswith("verify: matmul")
    assert trials["mark3"].state == "wrong" and "hangs" in trials["mark3"].reason


def test_ncu_profiles_only_the_call_that_the_gauge_needs(run, results, gpu, offer, monkeypatch):
    (conflicts, *_) = problems(results, "BankConflicts", "req_0")
    offer(candidate("padding", "req_0", [marking(results, "req_0", 1)], conflicts, WAVEFRONTS))
    manifest, recorded, jobs = run.load(), read_ncu(RECORDED.ncu_export("req_0")), []
    (ncu := run.path / "ncu").write_text('#!/bin/sh\n[ "$5" = raw ] && cat "$2"\n')
    ncu.chmod(0o755)
    manifest.settings.tool_paths["ncu"] = str(ncu)
    run.save(manifest)

    def under_ncu(job, output, *_, **__):
        """Report the recorded launches that the shim would not pass over."""
        jobs.append(job)
        ((label, others),) = job.passed_over.items()
        seen = [
            launch
            for launch in recorded.launches
            if launch.ranges[0] == label and re.sub(r" \d+x", " ", launch.ranges[-1]) not in others
        ]
        (output.parent / "ncu.ncu-rep").write_text(replace(recorded, launches=seen).as_csv())
        return ChildOutcome(Ending(0, ""), [JournalEntry(state="done")])

    monkeypatch.setattr("gpt2_prof.measure.engine.task.run_in_child", under_ncu)
    monkeypatch.setattr("gpt2_prof.measure.profile.profilers.cut_checkpoint", lambda path, *_: path)
    gpu.ms, gpu.runners["ncu"] = {frozenset([1]): 50}, CPU_RUNNERS["ncu"]
    (trial,) = try_repairs(run, gpu).record("req_0").trials
    assert len(jobs) == 1 and len(read_ncu(run.path / trial.logs / "ncu.csv").launches) == 1
    assert trial.gauge.shape == results.shapes[0] and trial.gauge.before == trial.gauge.after > 0


def test_a_proposal_is_priced_against_the_measured_repair(run, results):
    (conflicts, *_) = problems(results, "BankConflicts", "req_0")
    part = conflicts.part
    assert not after_repairs(part, results).measured
    tried = after_repairs(part, results).untried
    repaired = RepairedPart(name=part.name, shape=part.shape, before_ms=10, after_ms=9)
    results.manifest.record("req_0").trials += [
        RepairTrial(digest="", kind="", summary="", state=state, problem=identity_of(fault), parts=[repaired])
        for fault in tried
        for state in ["kept" if type(fault) is type(conflicts) else "no-gain"]
    ]
    assert after_repairs(part, results) == (pytest.approx(0.9 * part.ms), True, [])


def test_a_dry_run_writes_patches_that_apply_and_records_nothing(run, home, gpt2prof):
    manifest = run.load()
    manifest.variants = [record for record in manifest.variants if record.name in ("baseline", "req_3")]
    run.save(manifest)
    done = gpt2prof("fix", "--dry-run", "--out", "patches", cwd=home)
    assert done.returncode == 0, done.stderr
    patches = list(home.glob("patches/*.untried.patch"))
    assert patches
    for patch in patches:
        subprocess.run(["git", "apply", "--check", patch], cwd=home, check=True)
    assert run.load() == manifest
    script = gpt2prof("fix", "--submit", "--dry-run", "--account", "a", cwd=home).stdout
    assert 'job repairs "$run"' in script and "nvperf" in script


def test_fix_refuses_a_run_without_its_exact_sources(run, home, gpt2prof):
    (run.sources("req_0") / MATMUL).write_text("")
    for name, words in {run.path: "is lost or changed", RECORDED.path: "as a packed run does"}.items():
        done = gpt2prof("fix", name, "--dry-run", cwd=home)
        assert done.returncode == 2 and words in done.stderr
