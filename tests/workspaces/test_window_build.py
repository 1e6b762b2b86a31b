"""Windowed attention builds wherever the course's own test of it would."""

import shutil

import pytest
from team_workspaces import REPOSITORY, build_variants, copy

from gpt2_prof.ops import local_attention

pytestmark = [pytest.mark.nvcc, pytest.mark.slow]

EXAMPLE = REPOSITORY / "examples" / "first_attempt"
IN_THE_MODEL = """
#define TILE_WIDTH 16
constexpr int WARPS = 4;
struct Tile { float value; };
__device__ inline float warp_sum(float x) { return x; }
"""
IN_THE_WINDOW = """
const int TILE_WIDTH = 32;
constexpr int WARPS = 2;
struct Tile { int index; };
template <int STEP = 1> __device__ float twice(float x) { return 2 * x; }
__device__ inline float warp_sum(float x) { return twice(x) + Tile{WARPS + TILE_WIDTH}.index; }
#define model 0
"""


def test_names_that_it_shares_with_the_models_other_headers_do_not_clash(tmp_path):
    for folder in ("kernels", "utils", "kernels_req_5"):
        copy(EXAMPLE / folder, tmp_path / folder)
    shutil.copy(EXAMPLE / "gpt2.cuh", tmp_path)
    additions = {"kernels/matmul.cuh": IN_THE_MODEL, "kernels_req_5/local_attention.cuh": IN_THE_WINDOW}
    for name, text in additions.items():
        (tmp_path / name).write_text((tmp_path / name).read_text() + text)
    build = build_variants(tmp_path, ["req_5"])["req_5"]
    assert build.ok, build.errors
    kernels = {kernel.name for kernel in build.program.ops[local_attention.NAME].kernels}
    assert kernels == {"permute_kernel", "local_attention_kernel"}
    assert "local_attention_kernel" not in {kernel.name for kernel in build.program.forward.kernels}
