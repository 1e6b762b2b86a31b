"""The rules on real builds. One build is judged as several overlays, since compiling is slow."""

import re
import shutil

import pytest
from team_workspaces import REPOSITORY, TESTS, build_variants, open_workspace, ours

from gpt2_prof.rules.judge import judge
from gpt2_prof.workspace.assignment import load_assignment

pytestmark = pytest.mark.nvcc
REQUIRED = ["req_0", "req_1", "req_2", "req_3"]
SCORES_BY_CUBLAS = (
    "cublasSgemmStridedBatched(cublas_handle, CUBLAS_OP_T, CUBLAS_OP_N, T, T, HS, q, k, HS, T * HS,"
    " q, HS, T * HS, q, att, T, T * T, heads);"
)
MATMUL_BY_CUBLAS = (
    "if (T > 64) cublasSgemm(cublas_handle, CUBLAS_OP_T, CUBLAS_OP_N, OC, B * T, C, bias, weight, C, inp, C,"
    " bias, out, OC);"
)


def edited(root, overlay, header, pattern, replacement):
    text, count = re.subn(pattern, replacement, (root / "kernels" / header).read_text(), count=1)
    assert count
    (root / f"kernels_{overlay}").mkdir(exist_ok=True)
    (root / f"kernels_{overlay}" / header).write_text(text)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = ours(tmp_path_factory.mktemp("rules") / "team repo", TESTS / "faults" / "rules")
    edited(root, "comments", "matmul.cuh", "^", "// Now with tensor cores: mma.sync\n\n\n")
    edited(root, "uncalled", "gelu.cuh", "#endif", "__global__ void better(float* x) { *x = 1; }\n#endif")
    edited(root, "block_size", "gelu.cuh", "threads = 256", "threads = 128")
    edited(root, "scores", "attention.cuh", r"attention_scores_kernel<<<.*", SCORES_BY_CUBLAS)
    edited(root, "fallback", "matmul.cuh", "matmul_forward_kernel<<<", MATMUL_BY_CUBLAS + r" else \g<0>")
    shutil.copy(root / "kernels_scores" / "attention.cuh", root / "kernels_fallback")
    shutil.copytree(root / "kernels_req_3", root / "kernels_layernorm_only")
    (root / "kernels_layernorm_only" / "softmax.cuh").rename(
        root / "kernels_layernorm_only" / "softmax_new.cuh"
    )
    return root


@pytest.fixture(scope="module")
def verdicts(root):
    project, workspace = open_workspace(root)

    def of(variant, judged_as=None, arch="sm_86"):
        assignment = load_assignment(project)
        if judged_as:
            assignment.overlays[variant] = assignment.overlays[judged_as]
        builds = build_variants(root, list(dict.fromkeys(["baseline", variant])), arch=arch)
        assert builds[variant].ok, builds[variant].errors
        return {r.rule: r for r in judge(builds[variant], builds["baseline"], workspace, assignment)}

    return of


@pytest.mark.parametrize("arch", ["sm_86", "sm_90a"])
def test_our_own_kernels_pass_without_a_warning(gpt2prof, arch):
    done = gpt2prof("check", "--arch", arch, cwd=REPOSITORY)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split()[:3] for line in done.stdout.splitlines() if line.startswith(("baseline", "req_"))]
    assert {level for _, _, level in rows} == {"pass"}, done.stdout
    assert {"tiling", "tensor-cores", "cublas", "reduction", "no-cublas"} <= {rule for _, rule, _ in rows}


@pytest.mark.parametrize(
    ("variant", "judged_as", "rule", "level", "words"),
    [
        ("fp16", "req_1", "precision", "failure", "FP16 in half_kernel"),
        ("fp16", "req_0", "precision", "failure", "must use FP32"),
        ("fp16", "req_1", "tensor-cores", "failure", "one kernel only"),
        ("dead_code", "req_1", "tensor-cores", "failure", "live_kernel: has no tensor instruction"),
        ("dead_code", "req_2", "cublas", "failure", "used nowhere"),
        ("dead_code", "req_0", "tiling", "failure", "takes no operand from shared memory"),
        ("dead_code", "req_0", "no-cublas", "pass", "no op reaches"),
        ("dead_code", "req_0", "precision", "pass", "FP32"),
        ("scores", "req_0", "no-cublas", "failure", "attention_forward reaches cublasSgemmStridedBatched"),
        ("scores", "req_1", "no-cublas", "failure", "barred"),
        ("scores", "req_3", "no-cublas", "failure", "barred"),
        ("scores", "req_2", "cublas", "failure", "attention_values_kernel"),
        ("fallback", "req_2", "cublas", "warning", "some calls may go to matmul_forward_kernel"),
        ("fallback", "req_2", "cublas", "warning", "not applied everywhere"),
        ("layernorm_only", "req_3", "reduction", "failure", "one kernel only"),
        ("layernorm_only", "req_3", "unused-files", "warning", "softmax_new.cuh"),
        ("comments", "req_1", "changes", "failure", "changes nothing"),
        ("uncalled", None, "changes", "failure", "changes nothing"),
        ("block_size", None, "changes", "warning", "only host code differs"),
        ("block_size", None, "technique", "warning", "no rule"),
        ("pointer", "req_0", "no-cublas", "warning", "through a pointer"),
        ("pointer", "req_2", "cublas", "warning", "can't tell"),
        ("req_2+req_3", None, "cublas", "pass", "applied everywhere"),
        ("req_2+req_3", None, "reduction", "pass", "applied everywhere"),
        ("req_0+req_2", None, "tiling", "warning", "later overlays replace"),
        ("req_0+req_2", None, "covered-files", "warning", "kernels_req_0/matmul.cuh"),
    ],
)
def test_verdict(verdicts, variant, judged_as, rule, level, words):
    found = verdicts(variant, judged_as)[rule]
    assert (found.level, words in found.message) == (level, True), found.message


def test_a_stack_with_the_cublas_overlay_may_use_cublas(verdicts):
    assert "no-cublas" not in verdicts("req_2+req_3")


def test_only_code_that_can_run_loosens_the_error_limit(root):
    expected = {"dead_code": "fp32", "req_0": "fp32", "fp16": "tf32", "scores": "tf32", "pointer": "tf32"}
    assert {name: build.precision for name, build in build_variants(root, list(expected)).items()} == expected


def test_check_exits_1_on_a_broken_rule_and_on_a_broken_build(gpt2prof, workspace):
    shutil.rmtree(workspace / "kernels_req_1")
    shutil.copytree(TESTS / "faults" / "rules" / "kernels_fp16", workspace / "kernels_req_1")
    (workspace / "kernels_req_3" / "softmax.cuh").write_text("\nvoid softmax_forward(nonsense x);\n")
    done = gpt2prof("check", "req_1", "req_3", "--arch", "sm_86", cwd=workspace)
    assert done.returncode == 1
    assert "failed: req_1, req_3" in done.stderr
    assert "must use TF32" in done.stdout
    assert "kernels_req_3/softmax.cuh(2)" in done.stdout


def test_check_warns_of_a_required_overlay_that_is_absent(gpt2prof, workspace):
    for overlay in REQUIRED:
        shutil.rmtree(workspace / f"kernels_{overlay}")
    done = gpt2prof("check", "--arch", "sm_86", cwd=workspace)
    assert done.returncode == 0, done.stderr
    assert all(f"asks for kernels_{overlay}/" in done.stdout for overlay in REQUIRED)
