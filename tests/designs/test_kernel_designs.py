"""Designs that are read from source alone, and what is left unsaid where the source doesn't settle it."""

import pytest
from design_kernels import MATMUL, NORM, TENSOR, TILED, design, edited

from gpt2_prof.analysis.design import design_at, design_in
from gpt2_prof.analysis.design_calls import SizedCall
from gpt2_prof.analysis.design_facts import Combining
from gpt2_prof.analysis.design_names import template_sizes
from gpt2_prof.core import ModelConfig, Shape
from gpt2_prof.report.designs.describe import kernel_text
from gpt2_prof.source.queries import Code

STAGE_LEFT = "left[n / DEPTH][n % DEPTH] = a[n / DEPTH * K + k0 + n % DEPTH];"
STAGE_RIGHT = "right[n % DEPTH][n / DEPTH] = b[n / DEPTH * K + k0 + n % DEPTH];"
TWO_BUFFERS = (
    ("left[ROWS]", "left[2][ROWS]"),
    ("right[DEPTH]", "right[2][DEPTH]"),
    ("left[n", "left[k0 / DEPTH % 2][n"),
    ("right[n", "right[k0 / DEPTH % 2][n"),
    ("left[y + i][k] * right[k]", "left[k0 / DEPTH % 2][y + i][k] * right[k0 / DEPTH % 2][k]"),
)


def line_of(text, code):
    return text[: text.index(code)].count("\n") + 1


def test_a_tiled_product():
    found = design(TILED)
    assert kernel_text(found) == (
        "A block of 128 threads computes a 32×64 tile, staging 32×16 and 64×16 slices of the operands in "
        "shared memory; each thread keeps 4×4 sums in registers."
    )
    assert found.shared_bytes == 4 * (32 * 16 + 16 * 64)
    assert [(tile.name, tile.source) for tile in found.tiles] == [("left", "a"), ("right", "b")]
    assert found.restricted == ["a"]
    assert found.sums.place.line == line_of(TILED, "float sums")
    assert found.multiplies_at.line == line_of(TILED, "sums[i][j] +=")


def test_padding_is_found_through_a_template_argument():
    assert [tile.padding for tile in design(edited(TILED, ("product<0>", "product<4>"))).tiles] == [4, 0]


def test_padding_counts_the_tiles_own_values_when_wider_ones_are_copied():
    copy = (
        "*(int4*)&left[id / 4][id % 4 * 8] = *(const int4*)&((const half*)a)[id / 4 * K + k0 + id % 4 * 8];"
    )
    text = edited(TILED, ("float left[ROWS][DEPTH + PAD]", "half left[ROWS][32 + 8]"), (STAGE_LEFT, copy))
    assert design(text).tiles[0].padding == 8


def test_a_swizzle_is_an_xor_in_a_tiles_index():
    swizzled = edited(TILED, ("[n % DEPTH] = a", "[(n ^ n / DEPTH) % DEPTH] = a"))
    assert [bool(tile.swizzle) for tile in design(swizzled).tiles] == [True, False]
    toggled = edited(TILED, *TWO_BUFFERS, ("k0 / DEPTH % 2", "k0 / DEPTH % 2 ^ 1"))
    assert not any(tile.swizzle for tile in design(toggled).tiles)


@pytest.mark.parametrize(
    "copy",
    [
        "__pipeline_memcpy_async(&TO, &FROM, 4);",
        'asm("cp.async.ca.shared.global [%0], [%1], 4;"'
        ' :: "r"((unsigned)__cvta_generic_to_shared(&TO)), "l"(&FROM));',
    ],
)
def test_asynchronous_copies_into_two_buffers(copy):
    to, origin = STAGE_LEFT.removesuffix(";").split(" = ")
    text = edited(TILED, (STAGE_LEFT, copy.replace("TO", to).replace("FROM", origin)), *TWO_BUFFERS)
    assert kernel_text(design(text)).endswith("`cp.async` fills two buffers in turn.")


def test_two_steps_in_one_trip_are_not_taken_for_a_deeper_slice():
    start, end = TILED.index("        for (int n = id"), TILED.index("    }\n    for (int i")
    step = edited(TILED[start:end], *TWO_BUFFERS[2:])
    twice = TILED[:start] + step + "k0 += DEPTH;\n" + step + TILED[end:]
    found = design(edited(twice, *TWO_BUFFERS[:2]))
    assert found.output.size == (32, 64)
    assert found.step is None


def test_one_staged_operand_gives_no_depth():
    text = edited(
        TILED, (STAGE_RIGHT, ";"), ("right[k][x + j]", "b[(x + j) * K + k0 + k]"), ("DEPTH 16", "DEPTH 48")
    )
    assert "staging `a` in shared memory" in kernel_text(design(text))


def test_split_k():
    text = edited(
        TILED,
        ("k0 = 0; k0 < K;", "k0 = blockIdx.z * K / 4; k0 < (blockIdx.z + 1) * K / 4;"),
        ("B * T / ROWS)", "B * T / ROWS, 4)"),
        ("out[(", "atomicAdd(&out[("),
        ("] = sums[i][j];", "], sums[i][j]);"),
    )
    assert (
        "Four blocks share each tile's inner dimension, and add their sums with `atomicAdd`."
        in kernel_text(design(text))
    )


@pytest.mark.parametrize("grid", ["OC / COLS / 2, B * T / ROWS", "OC / COLS, B * T / ROWS, 2"])
def test_no_tile_is_claimed_unless_the_grid_covers_the_output_once(grid):
    found = design(edited(TILED, ("OC / COLS, B * T / ROWS", grid)))
    assert (found.output, found.splits, found.threads) == (None, None, 128)


@pytest.mark.parametrize(
    "edit",
    [
        ("#define DEPTH 16", "#ifdef DEEP\n#define DEPTH 32\n#else\n#define DEPTH 16\n#endif"),
        ("    float sums", "#if FAST\n    y = 0;\n#endif\n    float sums"),
        ("    float sums", "    Helper helper; helper.fill(out);\n    float sums"),
        ("    float sums", "    if (UNDEFINED > 1) return;\n    float sums"),
        ("    float sums", "    while (id >= 0) x += 0;\n    float sums"),
        ("float sums[4][4] = {};", "float sums[4][4] = {{;"),
    ],
)
def test_code_that_is_not_understood_gets_no_sentence(edit):
    assert kernel_text(design(edited(TILED, edit))) == ""


def test_the_compilers_macros_win():
    text = edited(TILED, ("#define DEPTH 16", "#ifndef DEPTH\n#define DEPTH 16\n#endif"))
    assert design(text, macros={"DEPTH": "8"}).step.depth == 8


def test_a_file_that_the_model_does_not_include_is_no_rival():
    texts = {
        "gpt2.cuh": '#include "kernels/matmul.cuh"',
        "kernels/old.cuh": TENSOR,
        "kernels/matmul.cuh": TILED,
    }
    assert design_in(Code(texts), "product").output.size == (32, 64)


def test_tensor_cores():
    assert kernel_text(design(TENSOR)) == (
        "Each warp computes a 16×16 tile with WMMA on 16×16×8 TF32 fragments, loaded straight from global "
        "memory; a block of two warps covers 32×16."
    )


def test_fragments_in_a_branch_that_is_never_taken_do_not_count():
    text = edited(TENSOR, ("wmma::mma_sync", "if (K % 5 == 0) wmma::mma_sync"))
    assert design(text).fragment is None


@pytest.mark.parametrize(
    ("reduction", "ways"),
    [
        (
            """parts[id] = sum; __syncthreads();
            for (int step = 64; step; step >>= 1) {
                if (id < step) parts[id] += parts[id + step];
                __syncthreads();
            }""",
            {Combining.TREE},
        ),
        (
            """for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
            if (id % 32 == 0) parts[id / 32] = sum;""",
            {Combining.SHUFFLES, Combining.PARTIALS},
        ),
        ("atomicAdd(parts, sum);", {Combining.ATOMICS}),
        ("sum = __shfl_sync(~0u, sum, 0);", set()),
    ],
)
def test_how_a_reduction_combines(reduction, ways):
    found = design(NORM % reduction, "norm")
    assert set(found.combining) == ways
    assert kernel_text(found).startswith("A block of 128 threads takes one row")


def test_constant_memory_is_what_the_kernel_reads():
    text = "__constant__ float gains[768], unused[4];" + NORM % "sum *= gains[id];"
    assert list(design(text, "norm").constants) == ["gains"]


def test_a_kernel_that_nothing_launches():
    assert kernel_text(design(MATMUL % "")) == ""


def test_sizes_among_template_arguments():
    code = Code({"tile.cuh": "template <int Stages, int BM, int BN, int Warps> struct Plan {};"})
    assert template_sizes(code, "void k<Plan<(int)3, (int)128, (int)64, (int)4>>(float *)") == {
        "stages": 3,
        "rows": 128,
        "cols": 64,
    }


GUARDED = (
    """
__global__ void product(float* out, const float* a, const float* b, int M, int N, int K) {
    int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < K; k++) sum += a[row * K + k] * b[col * K + k];
    if (row < M && col < N) out[row * N + col] = sum;
}
"""
    + MATMUL
    % (
        "if (B * T < 64) product<<<dim3(OC / 16, (B * T + 15) / 16), dim3(16, 16)>>>"
        "(out, inp, weight, B * T, OC, C);"
    )
)


def test_a_kernel_for_small_sizes_has_its_whole_tile():
    assert design(GUARDED).output.size == (16, 16)


@pytest.mark.parametrize(("shape", "tile"), [(Shape(1, 16), (16, 16)), (Shape(4, 1), None)])
def test_a_tile_that_the_matrix_cuts_short_is_not_given(shape, tile):
    call = SizedCall(Code({"kernels/matmul.cuh": GUARDED}), "matmul", shape, ModelConfig())
    output = design_at(call, call.launches[0]).output
    assert (output and output.size) == tile
