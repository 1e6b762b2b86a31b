"""Milestone 3's rules on real builds: the example's overlays, and some that are not what they say."""

import shutil

import pytest
from team_workspaces import REPOSITORY, TESTS, build_variants, copy

from gpt2_prof.core import Variant
from gpt2_prof.rules.basis import measured_against
from gpt2_prof.rules.judge import judge
from gpt2_prof.rules.technique_use import use_of
from gpt2_prof.techniques import TECHNIQUES
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.padding import pads
from gpt2_prof.workspace.assignment import load_assignment
from gpt2_prof.workspace.config import Config, OverlayConfig
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace

pytestmark = pytest.mark.nvcc
EXAMPLE = REPOSITORY / "examples" / "first_attempt"
SHOWN = {
    "req_0": {"tiling", "padding"},  # its attention pads
    "req_4": {"flash-attention"},
    "op_8": {"constant-memory"},
    "op_9": {"restrict"},
    "op_11": {"swizzling"},
    "op_12": {"padding"},
    "op_13": {"host-alignment"},
    "op_17": {"cp-async"},
    "op_18": {"block-order"},
    "split_atomic": {"split-k"},
    "mma": {"raw-mma", "tensor-cores"},
    "gemm": {"cutlass"},
    "gemm_gelu": {"fused-epilogue"},  # it builds on gemm
    "rowwise": set(),
    "near_misses": set(),
}


def derive(root, source, target, *edits):
    text = (root / source).read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (root / target).parent.mkdir(exist_ok=True)
    (root / target).write_text(text)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("techniques")
    copy(EXAMPLE, root)
    copy(TESTS / "faults" / "techniques", root)
    copy(root / "kernels_gemm", root / "kernels_gemm_gelu")
    derive(
        root,
        "gpt2.cuh",
        "kernels_gemm_gelu/gpt2.cuh",
        ("matmul_forward(a.fch", "run_gemm<cutlass::GELU>(a.gelu"),
        ("gelu_forward(a.gelu, a.fch, B * T * 4 * C);", ""),
    )
    # An extra row is no padding, an XOR that switches buffers is no swizzle, an unread constant is not
    # used, a qualifier on the host reaches no kernel, and a flat grid keeps the blocks' order.
    derive(
        root,
        "kernels_req_0/matmul.cuh",
        "kernels_near_misses/matmul.cuh",
        ("inp_tile[TILE][TILE_K]", "inp_tile[2][TILE + 1][TILE_K]"),
        ("k0 = 0; k0 < K; k0 += TILE_K", "k0 = 0, side = 0; k0 < K; k0 += TILE_K, side ^= 1"),
        ("inp_tile[r]", "inp_tile[side][r]"),
        ("inp_tile[threadIdx", "inp_tile[side][threadIdx"),
        ("// A block of", "__constant__ float unread[64];\n// In the order of a flat grid, a block of"),
        ("matmul_forward(float* out", "matmul_forward(float* __restrict__ out"),
        ("blockIdx.x * TILE", "blockIdx.x % CEIL_DIV(N, TILE) * TILE"),
        ("blockIdx.y * TILE", "blockIdx.x / CEIL_DIV(N, TILE) * TILE"),
        ("CEIL_DIV(OC, TILE), ", "CEIL_DIV(OC, TILE) * "),
    )
    build_variants(root, ["baseline", *SHOWN])
    return root


def built(root, name, **settings):
    overlays = {name: OverlayConfig(**settings)} if settings else {}
    project = Project(root, Config(overlays=overlays), root)
    workspace, assignment = Workspace.open(project, root), load_assignment(project)
    against = measured_against([Variant.named(name)], workspace, assignment)[-1].against
    builds = build_variants(root, list(dict.fromkeys([name, against, "baseline"])))
    assert builds[name].ok, builds[name].errors
    return builds[name], builds["baseline"], workspace, assignment, builds[against]


def verdicts(root, name, **settings):
    return {result.rule: result for result in judge(*built(root, name, **settings))}


@pytest.mark.parametrize("name", SHOWN)
def test_a_build_shows_its_own_techniques_and_no_other(root, name):
    build, baseline, _, _, basis = built(root, name)
    inspection = Inspection(build, root / f"kernels_{name}", [basis, baseline])
    answers = {key: use_of(technique, inspection) for key, technique in TECHNIQUES.items()}
    # Whether these two count depends on the op, which the title's check looks at as well.
    incidental = {"tiling", "reduction"} - SHOWN[name]
    assert {key for key, (answer, _) in answers.items() if answer == "yes"} - incidental == SHOWN[name]


@pytest.mark.parametrize("name", ["req_4", "op_8", "op_9", "op_11", "op_12", "op_13", "op_17", "op_18"])
def test_the_examples_pass_without_a_warning(root, name):
    assert {result.level for result in verdicts(root, name).values()} == {"pass"}


@pytest.mark.parametrize(
    ("name", "titled", "seems", "level"),
    [
        ("op_12", "swizzling", "padding", "warning"),
        ("op_11", "padding", "swizzling", "warning"),
        ("op_8", "kv-cache", "constant-memory", "warning"),
        ("op_9", "constant-memory", "restrict", "warning"),
        ("op_17", "block-order", "cp-async", "warning"),
        ("op_13", "split-k", "host-alignment", "warning"),
        ("gemm", "fused-epilogue", "cutlass", "failure"),
    ],
)
def test_a_title_that_the_build_contradicts_is_named(root, name, titled, seems, level):
    found = verdicts(root, name, technique=titled)
    assert (found[titled].level, found["title"].level) == (level, "warning")
    assert f'`[overlays.{name}]` and `technique = "{seems}"`' in found["title"].message
    corrected = verdicts(root, name, technique=seems)
    assert corrected[seems].level == "pass" and "title" not in corrected


def test_the_instruction_is_recorded(root):
    found = verdicts(root, "mma", technique="raw-mma")["raw-mma"]
    assert (found.use, found.mma_shapes, found.formats) == ("used", ["m16n8k8"], ["TF32"])


def test_padding_is_not_taken_for_swizzling_where_it_comes_with_a_new_kernel(root):
    found = verdicts(root, "op_12", technique="swizzling", against="baseline")
    assert 'technique = "padding"' in found["title"].message
    assert found["title"].technique == "padding"


def test_a_folder_without_a_title_is_told_what_it_seems_to_be(root):
    assert 'technique = "split-k"' in verdicts(root, "split_atomic")["title"].message


@pytest.mark.parametrize(
    ("name", "technique", "level", "words"),
    [
        ("rowwise", "flash-attention", "warning", "stages no tile"),
        ("near_misses", "cp-async", "failure", "has no cp.async"),
        ("near_misses", "constant-memory", "failure", "reads nothing from constant memory"),
        ("near_misses", "restrict", "warning", "not to the parameters of a kernel"),
        ("op_17", "padding", "warning", "but so does op_12's kernel"),
        ("mma", "raw-mma", "pass", "mma.sync m16n8k8 in TF32, and ldmatrix"),
        ("gemm", "cutlass", "pass", "128x64x16"),
    ],
)
def test_verdict(root, name, technique, level, words):
    found = verdicts(root, name, technique=technique)[technique]
    assert (found.level, words in found.message) == (level, True), found.message


@pytest.mark.parametrize(
    ("script", "level"),
    [
        (None, "failure"),
        ("\n", "failure"),  # as `check --submission` has it
        ("for tile in (16, 32):\n    print(tile)\n", "pass"),
        ("for tile in (16, 32)\n    print(tile)\n", "warning"),
        ("# for each tile\nprint(16)\n", "warning"),
    ],
)
def test_a_sweep_needs_its_script_but_may_keep_the_kernels(root, script, level):
    shutil.rmtree(root / "kernels_op_7", ignore_errors=True)
    (root / "kernels_op_7").mkdir()
    if script:
        (root / "kernels_op_7" / "sweep.py").write_text(script)
    found = verdicts(root, "op_7")
    assert found["configuration-sweep"].level == level
    assert found["changes"].level == ("failure" if level == "failure" else "pass")


def test_a_merged_overlay_is_told_so_and_an_unedited_copy_still_fails(tmp_path):
    copy(EXAMPLE, tmp_path)
    for overlay in ("kernels", "kernels_op_17"):
        copy(tmp_path / "kernels_op_12", tmp_path / overlay)
    found = verdicts(tmp_path, "op_12")
    assert list(found) == ["changes"] and found["changes"].level == "warning"
    assert (found["changes"].merged, found["changes"].flag) == (True, "--baseline")
    assert "already merged into the root: kernels/ has the same matmul.cuh" in found["changes"].message
    assert verdicts(tmp_path, "op_17")["changes"].level == "failure"


def test_in_a_stack_each_overlay_is_judged_by_what_is_left_of_it(root):
    found = verdicts(root, "op_11+op_12+op_8")
    assert "later overlays replace" in found["swizzling"].message
    assert found["padding"].level == found["constant-memory"].level == "pass"


def test_our_split_k_is_recognised():
    assert verdicts(REPOSITORY, "op_10")["split-k"].level == "pass"


ARRAYS = {
    "s[32][33]": "yes",
    "s[ROWS][WIDTH + PAD]": "yes",
    "s[ROWS * (WIDTH + 1)]": "yes",
    "s[2][ROWS][STRIDE]": "yes",
    "s[ROWS][WIDTH + NONE]": "no",
    "s[ROWS + 1][WIDTH]": "unsure",
    "s[ROWS * WIDTH + 1]": "unsure",
    "s[ROWS][WIDTH + 8]": "unsure",
    "s[24][24]": "unsure",
}


def test_padding_is_read_from_the_declaration(root):
    lines = ["#define ROWS 64", "#define WIDTH 8", "#define PAD 4", "#define NONE 0"]
    lines.append("constexpr int STRIDE = WIDTH + PAD;")
    body = "float* p = (float*)s; p[threadIdx.x] = *x; __syncthreads(); *out = p[(int)*x];"
    for number, array in enumerate(ARRAYS):
        lines.append(
            f"__global__ void k{number}(float* out, float* x) {{ __shared__ float {array}; {body} }}"
        )
    launches = "".join(f"k{number}<<<1, 32>>>(out, inp);" for number in range(len(ARRAYS)))
    lines.append(f"void gelu_forward(float* out, float* inp, int N) {{ {launches} }}\n")
    (root / "kernels_arrays").mkdir()
    (root / "kernels_arrays" / "gelu.cuh").write_text("\n".join(lines))
    build, baseline, *_ = built(root, "arrays")
    inspection = Inspection(build, root / "kernels_arrays", [baseline])
    answers = {kernel.name: pads(inspection, kernel)[0] for kernel in inspection.kernels}
    assert {array: answers[f"k{number}"] for number, array in enumerate(ARRAYS)} == ARRAYS
