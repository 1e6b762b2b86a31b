"""The scan over shapes, and the kernels that it and the sanitizers reach, with the CPU stand-in."""

import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stand_in import TINY, compile_library
from team_workspaces import build_variants

from gpt2_prof.core import ModelConfig, Shape
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.freezing import code_paths
from gpt2_prof.measure.verify.cases import WITH_CACHE, VerifyCase, plan_cases
from gpt2_prof.measure.verify.likely_causes import UNSTEADY
from gpt2_prof.measure.verify.op_checks import OpChecker
from gpt2_prof.measure.verify.parent import verify
from gpt2_prof.measure.verify.scan import ScanPlan, bytes_needed
from gpt2_prof.measure.verify.shapes import ShapeSpace
from gpt2_prof.measure.verify.summary import summarised
from gpt2_prof.measure.verify.worker import Verifier
from gpt2_prof.runs.checks import Symptom, Visit
from gpt2_prof.runs.code_paths import CodePaths
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.source.size_constants import size_constants
from gpt2_prof.workloads.generate import Method
from gpt2_prof.workloads.weights import random_checkpoint

GPT2 = ModelConfig()
TILES = ["small_tiles", "large_tiles"]


@pytest.fixture
def job(tmp_path, cpu_library, monkeypatch):
    """Return the job for a bug, with a library in which no earlier test has left state."""

    def make(bug, ops=(), model=TINY, precision="fp32", method=None, **plan):
        monkeypatch.setenv("STAND_IN_BUG", bug)
        own = tmp_path / f"{len(list(tmp_path.iterdir()))}.so"
        library = compile_library(own, method) if method else shutil.copy(cpu_library, own)
        return VerifyJob(
            library=library,
            checkpoint=random_checkpoint(model),
            precision=precision,
            cases=plan_cases(Settings(model=model, ops=list(ops)), generates=bool(method)),
            scan=ScanPlan(model=model, generation=method, **plan),
            device="cpu",
        )

    return make


def verified(job):
    posted = []
    checks = list(Verifier(job, post=posted.append).checks())
    return summarised(checks, [record for record in posted if isinstance(record, Visit)], job.scan)


def failures(verification):
    return [check for check in verification.checks if not check.passed]


@given(st.lists(st.integers(2, 1 << 24), max_size=6))
def test_both_sides_of_each_power_of_two_and_each_constant_are_tried(constants):
    key, rest = (space := ShapeSpace(GPT2, constants)).for_scan()
    shapes = [*key, *rest]
    assert all(map(space.holds, shapes)) and len(set(shapes)) == len(shapes) < 700
    for size, most in ((lambda s: s.B, 32), (lambda s: s.T, 1024)):
        thresholds = [n for n in (*constants, *(1 << power for power in range(11))) if n <= most]
        wanted = {n + step for n in thresholds for step in (-1, 0, 1)} - {0, most + 1}
        assert wanted <= set(map(size, shapes))
    tokens = [shape.tokens for shape in key]
    for rows in (n // width for n in constants for width in (1, 768, 3072) if 1 <= n // width < 10368):
        assert any(rows < count <= rows + 32 for count in tokens)
        assert any(rows - 32 <= count <= rows for count in tokens)


def test_constants_are_found_through_names_helpers_and_kernels():
    source = """
    namespace limits { constexpr int middle{150}; }
    __attribute__((global)) void kernel(float* out, int T) { float kept[384]; if (T > 700) out[5] = 1.5f; }
    bool fits(int rows, int most) { return rows <= most; }
    void unrelated(int rows) { if (rows > 999) return; }
    void matmul_forward(float* out, int B, int T) {
        const int limit = limits::middle + 1;
        switch (B) { case 24: return; }
        if (B * T <= (3 * 7) || T == limit || fits(T, 90)
            || std::min(T, 300) % 80) kernel<<<1, 256>>>(out, T);
    }
    """
    found = size_constants(source, "matmul_forward")
    assert (set(found[:5]), set(found[5:])) == ({24, 21, 151, 300, 80}, {384, 700, 90})


@pytest.mark.nvcc
def test_a_build_shows_each_ops_kernels_and_the_constants_behind_its_macros(workspace):
    header = workspace / "kernels" / "gelu.cuh"
    text = header.read_text().replace(
        "    const unsigned threads", "    if (N > MOST) return;\n    const unsigned threads"
    )
    header.write_text(f"#define ROWS 77\n#define MOST (ROWS * 3072)\n{text}")
    paths = code_paths(build_variants(workspace, ["req_3"])["req_3"])
    assert paths.constants["gelu"] == [77 * 3072]
    assert paths.names_of(paths.kernels["gelu"]) == ["`gelu_forward_kernel`"] and not paths.kernels["forward"]
    assert paths.names_of(paths.with_shared_memory) == ["`layernorm_kernel`"]


def test_a_scan_gives_the_encoder_every_token(job, monkeypatch):
    met, make = set(), OpChecker.op_case

    def op_case(self, case):
        made = make(self, case)
        met.update(made.weights["inp"].flatten().tolist())
        return made

    monkeypatch.setattr(OpChecker, "op_case", op_case)
    model = replace(GPT2, layers=1, heads=2, channels=32)
    assert not failures(verified(job("", ["encoder"], model)))
    assert met == set(range(GPT2.vocab))


def test_a_path_for_few_rows_is_found_and_its_kernel_named(job):
    verification = verified(job("few-rows", ["matmul"]))
    first, *others = failures(verification)
    assert (first.shape, first.suspects, len(others)) == (Shape(1, 1), ["few_rows"], 2)
    assert "the bias is left out" in first.cause and "just those with B×T from 1 to 8" in first.describe()
    assert {scan.site for scan in verification.scans if scan.wrong} == {"qkv", "attproj", "fc", "fcproj"}


def test_a_kernel_that_no_case_launched_is_searched_for_and_else_named(job):
    assert not failures(verified(job("lucky-multiple", ["matmul"])))
    paths = CodePaths(kernels={"matmul": [*TILES, "lucky_multiple", "dead"], "gelu": ["not asked for"]})
    verification = verified(job("lucky-multiple", ["matmul"], paths=paths))
    assert failures(verification)[0].suspects == ["lucky_multiple"]
    assert verification.unlaunched == ["dead"]


def test_each_kernel_gets_the_cheapest_visit(job):
    visits = verified(job("", ["matmul"], paths=CodePaths(kernels={"matmul": TILES}))).visits
    found = [(visit.kernels, visit.call.site, visit.call.shape.tokens) for visit in visits]
    assert found == [(["small_tiles"], "attproj", 1), (["large_tiles"], "attproj", 65)]


@pytest.mark.slow
def test_a_stale_copy_of_the_weights_is_the_matmuls_fault(job):
    wrong = {check.op: check for check in reversed(failures(verified(job("stale-weights"))))}
    assert "the weights of an earlier call" in wrong["matmul"].mistake.what
    assert wrong["forward"].cause == "the fault in matmul"


@pytest.mark.slow
def test_a_copy_of_the_weights_for_each_address_is_right(job):
    assert not failures(verified(job("copies-weights")))


def test_an_error_that_does_not_repeat_is_no_loss_of_accuracy(job):
    (wrong,) = failures(verified(job("strikes-once", ["residual"])))
    assert (wrong.varies, wrong.symptom, wrong.cause) == (True, Symptom.WRONG_VALUES, UNSTEADY)
    assert "within the course's limits" not in wrong.describe() and "rows 128-128" in wrong.problem


def test_an_error_that_repeats_is_no_race(job):
    assert {check.varies for check in failures(verified(job("one-value", ["residual"])))} == {False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ("fused-epsilon", ["(small activations)", "epsilon is wrong"]),
        ("fused-without-maximum", ["(large scores)", "subtract the whole row's maximum"]),
    ],
)
def test_fused_code_gets_hard_inputs_and_is_judged_by_its_values_even_in_tf32(job, bug, words):
    (wrong,) = failures(verified(job(bug, precision="tf32")))
    assert wrong.op == "forward" and [word for word in words if word not in wrong.describe()] == []


@pytest.mark.slow
@pytest.mark.parametrize(("method", "site"), [(Method.GLOBALS, WITH_CACHE), (Method.OWN_LOOP, "a model of")])
def test_one_lost_key_does_not_hide_in_tf32s_limit(job, method, site):
    first = failures(verified(job("batches-lose-a-key", precision="tf32", method=method)))[0]
    assert first.site.startswith(site) and "B from 9 to 32" in first.extent


@pytest.mark.slow
@pytest.mark.parametrize("habit", ["own-position", "own-offset"])
def test_a_cache_with_habits_of_its_own_passes_the_scan(job, habit):
    verification = verified(job(habit, method=Method.GLOBALS))
    assert not failures(verification) and any(scan.site == WITH_CACHE for scan in verification.scans)


@pytest.mark.slow
def test_a_crash_in_a_scan_is_named_and_costs_no_other_op_its_scan(job, tmp_path):
    verification = verify(job("crashes-above-16"), tmp_path / "out", timeout_s=60)
    (crash,) = failures(verification)
    assert (crash.op, crash.symptom, crash.shape.B) == ("attention", Symptom.CRASH, 17)
    assert {"matmul", "encoder"} <= {scan.op for scan in verification.scans}


@pytest.mark.slow
@pytest.mark.parametrize(("bug", "wrong"), [("", []), ("fused-epsilon", ["small activations"])])
def test_a_model_of_fixed_sizes_is_scanned_and_given_hard_inputs_at_full_size(job, tmp_path, bug, wrong):
    model = replace(TINY, vocab=1200, padded_vocab=1280, max_positions=64)
    fixed = job(f"fixed-vocabulary + {bug}", model=model, precision="tf32")
    verification = verify(fixed, tmp_path / "out", timeout_s=60)
    assert [check.site for check in failures(verification)] == wrong
    assert next(scan.site for scan in verification.scans if scan.op == "forward") == "forward"


@pytest.mark.slow
@pytest.mark.parametrize("bug", ["", "batches-lose-a-key"])
def test_a_cache_that_only_the_model_can_drive_is_scanned_through_the_model(job, tmp_path, bug):
    driven = job(f"model-drives-cache + {bug}", method=Method.GLOBALS)
    verification = verify(driven, tmp_path / "out", timeout_s=60)
    assert {check.op for check in failures(verification)} == ({"generate"} if bug else set())


@pytest.mark.slow
def test_a_kernel_that_only_a_cached_call_launches_gets_a_visit(job):
    paths = CodePaths(kernels={"attention": ["split_decode"]})
    (visit,) = verified(job("", method=Method.GLOBALS, paths=paths)).visits
    assert (visit.kernels, visit.phase, visit.shape) == (["split_decode"], "decode", Shape(2, 65, 2))


def test_the_search_for_a_nan_leaves_no_false_stray_write(job):
    found = failures(verified(job("reads-a-row-too-many", ["matmul"])))
    assert "it reads outside `inp`" in found[0].cause
    assert {check.symptom for check in found} == {Symptom.WRONG_VALUES}


@pytest.mark.slow
def test_a_fault_at_other_shapes_is_not_blamed_for_a_wrong_pass(job):
    wrong = {check.op: check for check in reversed(failures(verified(job("few-rows + wrong-bias"))))}
    assert wrong["matmul"].scanned and "look at gpt2.cuh" in wrong["forward"].cause


def test_a_difference_that_only_the_scan_meets_is_excused_openly(job):
    verification = verified(job("few-rows", ["matmul"]).model_copy(update={"changes_output": True}))
    assert any(check.excused for check in verification.checks) and not failures(verification)
    assert not any(Shape(1, 1) in scan.right for scan in verification.scans if scan.site == "fc")


def test_a_small_gpu_leaves_out_the_largest_shapes_and_says_which(job):
    room = bytes_needed(VerifyCase("gelu", "gelu", Shape(8, 128), 16), TINY)
    verification = verified(job("", ["gelu"], memory_bytes=room))
    assert Shape(32, 128) in verification.too_large and not failures(verification)
    assert not {shape for scan in verification.scans for shape in scan.right} & set(verification.too_large)


def test_only_some_forms_of_a_template_are_counted():
    forms = [f"_Z4tileILi{size}EEvPf" for size in (16, 32, 64)]
    paths = CodePaths(kernels={"matmul": forms, "gelu": ["_Z4geluPf"]})
    assert paths.names_of([forms[0], "_Z4geluPf"]) == ["`gelu`", "`tile` (1 of its 3 forms)"]
