"""Each kind of edit reads as a person would write it, and leaves alone the code that it can't follow."""

import re
from difflib import ndiff
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_kernels import (
    BLOCKS_FIRST,
    FILE,
    FLAT_TILES,
    HELPER_TWICE,
    KINDS,
    ROWS_ALONG_X,
    ROWS_FIRST,
    SAMPLES,
    SQUARE_TILES,
    TREE,
    WARP_TAIL,
    WASTEFUL_HOST,
    edits_of,
    op,
    row_sums,
)

from gpt2_prof.source.edits import rewritten


def edited(kinds, text, warp=False):
    firsts = [edits_of(kind, text, warp)[0] for kind in kinds.split()]
    replacements = sorted(own for edit in firsts for own in edit.replacements[FILE])
    assert all(a.end <= b.start for a, b in pairwise(replacements))
    return rewritten(text, replacements)


def added(kind, text, warp=False):
    lines = ndiff(text.splitlines(), edited(kind, text, warp).splitlines())
    return [line[2:].partition("//")[0].strip() for line in lines if line.startswith("+")]


def host(body):
    return f"void op(float* out, int N) {{\n{body}\n}}\n"


def tile(declaration, *statements, block="dim3(32, 32)"):
    lines = (f"__shared__ {declaration};", "int tx = threadIdx.x, ty = threadIdx.y;", *statements)
    return op("".join(f"\n    {line}" for line in lines) + "\n", f"kernel<<<1, {block}>>>")


ALL_REPAIRED = """cublasHandle_t cublas_handle;

__global__ void kernel(float* __restrict__ out, const float* __restrict__ a, int N) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) out[i] = 0.5f * tanhf(a[i]);
}

void op(float* out, const float* a, int N) {
    static float* scratch = nullptr;
    static size_t scratch_capacity = 0;
    if (scratch_capacity < N * sizeof(float)) {
        cudaCheck(cudaFree(scratch));
        scratch_capacity = N * sizeof(float);
        cudaCheck(cudaMalloc((void**)&scratch, scratch_capacity));
    }
    kernel<<<CEIL_DIV(N, 256), 256>>>(scratch, a, N);

    cublasHandle_t handle = cublas_handle;
    cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH);
    for (int i = 0; i < 2; i++) {
        cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, N, 1, 1, &one, scratch, N, a, 1, &one, out, N);
    }
}
"""


@pytest.mark.parametrize(
    ("old", "new"), [("", ""), ("\n", "\r\n"), ("    ", "\t"), ("    ", "  "), ("op(", "/* é */ op(")]
)
def test_all_kinds_compose_in_the_files_own_style(old, new):
    kinds = "handle tf32 buffer synchronize printf float restrict"
    assert edited(kinds, WASTEFUL_HOST.replace(old, new)) == ALL_REPAIRED.replace(old, new)


def test_both_barriers_of_a_tile_loop_go_where_they_belong():
    head, _, tail = SQUARE_TILES.rpartition("        __syncthreads();\n")
    assert edited("barrier", head + tail) == SQUARE_TILES
    assert edited("barrier", SQUARE_TILES.replace("        __syncthreads();\n", "")) == SQUARE_TILES


def test_a_trees_barrier_goes_outside_its_branch():
    broken = TREE.replace("        __syncthreads();\n", "")
    assert edited("barrier", broken) == TREE
    # A small run shows the race within one warp, though the first stride reaches another.
    assert edited("barrier", broken, warp=True) == TREE
    assert added("barrier", broken.replace("= 64", "= 32"), warp=True) == ["__syncwarp();"]


@pytest.mark.parametrize("gap", [" ", "\n        "])
def test_a_loop_without_braces_gets_them(gap):
    step = "if (tid < stride) s[tid] += s[tid + stride];  // race 1"
    broken = row_sums(f"\n    for (int stride = 64; stride > 0; stride /= 2){gap}{step}\n")
    assert edited("barrier", broken) == TREE


def test_an_unrolled_warp_leaves_out_its_upper_lanes():
    assert added("barrier", WARP_TAIL, warp=True)[:3] == [
        "__syncwarp();",
        "if (tid < 16) s[tid] += s[tid + 16];",
        "__syncwarp();",
    ]


def test_a_helper_that_is_called_twice_gets_a_barrier_between_the_calls():
    assert re.search(r"first = .*\n    __syncthreads\(\);\n    float second", edited("barrier", HELPER_TWICE))


@pytest.mark.parametrize(
    "steps",
    [
        "if (tid < 100) {\ns[tid] = 1;  // race 1\nout[tid] = s[99 - tid];  // race 1\n}",
        "if (tid >= K) return;\ns[tid] = 1;  // race 1\nout[tid] = s[99 - tid];  // race 1",
        "for (int i = tid; i < K; i += 128) {\ns[tid] = i;  // race 1\nout[i] = s[99 - tid];  // race 1\n}",
        "for (int d = 1; d < 128; d *= 2) {\nif (tid >= d) s[tid] += s[tid - d];  // race 1\n}",
        "s[tid] = s[127 - tid];  // race 1",
        "#if A\ns[tid] = 1;  // race 1\n#endif\nout[tid] = s[99 - tid];  // race 1",
    ],
)
def test_no_barrier_is_offered_where_some_threads_would_miss_it_or_it_would_not_help(steps):
    assert not edits_of("barrier", row_sums(f"\n{steps}\n"))


def test_only_the_tile_with_conflicts_is_padded():
    text = tile("float p[32][32], q[32][32]", "out[0] = p[ty][K] * q[tx][K];")
    assert added("padding", text) == ["__shared__ float p[32][32], q[32][32 + 1];"]
    assert [edit.summary for edit in edits_of("padding", text)] == [
        f"Pad each row of `q` by {pad}." for pad in ("1 element", "2 elements", "4 elements")
    ]


def test_a_pad_that_does_not_help_is_raised():
    text = tile("float t[32][16 + 16]", "out[0] = t[tx][0];")
    assert added("padding", text) == ["__shared__ float t[32][16 + 17];"]


def test_a_flat_tile_gets_its_new_row_length_in_every_index():
    new = edited("padding", FLAT_TILES)
    assert "a_tile[SIDE * (DEPTH + 2)], b_tile[SIDE * (DEPTH + 2)];" in new
    assert "b_tile[(DEPTH + 2) * r + k]" in new and "b_tile[threadIdx.x * (DEPTH + 2) + k]" in new


@pytest.mark.parametrize(
    ("declaration", "pointer", "expected"),
    [
        ("float t[64][32]", "&t[16][8]", ("float t[64][32 + 4]", "&t[16][8], 32 + 4")),
        ("half t[64][32]", "(half*)t", ("half t[64][32 + 8]", "(half*)t, 32 + 8")),
        ("float t[64 * 32]", "t + K * 32 + 8", ("float t[64 * (32 + 4)]", "t + K * (32 + 4) + 8, 32 + 4")),
    ],
)
def test_a_tile_of_fragments_gets_strides_and_alignment(declaration, pointer, expected):
    text = tile(declaration, f"wmma::load_matrix_sync(f, {pointer}, 32);")
    assert added("padding", text) == [
        f"__shared__ __align__(32) {expected[0]};",
        f"wmma::load_matrix_sync(f, {expected[1]});",
    ]


def test_wide_accesses_stay_aligned():
    text = tile("__align__(16) float t[32][32]", "float4 v = *(float4*)&t[tx][4];")
    assert added("padding", text) == ["__shared__ __align__(16) float t[32][32 + 4];"]


@pytest.mark.parametrize(
    ("declaration", "use"),
    [
        ("float t[32][32]", "helper(t); out[0] = t[tx][0];"),
        ("float t[32][32]", "float* flat = &t[0][0]; out[0] = t[tx][0];"),
        ("float t[32][32]", "((float4*)&t[0][0])[tx] = v; out[0] = t[tx][0];"),
        ("float t[32][32]", "wmma::load_matrix_sync(f, &t[0][0], 16);"),
        ("float t[32 * 32]", "t[tx] = 0; out[0] = t[tx * 32 + ty];"),
        ("float t[32 * 32]", "int below = 2 * 32; out[0] = t[tx * 32 + below];"),
        ("float t[384][32]", "out[0] = t[tx][0];"),  # it takes all of the 48 kB
        ("float t[32][33]", "out[0] = t[tx][0];"),
        ("float t[32][256]", "out[0] = t[ty][tx * 8];"),  # the threads meet within a row
    ],
)
def test_no_padding_is_offered_where_it_would_break_or_not_help(declaration, use):
    assert not edits_of("padding", tile(declaration, use))


def test_each_form_of_swap():
    assert added("swap", ROWS_FIRST) == ["int row = i / N, col = i % N;"]
    assert added("swap", BLOCKS_FIRST) == ["int i = blockIdx.x * blockDim.x + threadIdx.x;"]
    assert added("swap", FLAT_TILES) == ["int r = i / DEPTH, k = i % DEPTH;"]
    assert added("swap", ROWS_ALONG_X) == [
        "int row = blockIdx.y * blockDim.y + threadIdx.y;",
        "int col = blockIdx.x * blockDim.x + threadIdx.x;",
        "dim3 block(8, 32);",
        "dim3 grid(CEIL_DIV(N, block.x), CEIL_DIV(M, block.y));",
    ]
    assert added("swap", SQUARE_TILES) == [
        "__shared__ float b_tile[TILE][TILE + 2];",
        "b_tile[tx][ty] = 0.0f;",
        "if (blockIdx.x * TILE + ty < N && k0 + tx < K) "
        "b_tile[tx][ty] = b[(blockIdx.x * TILE + ty) * K + k0 + tx];",
    ]


@pytest.mark.parametrize(
    "text",
    [
        edited("swap", ROWS_ALONG_X),
        edited("swap", ROWS_FIRST).replace("(out, a, b, M, N, K);", "(out, a, b, M, K / N, K);"),
        ROWS_ALONG_X.replace("b[col]", "__shfl_sync(~0u, b[col], 0)"),
        ROWS_ALONG_X.replace("    kernel<<<", "    other<<<grid, block>>>();\n    kernel<<<"),
        ROWS_ALONG_X.replace("    kernel<<<", "    grid.y += 1;\n    kernel<<<"),
        ROWS_FIRST.replace("a[row * K + col]", "a[i]"),
        FLAT_TILES.replace("int r = i", "sum += i;\nint r = i").replace(
            "a_tile[threadIdx.y", "__shfl_sync(1, 1, 1) + a_tile[threadIdx.y"
        ),
        SQUARE_TILES.replace("dim3(TILE, TILE)", "dim3(TILE, 8)").replace("sum +=", "__syncwarp(), sum +="),
    ],
)
def test_no_swap_is_offered_that_gains_nothing_or_changes_the_work(text):
    assert not edits_of("swap", text)


def test_a_handle_with_settings_stays_the_ops_own():
    text = WASTEFUL_HOST.replace("    for (int i", "    cublasSetStream(handle, stream);\n    for (int i")
    assert added("handle", text) == [
        "static cublasHandle_t handle = nullptr;",
        "if (!handle) cublasCreate(&handle);",
    ]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (
            "cublasSetMathMode(h, CUBLAS_DEFAULT_MATH);\ncublasSgemm(h, N);",
            "cublasSetMathMode(h, CUBLAS_TF32_TENSOR_OP_MATH);",
        ),
        (
            "CHECK(cublasSgemmStridedBatched(h, N));",
            "CHECK(cublasSetMathMode(h, CUBLAS_TF32_TENSOR_OP_MATH));",
        ),
        (
            "cublasGemmEx(h, CUDA_R_32F, N, cublas_compute_type, algo);",
            "cublasGemmEx(h, CUDA_R_32F, N, CUBLAS_COMPUTE_32F_FAST_TF32, algo);",
        ),
    ],
)
def test_each_way_to_ask_for_tf32(call, expected):
    assert added("tf32", host(call)) == [expected]


@pytest.mark.parametrize(
    "body",
    [
        "float* p = nullptr;\nif (N > 4) { cudaMalloc(&p, N); }\nuse(p ? p : out);\ncudaFree(p);",
        "float *p, *q = out;\ncudaMalloc(&p, N);\nuse(p, q);\ncudaFree(p);",
        "float* p;\ncudaMalloc(&p, N);\np += 4;\ncudaFree(p);",
        "float* p;\ncudaMalloc(&p, N++);\ncudaFree(p);",
        "float* p;\ncudaMalloc(&p, N);\nkeep(p);",
    ],
)
def test_no_buffer_is_kept_whose_pointer_means_more(body):
    assert not edits_of("buffer", host(body))


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("synchronize", "  a();\n  // Wait for it\n  cudaDeviceSynchronize();\n  b();", "  a();\n  b();"),
        ("synchronize", "  a(); cudaDeviceSynchronize();", "  a();"),
        ("synchronize", "  if (N) cudaDeviceSynchronize(); else a();", "  if (N) {} else a();"),
        ("synchronize", "  auto status = cudaDeviceSynchronize();", "  auto status = cudaGetLastError();"),
        (
            "printf",
            '  a();\n  if (N) {\n    for (int i = 0; i < N; i++) printf("%d", i);\n    puts("");\n  }',
            "  a();",
        ),
        ("printf", '  if (a()) {\n    puts("here");\n  }', "  if (a()) {\n  }"),
    ],
)
def test_a_removal_takes_what_served_only_that_call(kind, old, new):
    assert edited(kind, host(old)) == host(new)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("synchronize", "cudaStreamCreate(&s);\ncudaDeviceSynchronize();"),
        ("synchronize", "cudaMemcpyAsync(h, out, N, cudaMemcpyDeviceToHost);\ncudaDeviceSynchronize();"),
        ("synchronize", "#ifdef DEBUG\ncudaDeviceSynchronize();\n#endif"),
        ("printf", 'if (N > 9) {\nprintf("N is %d", N);\nexit(1);\n}'),
        ("printf", 'if (status != cudaSuccess) printf("%d", status);'),
        ("printf", 'printf("%d", N++);'),
    ],
)
def test_a_call_that_is_needed_stays(kind, body):
    assert not edits_of(kind, host(body))


def test_doubles_are_followed_into_macros_and_helpers():
    before = "#define SCALE sqrt(2.0 / M_PI)\n__device__ double cube(double x) { return pow(x, 3); }\n"
    text = op(
        "\n    out[0] = SCALE * cube(a[0]) + 1e-5;\n", "double host = 0.5;\n    kernel<<<1, 1>>>", before
    )
    assert added("float", text) == [
        "#define SCALE sqrtf(2.0f / (float)M_PI)",
        "__device__ float cube(float x) { return powf(x, 3); }",
        "out[0] = SCALE * cube(a[0]) + 1e-5f;",
    ]
    assert not edits_of("float", text.replace("1e-5", "1e-300"))
    assert not edits_of("float", text.replace("out[0] =", "__shared__ double sums[4];\nout[0] ="))


def test_pointers_that_the_model_passes_twice_get_no_restrict():
    model = "void model(Acts acts) {\n    float* x = acts.x + 4;\n    op(x, acts.x, acts.y, 1, 1, 1);\n}\n"
    assert edited("restrict", ROWS_FIRST).count("__restrict__") == 3
    assert "(float* out, const float* a, const float* __restrict__ b," in edited(
        "restrict", ROWS_FIRST + model
    )


def test_restrict_wraps_the_parameters_that_no_longer_fit():
    assert edited("restrict", ROWS_FIRST).splitlines()[:2] == [
        "__global__ void kernel(float* __restrict__ out, const float* __restrict__ a,",
        "                       const float* __restrict__ b, int M, int N, int K) {",
    ]


def values_of(text):
    return [" ".join(edit.summary.split()[1:4]) for edit in edits_of("tile", text)]


def test_a_tile_constant_gets_only_values_that_the_rest_follows():
    assert values_of(SQUARE_TILES) == ["`TILE` to 32", "`TILE` to 8"]
    assert not values_of(SQUARE_TILES.replace("dim3(TILE, TILE)", "dim3(16, 16)"))
    assert not values_of(SQUARE_TILES.replace("k < TILE", "k < 16"))
    assert not values_of(SQUARE_TILES.replace("CEIL_DIV(N, TILE)", "N / 16"))
    assert "`DEPTH` to 64" in values_of(FLAT_TILES)


PIECE = re.compile(r"\w+|\s+|.", re.DOTALL)
STRAY = [
    *"{}()[];,*&%/<>=\"'#\\\n0é",
    "/*",
    "//",
    "\r\n",
    "#if 0\n",
    "#define TILE TILE\n",
    "else ",
    "dim3 ",
    "<<<",
    "1.5",
]
DAMAGE = st.tuples(
    st.integers(0, 2000), st.integers(0, 5), st.one_of(st.sampled_from(["", *STRAY]), st.integers(0, 2000))
)


@settings(max_examples=150)
@given(st.sampled_from(SAMPLES), st.lists(DAMAGE, min_size=1, max_size=3), st.booleans())
def test_mangled_source_gets_sound_replacements_or_none(sample, damages, warp):
    pieces = PIECE.findall(sample)
    for position, length, new in damages:
        start = position % len(pieces)
        pieces[start : start + length] = [new if isinstance(new, str) else pieces[new % len(pieces)]]
    text = "".join(pieces)
    for edit in (edit for kind in KINDS for edit in edits_of(kind, text, warp)):
        offsets = [offset for start, end, _ in edit.replacements[FILE] for offset in (start, end)]
        assert offsets == sorted(offsets) and offsets[0] >= 0 and offsets[-1] <= len(text)
        assert rewritten(text, edit.replacements[FILE]) != text
