"""Run folders whose records are lost, impossible or at odds with the manifest, through the real commands."""

import csv
import json
import math
import re
import sqlite3
from contextlib import closing

import pytest
from pypdf import PdfReader
from recorded_runs import editable_copy
from sqlite_utils import Database

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord

pytestmark = pytest.mark.slow

SMALL, SEQUENCE = Shape(4, 64), Shape(4, 64, 32)
IMPOSSIBLE = [math.nan, math.inf, -math.inf, 0, -2.5, 1e-320, 1e299, None]
CHECK = {"op": "forward", "site": "forward", "shape": "4x64", "passed": True}
CLEAN = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
BAD_READ = (
    "========= COMPUTE-SANITIZER\n========= Invalid __global__ read of size 4 bytes\n"
    "=========     at add(float *)+0x10 in residual.cuh:7\n========= ERROR SUMMARY: 1 error\n"
)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    write(path, content)


def set_state(run, step, state, variant="req_0"):
    manifest = run.load()
    manifest.record(variant).steps.pop(step, None)
    manifest.record(variant).steps |= {step: Step(state=state)} if state else {}
    run.save(manifest)


def keep_rounds(run, is_kept):
    edit(run.record("req_0", "timing"), lambda one: one.update(rounds=list(filter(is_kept, one["rounds"]))))


def small_run(path):
    run, times = RunFolder(path), {"baseline": 8.0, "req_0": 2.0}
    steps = {step: Step(state="passed") for step in ("build", "rules", "verify", "memcheck", "timing")}
    settings = Settings(shapes=[SMALL, Shape(4, 128)], workloads={"generate": [SEQUENCE]})
    variants = [VariantRecord(name=name, steps=steps, generation="recompute") for name in times]
    fields = {"gpu": Gpu(name="Test GPU"), "settings": settings, "peers": Step(state="passed")}
    run.save(Manifest(tool_version="0", created="2000-01-01", variants=variants, **fields))
    for name, ms in times.items():
        rounds = [one.model_dump(mode="json") | {"ms": [ms] * 3} for one in settings.scenarios]
        write(run.record(name, "timing"), {"rounds": rounds * 3})
        write(run.record(name, "verify"), {"checks": [CHECK]})
        write(run.record(name, "rules"), {"results": []})
        write(run.sanitizer_log(name, "memcheck"), CLEAN)
    peer = {"peer": "torch-fp32", "mode": "graph", "shape": "4x64", "ms": [3.0] * 3}
    ceilings = {"dram_bytes_per_s": 2e12, "fp32_flops_per_s": 5e13, "tf32_flops_per_s": 3e14}
    write(run.peers, {"ceilings": ceilings, "timings": [peer]})
    return run


@pytest.fixture
def old(tmp_path):
    return small_run(tmp_path / "old")


@pytest.fixture
def run(tmp_path):
    return small_run(tmp_path / "new")


@pytest.fixture
def gate(gpt2prof):
    return lambda first, second: gpt2prof("compare", first.path, second.path, "--fail-on-regression")


def spoil_a_sample(run, value=math.nan):
    edit(run.record("req_0", "timing"), lambda one: one["rounds"][0]["ms"].append(value))


LOSSES = {
    "file": lambda run: run.record("req_0", "timing").unlink(),
    "step": lambda run: set_state(run, "timing", "unavailable"),
    "unfinished": lambda run: set_state(run, "timing", "pending"),
    "shape": lambda run: keep_rounds(run, lambda one: one["shape"] != "4x128"),
    "sequence": lambda run: keep_rounds(run, lambda one: one["phase"] != "sequence"),
    "decoding": lambda run: keep_rounds(run, lambda one: one["phase"] != "decode"),
    "sample": spoil_a_sample,
}


def test_whole_runs_pass_the_gate_without_a_word(gate, old, run):
    assert (gate(old, run).returncode, gate(old, run).stderr) == (0, "")


@pytest.mark.parametrize("loss", LOSSES)
def test_a_timing_that_either_run_has_lost_fails_the_gate(gate, old, run, loss):
    LOSSES[loss](run)
    for done in (gate(old, run), gate(run, old), gate(run, run)):
        assert done.returncode == 2
        assert re.search("req_0.*can't be ruled out", done.stderr.splitlines()[-1])


@pytest.mark.parametrize(
    ("change", "lacks"),
    [
        (lambda manifest: manifest["variants"].pop(), "req_0"),
        (lambda manifest: manifest["settings"].update(workloads={}), "4×64+32"),
        (lambda manifest: manifest["variants"][1]["steps"].pop("timing"), "req_0"),
    ],
)
def test_what_only_the_first_run_was_asked_for_fails_the_gate(gate, old, run, change, lacks):
    edit(run.manifest_file, change)
    done = gate(old, run)
    assert done.returncode == 2 and lacks in done.stderr.splitlines()[-1]
    assert gate(run, old).returncode == 0


def test_times_that_are_no_longer_verified_fail_the_gate(gate, old, run):
    run.record("req_0", "verify").unlink()
    done = gate(old, run)
    assert done.returncode == 2 and "verify" in done.stderr.splitlines()[-1]


WRONG = {"passed": False, "problem": "3 of 9 values are wrong"}
RUINED = {"subject": "forward", "shape": "1x64", "perplexity": 90, "reference": 30}
FAILURES = [
    ("verify", "verify.json", {"checks": [CHECK, CHECK | WRONG]}),
    ("verify", "verify.json", {"checks": [CHECK | {"relative_error": 0.5, "relative_limit": 1e-4}]}),
    ("verify", "verify.json", {"checks": [CHECK | {"rmse": math.nan}]}),
    ("memcheck", "memcheck.log", BAD_READ),
    ("perplexity", "perplexity.json", {"scores": [RUINED]}),
]


@pytest.mark.parametrize("state", ["passed", "skipped", "running", "unavailable", None])
@pytest.mark.parametrize(("step", "file", "content"), FAILURES)
def test_a_failure_in_the_records_outweighs_the_manifest(run, step, file, content, state):
    write(run.results("req_0") / file, content)
    set_state(run, step, state)
    results = load_results(run)
    assert results.manifest.record("req_0").failed_steps == [step]
    assert results.ranking(SMALL) == ["baseline"]
    with closing(Database(run.database)) as db:
        assert [row["sound"] for row in db["variants"].rows] == [1, 0]


BROKEN_RULE = {"results": [{"rule": "no-cublas", "level": "failure", "message": "it calls cuBLAS"}]}


@pytest.mark.parametrize(
    ("file", "content", "verdict", "problem"),
    [
        (*FAILURES[0][1:], "FAILED", "3 of 9 values"),
        ("memcheck.log", BAD_READ, "FAILED memcheck", "memcheck"),
        ("rules.json", BROKEN_RULE, "breaks a rule", "calls cuBLAS"),
    ],
)
def test_every_command_goes_by_the_records(gpt2prof, gate, old, run, file, content, verdict, problem):
    write(run.results("req_0") / file, content)
    assert re.search(f"req_0 .*{verdict}", gpt2prof("compare", run.path).stdout)
    assert problem in gpt2prof("advise", run.path).stdout
    assert re.search("req_0 .*failed", gpt2prof("status", run.path).stdout, re.IGNORECASE)
    assert gate(old, run).returncode == 1


def test_no_comparison_at_all_is_no_pass(gpt2prof, run):
    write(run.record("req_0", "verify"), {"checks": []})
    assert re.search("req_0 .*not checked", gpt2prof("compare", run.path).stdout)


def test_an_interrupted_sanitizer_on_a_full_gpu_is_no_failure(run):
    write(run.sanitizer_log("req_0", "memcheck"), "========= Program hit cudaErrorMemoryAllocation\n")
    set_state(run, "memcheck", "running")
    assert load_results(run).sound == ["baseline", "req_0"]


@pytest.mark.parametrize("value", IMPOSSIBLE)
def test_an_impossible_number_is_left_out_with_a_caveat(run, value):
    spoil_a_sample(run, value)
    results = load_results(run)
    assert results.ranking(SMALL) == ["baseline"]
    assert ["req_0" in note for note in results.manifest.notes] == [True]

    edit(run.peers, lambda peers: peers["timings"][0]["ms"].append(value))
    results = load_results(run)
    assert not results.peers and "PyTorch" in results.manifest.notes[-1]

    edit(run.peers, lambda peers: peers["ceilings"].update(dram_bytes_per_s=value))
    results = load_results(run)
    assert results.ceilings is None and any("ceiling" in note for note in results.manifest.notes)


@pytest.mark.parametrize("value", IMPOSSIBLE[:-1])
def test_an_impossible_prototype_is_refused(run, value):
    row = {"op": "matmul-int4", "shape": "4x64", "verified": True, "ms": value, "peer_ms": 1}
    write(run.path / "bench.json", {"gpu": "Test GPU", "rows": [row]})
    with pytest.raises(InputError, match=r"bench\.json is damaged"):
        load_prototypes(run, "Test GPU")


def test_each_command_passes_the_caveat_on(gpt2prof, old, run):
    spoil_a_sample(run)
    for command in (["advise", run.path], ["compare", run.path], ["compare", old.path, run.path]):
        done = gpt2prof(*command)
        assert done.returncode == 0 and "left out" in done.stderr
    pdf = gpt2prof("report", run.path, "--team", "A").stdout.strip()
    assert "left out" in " ".join(PdfReader(pdf).pages[0].extract_text().split())


@pytest.mark.parametrize("end", ["start", "start - 500", "start + 4e18"])
def test_a_trace_with_impossible_durations_gives_no_figures(tmp_path, end):
    run = editable_copy(RunFolder.example(), tmp_path / "run")
    with closing(sqlite3.connect(run.nsys_export("req_0"))) as trace, trace:
        trace.execute(f"UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = {end} WHERE rowid % 7 = 0")
    results = load_results(run)
    assert "nsys" not in {profile.clock for profile in results.main_profiles("req_0")}
    assert any("req_0" in note and "left out" in note for note in results.manifest.notes)


@pytest.mark.parametrize("value", ["nan", "0", "-5"])
def test_the_rest_of_ncus_times_are_not_taken_for_a_pass(tmp_path, value):
    run = editable_copy(RunFolder.example(), tmp_path / "run")
    run.nsys_export("req_0").unlink()
    rows = list(csv.reader(run.ncu_export("req_0").read_text().splitlines()))
    for row in rows[2::3]:
        row[rows[0].index("gpu__time_duration.sum")] = value
    with run.ncu_export("req_0").open("w") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    results = load_results(run)
    assert not results.main_profiles("req_0")
    assert any("ncu's times of req_0" in note for note in results.manifest.notes)
