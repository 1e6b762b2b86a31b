"""Faults that the recorded first attempt doesn't have, written into a copy of it."""

import json
import shutil

import pytest
from analysis.made_up_runs import ASSIGNMENT
from pypdf import PdfReader
from report_snapshot import lines_of

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.prototypes import load_prototypes
from gpt2_prof.core.records import read_record, write_record
from gpt2_prof.measure.verify.likely_causes import RACE
from gpt2_prof.ops.hard_scores import LARGE_SCORES, NO_MAXIMUM
from gpt2_prof.report.document import compose
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.runs.checks import Check, Fault, Symptom, Verification
from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.runs.manifest import Step

pytestmark = pytest.mark.slow
RECORDED, STACK = RunFolder.example(FIRST_ATTEMPT), "req_2+req_3"


@pytest.fixture
def run(tmp_path):
    return RunFolder(shutil.copytree(RECORDED.path, tmp_path / "run"))


def fail(run, variant, is_wrong, problem="100 of 200 values are wrong", is_kept=lambda _: True, **facts):
    checks = read_record(run.record(variant, "verify"), Verification).checks
    for check in filter(is_wrong, checks):
        check.fail(Fault(problem, **facts))
    write_record(run.record(variant, "verify"), Verification(checks=list(filter(is_kept, checks))))
    manifest = run.load()
    manifest.record(variant).steps["verify"] = Step(state="failed", detail=problem)
    run.save(manifest)


def test_a_copy_of_the_baseline_that_hides_an_overlays_file_is_named(run, gpt2prof):
    manifest, name = run.load(), "kernels/matmul.cuh"
    manifest.record(STACK).files[name] = manifest.record("baseline").files[name]
    run.save(manifest)
    assert "req_3 replaces kernels_req_2/matmul.cuh" in gpt2prof("advise", run.path).stdout


def test_counters_of_some_launches_never_stand_in_for_a_lost_trace(run):
    manifest = run.load()
    manifest.record("req_0").ncu_skips_launches = True
    run.save(manifest)
    for variant in ("req_0", "req_2"):
        run.nsys_export(variant).unlink()
    results = load_results(run)
    assert not results.main_profiles("req_0")
    assert [profile.clock for profile in results.main_profiles("req_2")] == ["ncu", "ncu"]


def test_an_op_is_not_called_right_where_a_crash_left_it_untried(run, gpt2prof):
    def misaligned(check):
        return check.op == "matmul" and check.alignment != 16

    def first(check):
        return misaligned(check) and (str(check.shape), check.site) == ("4x64", "qkv")

    fail(
        run,
        "req_2",
        first,
        "the process exited: misaligned address",
        lambda c: first(c) or not misaligned(c),
        symptom=Symptom.CRASH,
    )
    advice = json.loads(gpt2prof("advise", run.path, "--json").stdout)
    (crash,) = (entry["problem"] for entry in advice if "crashes" in entry["problem"])
    assert "is right at" not in crash and "FAILED at 4x64" not in gpt2prof("compare", run.path).stdout


def test_an_op_that_fails_in_two_ways_has_both_told(run, gpt2prof):
    for shape, symptom in {"4x64": Symptom.WRONG_VALUES, "4x1024": Symptom.CRASH}.items():
        fail(run, "req_0", lambda c, at=shape: (c.op, str(c.shape)) == ("matmul", at), symptom=symptom)
    told = json.loads(gpt2prof("advise", run.path, "--json").stdout)[0]["problem"]
    assert "gives wrong values at 4×64" in told and "also crashes at 4×1024" in told


def test_a_faulty_variant_that_goes_wrong_at_a_timed_shape_is_a_regression(run, gpt2prof):
    fail(run, "req_1", lambda check: check.op in ("matmul", "forward"))
    done = gpt2prof("compare", RECORDED.path, run.path, "--fail-on-regression")
    assert done.returncode == 1 and "req_1 is now wrong" in done.stderr


def test_the_right_ops_are_compared_although_every_variant_inherits_a_wrong_one(run, gpt2prof):
    for variant in run.load().variants:
        fail(run, variant.name, lambda check: check.op in ("gelu", "forward"))
    rows = {line.split()[0]: line for line in gpt2prof("compare", run.path).stdout.splitlines() if line}
    assert rows["GELU"].count("wrong") == 6 and "wrong" not in rows["softmax"]


def add_check(run, variant, **fields):
    checks = [*run.checks(variant), Check(shape="4x64", alignment=16, **fields)]
    write_record(run.record(variant, "verify"), Verification(checks=checks))


def test_a_fault_on_a_hard_input_is_told_as_such_and_costs_no_time(run, gpt2prof):
    add_check(run, "req_0", op="attention", site=LARGE_SCORES, passed=True)
    fail(run, "req_0", lambda check: check.hard, "9 of 9 values are NaN or infinite", cause=NO_MAXIMUM)
    first = json.loads(gpt2prof("advise", run.path, "--json").stdout)[0]
    assert "attention_forward gives wrong values on large scores." in first["problem"]
    assert first["fix"] == "Subtract the maximum before exp."
    assert "FAILED on hard inputs" in gpt2prof("compare", run.path).stdout
    results = load_results(run)
    assert "req_0" not in results.sound and all(
        ("req_0", shape) in results.timings for shape in results.shapes
    )


def test_a_result_that_varies_is_laid_to_the_known_race_and_to_no_other_line(run, gpt2prof):
    def struck(check):
        return (check.op, str(check.shape)) == ("forward", "4x1024")

    fail(run, STACK, struck, "the worst row is off by 2.0e-02", symptom=Symptom.IMPRECISE)
    checks = run.checks(STACK)
    (wrong,) = filter(struck, checks)
    wrong.vary(RACE)
    wrong.kernels = ["_Z16layernorm_kernelPfPKfS1_S1_i"]
    write_record(run.record(STACK, "verify"), Verification(checks=checks))
    advice = json.loads(gpt2prof("advise", run.path, "--json").stdout)
    (told,) = (entry["problem"] for entry in advice if entry["problem"].startswith("The whole pass"))
    assert "gives wrong values at 4×1024" in told and "other values each time" in told
    assert "the race that racecheck found at kernels_req_3/layernorm.cuh:24 and :30" in told
    assert any("__syncthreads()" in (entry["fix"] or "") for entry in advice)
    results = load_results(run)
    prototypes = load_prototypes(run, results.gpu_name)
    text = " ".join(lines_of(compose(results, ASSIGNMENT, Notes(), prototypes, None, 2)))
    assert "the same code gave wrong values in" in text and "right all the same" not in text


def test_a_fault_that_only_the_scan_meets_is_told_with_its_shapes_and_its_kernel(run, gpt2prof):
    extent = "It is wrong at 9 of the 99 shapes tried: just those with B from 5 to 32."
    kernel = next(name for name in run.load().record("req_0").kernels if "matmul" in name)
    add_check(
        run, "req_0", op="matmul", site="fc", passed=True, scanned=True, extent=extent, suspects=[kernel]
    )
    fail(run, "req_0", lambda check: check.scanned)
    first = json.loads(gpt2prof("advise", run.path, "--json").stdout)[0]["problem"]
    assert extent in first and "Only the wrong calls launch the kernel at kernels_req_0/matmul.cuh" in first
    assert "FAILED at other shapes" in gpt2prof("compare", run.path).stdout


def test_a_warning_on_a_hard_input_is_not_taken_for_one_about_scratch(run, gpt2prof, tmp_path):
    add_check(run, "req_0", op="layernorm", site="a large mean", passed=True, warning="it is off")
    assert gpt2prof("report", run.path, "--team", "X", "--out", tmp_path / "out").returncode == 0
    (pdf,) = (tmp_path / "out").glob("*.pdf")
    text = " ".join(" ".join(page.extract_text() for page in PdfReader(pdf).pages).split())
    assert "layernorm is wrong on a large mean, which GPT-2 does not produce" in text
    assert (
        "starts at zero" not in text and "Write all that is read" not in gpt2prof("advise", run.path).stdout
    )
