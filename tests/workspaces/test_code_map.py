"""The map of a team's source, on the kinds of code that students write."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from team_workspaces import REPOSITORY

from gpt2_prof.core.places import Place
from gpt2_prof.source.call_kinds import CallKind, kind_of
from gpt2_prof.source.queries import Code

UTILS = (REPOSITORY / "utils" / "cuda_utils.cuh").read_text()
SIGNATURE = "void op(float* out, float* mean, const float* weight, int M, int C, int NH)"


def code_of(text):
    return Code({"utils/cuda_utils.cuh": UTILS, "kernels/op.cuh": text})


def marked(text, mark="here"):
    lines = enumerate(text.split("\n"), 1)
    return [Place("kernels/op.cuh", number) for number, line in lines if f"// {mark}" in line]


def costly_calls(text):
    return [call for call in code_of(text).calls("op") if kind_of(call.name)]


def test_calls_are_found_through_macros_helpers_and_objects():
    text = """\ufeff// Größe: cudaMalloc(&p, 1);
    #define WAIT() do { cudaCheck(cudaDeviceSynchronize()); \\
                        puts("cublasCreate(&h)"); } while (0)
    struct Stream { Stream() { cudaStreamCreate(&s); } ~Stream() { cudaStreamSynchronize(s); } };  // here
    namespace mine { template <int N> void wait(int n) { if (n) wait<N>(n - 1); WAIT(); } }  // here
    namespace unused { void wait(int n) { cudaThreadSynchronize(); } }
    __global__ void kernel() { cudaMalloc(&p, 1); }
    void op(int T) {
        Stream stream;
    #if 0
        cudaMalloc(&p, 1);
    #else
        kernel<<<1, 1>>>();
    #endif
    #pragma unroll
        for (int t = 0; t < T; t++) mine::wait<2>(t);  // loop
        cublasCheck(
            cublasCreate_v2(&h));  // here
    }""".replace("\n", "\r\n")
    stream, wait, create = marked(text)
    assert [(call.name, call.place, call.loop) for call in costly_calls(text)] == [
        ("cudaStreamCreate", stream, None),
        ("cudaStreamSynchronize", stream, None),
        ("cudaDeviceSynchronize", wait, *marked(text, "loop")),
        ("cublasCreate", create, None),
    ]
    assert code_of(text).definition("wait") == wait
    assert code_of(text).definition("absent") is None


ONCE_HELPERS = """
float* kept = nullptr;
constexpr bool debug = true;
float* make() { float* p; cudaMalloc(&p, 4); return p; }
void grow(float** p, int& room, int n) { if (n > room) cudaMalloc(p, n); }
struct Pool { int room; void fit(int n) { if (n <= room) return; cudaMalloc(&p, n); } };
Pool& pool() { static Pool one; return one; }
"""


@pytest.mark.parametrize(
    ("body", "once"),
    [
        ("static float* p = make();", True),
        ("static float* p = [] { return make(); }();", True),
        ("std::call_once(flag, [&] { make(); });", True),
        ("if (!kept) kept = make();", True),
        ("if (!kept && !make()) return;", True),
        ("if (M > 0 && !make()) return;", False),
        ("static bool done; if (done) return; make();", True),
        ("static int room; grow(&kept, room, M);", True),
        ("static Pool p; p.fit(M);", True),
        ("pool().fit(M);", True),
        ("auto init = [&] { make(); }; if (!kept) init();", True),
        ("static std::map<int, float*> all; auto it = all.find(M); if (it == all.end()) make();", True),
        ("Pool p; p.fit(M);", False),
        ("int room = 0; grow(&kept, room, M);", False),
        ("if (weight) make();", False),
        ("if (debug) make();", False),
        ("float* kept = 0; if (!kept) make();", False),
        ("static float* p; p = make();", False),
        ("if (cudaMalloc(&kept, 4) != cudaSuccess) return;", False),
        ("if (cublasSetStream(cublas_handle, 0)) return; make();", False),
    ],
)
def test_a_call_is_once_only_if_kept_state_decides(body, once):
    assert [call.once for call in costly_calls(f"{ONCE_HELPERS}{SIGNATURE} {{ {body} }}")] == [once]


def test_a_macro_ends_at_its_undef():
    text = '#define op old_op\n#include "old.cuh"\n#undef op\nvoid op() { cudaMalloc(&p, 1); }  // here'
    assert [call.place for call in costly_calls(text)] == marked(text)


def test_branches_that_open_the_same_block_do_not_hide_what_follows():
    text = (
        "#ifdef A\nvoid f(int a) {\n#else\nvoid f() {\n#endif\n}\nvoid op() { cudaMalloc(&p, 1); }  // here"
    )
    assert [call.place for call in costly_calls(text)] == marked(text)


def test_a_launch_knows_its_grid_and_the_parameters_that_it_works_on():
    text = f"""
    template <auto kernel, class... A> void launch(dim3 g, A... a) {{ kernel<<<g, 32>>>(a...); }}  // launch
    {SIGNATURE} {{
        const float* w = weight + 4;
        int rows = M;
        dim3 grid(rows, NH);  // grid
        while (rows--) launch<ns::transpose<4>>(grid, w, rows);  // loop
        plain << <1, 32>> >(out);  // direct
        void* arguments[] = {{&mean}};
        cudaLaunchKernel((void*)late, 1, 32, arguments, 0, 0);
    }}"""
    first, second, third = code_of(text).launches("op")
    assert [first.place, first.grid, first.loop] == [marked(text, m)[0] for m in ("launch", "grid", "loop")]
    assert [second.place] == [second.grid] == marked(text, "direct")
    assert [(site.kernel, site.inputs) for site in (first, second, third)] == [
        ("transpose", {2}),
        ("plain", {0}),
        ("late", {1}),
    ]


def test_a_kernel_shows_its_doubles_fragments_arrays_and_calls():
    text = """
    #define EPS 1e-5
    #define TILE 16
    using Short = wmma::fragment<wmma::matrix_b, 16, 16, 16, __nv_bfloat16, wmma::row_major>;
    __device__ __forceinline__ float cube(float x) { return pow(x, 3.0); }  // here
    template <int N> __global__ void __launch_bounds__(256, 2) kernel(float* __restrict__ out) {
        __shared__ __align__(16) float a[TILE][TILE + 1], b[N];
        extern __shared__ float rest[];
        wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left[2];  // short
        Short right;  // short
        wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
        float x = 0.0, y = cube(x) * (float)0.5 + float(M_PI) * 2.0f + fmaxf(x, 0.0);
        x = -1.0;
        x *= -0.5;  // here
        y = sqrtf(2.0f / M_PI);  // here
        y = x + EPS;  // here
        double z;  // here
        __syncthreads();
    }"""
    code = code_of(text)
    assert code.doubles("kernel") == marked(text)
    assert code.short_fragments("kernel") == marked(text, "short")
    arrays = {array.name: array.extents for array in code.shared_arrays("kernel")}
    assert arrays == {"a": ("TILE", "TILE + 1"), "b": ("N",), "rest": ()}
    assert [call.name for call in code.device_calls("kernel")] == ["pow", "fmaxf", "sqrtf", "__syncthreads"]


@pytest.mark.parametrize(
    ("count", "suspect"),
    [
        ("M / 16", True),
        ("(M*C) / TILE", True),
        ("ceil(M / 16)", True),
        ("floor_div(M, 16)", True),
        ("(M + 15) / 16", False),
        ("M / 16 + 1", False),
        ("(M - 1) / 16 + 1", False),
        ("CEIL_DIV(M, TILE)", False),
        ("CEIL_DIV(M, Tile::rows)", False),
        ("ceil(M / 16.0)", False),
        ("ceil((float)M / 16)", False),
        ("C / NH", False),
        ("256 / 32", False),
        ("M % 16 ? M / 16 + 1 : M / 16", False),
    ],
)
def test_a_grid_that_rounds_down_is_a_suspect(count, suspect):
    text = f"""int floor_div(int a, int b) {{ return a / b; }} {SIGNATURE} {{ int blocks = {count};  // here
        dim3 grid(blocks, NH);
        kernel<<<grid, M / 4>>>(out);
    }}"""
    assert code_of(text).rounded_down("op") == marked(text) * suspect


def test_loops_that_round_down_follow_the_grids():
    text = f"""
    __global__ void kernel(int K) {{
        for (int t = 0; t < K / TILE; t++) {{}}  // loop
        for (int t = 0; t < (K + TILE - 1) / TILE; t++) {{}}
        for (int t = 0; t < TILE / 4; t++) {{}}
    }}
    {SIGNATURE} {{ dim3 grid; grid.x = M / TILE; kernel<<<grid, 32>>>(C); }}  // grid"""
    assert code_of(text).rounded_down("op") == marked(text, "grid") + marked(text, "loop")


def test_stores_are_traced_to_their_pointers_and_their_guards():
    text = f"""
    __global__ void kernel(float* means, float* y, int n) {{
        __shared__ float tile[32];
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        float* row = y + i * n;
        tile[i] = 0;
        y[i] += 1;  // stray
        wmma::store_matrix_sync(y + i, sum, n, wmma::mem_row_major);  // stray
        for (int c = 0; c < n; c++) row[c] = 0;  // stray
        for (int j = i; j < n; j += 32) y[j] = 0;
        if (i < n) means[i] = 0;  // mean
        if (i >= n) {{ return; }}
        *row = 0;
    }}
    void helper(float* a, float* b, int n) {{ kernel<<<1, 32>>>(b, a, n); }}
    {SIGNATURE} {{ helper(out, mean, M); }}"""
    code = code_of(text)
    assert code.unguarded_stores("op") == marked(text, "stray")
    assert code.stores_to("op", 1) == marked(text, "mean")
    assert code.stores_to("op", 2) == []


def test_the_kinds_of_call():
    kinds = {
        CallKind.HANDLE: ["cublasCreate_v2", "cublasLtCreate", "cudaStreamCreateWithFlags"],
        CallKind.ALLOCATION: ["cudaMalloc", "cudaMallocManaged", "cudaHostAlloc"],
        CallKind.SYNCHRONIZE: ["cudaDeviceSynchronize", "cudaStreamSynchronize_ptsz"],
        None: ["cudaFree", "cublasDestroy", "cudaMallocAsync", "cudaMallocFromPoolAsync"],
    }
    assert all(kind_of(name) is kind for kind, names in kinds.items() for name in names)


@pytest.mark.parametrize("overlay", ["req_0", "req_1", "req_2", "req_3", "op_10"])
def test_our_own_matmuls_repeat_no_costly_call(overlay):
    folders = ["kernels", *["kernels_req_1"] * (overlay == "op_10"), f"kernels_{overlay}"]
    texts = {
        path.name: path.read_text() for folder in folders for path in (REPOSITORY / folder).glob("*.cuh")
    }
    code = Code({"cuda_utils.cuh": UTILS, **texts})
    assert [call for call in code.calls("matmul_forward") if kind_of(call.name) and not call.once] == []
    assert bool(code.launches("matmul_forward")) == (overlay != "req_2")


def ask_everything(text):
    code = code_of(text)
    op, kernel = "matmul_forward", "matmul_forward_kernel"
    sites = [*code.calls(op), *code.device_calls(kernel), *code.launches(op)]
    places = [code.definition(op), *(site.grid for site in code.launches(op))]
    places += [place for site in sites for place in (site.place, site.loop)]
    places += [array.place for array in code.shared_arrays(kernel)]
    places += code.doubles(kernel) + code.short_fragments(kernel)
    places += code.rounded_down(op) + code.unguarded_stores(op) + code.stores_to(op, 0)
    lines = {"kernels/op.cuh": text.count("\n") + 1, "utils/cuda_utils.cuh": UTILS.count("\n")}
    assert all(1 <= place.line <= lines[place.file] for place in places if place)


MATMUL = (REPOSITORY / "kernels" / "matmul.cuh").read_text()
SCRAPS = [
    *"(){}[];,*/=\"'#\\\n\r\0é\udc80",
    *["<<<", ">>>", "/*", "##", "0.5", "static ", "if (rows) ", "for (;;) ", "[&] {", "matmul_forward(out);"],
    *["\n#if 0\n", "\n#else\n", "\n#define C(x, ...) C(x##x, #x)\n", "\n#define row row row\n", "\n#define "],
]


@seed(0)
@settings(max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.integers(0, len(MATMUL)), st.integers(0, 20), st.sampled_from(SCRAPS))))
def test_damaged_code_never_raises_and_every_place_exists(edits):
    text = MATMUL
    for position, removed, scrap in edits:
        text = text[:position] + scrap + text[position + removed :]
    ask_everything(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "void matmul_forward() { k<<<" + "(" * 2000 + "1" + ")" * 2000 + ", 1>>>(); }",
        "".join(f"void f{n}() {{ f{n + 1}(); f{n + 1}(); }}" for n in range(60))
        + "void matmul_forward() {f0();}",
    ],
    ids=["empty", "deep", "branching"],
)
def test_extreme_code_is_answered(text):
    ask_everything(text)
