"""Small kernels in the forms that students write, and every edit that can be made to a text."""

from gpt2_prof.core.places import Place
from gpt2_prof.source.rewriting.barriers import RacingLines, with_barriers
from gpt2_prof.source.rewriting.buffers import with_buffers_kept
from gpt2_prof.source.rewriting.doubles import in_single_precision
from gpt2_prof.source.rewriting.handles import with_handles_kept
from gpt2_prof.source.rewriting.padding import layouts_in, padded
from gpt2_prof.source.rewriting.prints import without_prints
from gpt2_prof.source.rewriting.restrict import with_restrict
from gpt2_prof.source.rewriting.swapping import with_swapped_indices
from gpt2_prof.source.rewriting.synchronizes import without_synchronizes
from gpt2_prof.source.rewriting.tf32 import with_tf32
from gpt2_prof.source.rewriting.tile_sizes import with_other_tile_sizes
from gpt2_prof.source.rewriting.written import WrittenCode

FILE = "op.cuh"
PARAMETERS = "float* out, const float* a, const float* b, int M, int N, int K"


def op(body, launch, before=""):
    """Return a header with `kernel` and the function `op` that launches it."""
    return (
        f"{before}__global__ void kernel({PARAMETERS}) {{{body}}}\n\n"
        f"void op({PARAMETERS}) {{\n    {launch}(out, a, b, M, N, K);\n}}\n"
    )


def edits_of(kind, text, warp=False):
    """Every line counts as at fault. A race lies between the lines that end in the same `// race N`."""
    code, lines = WrittenCode({FILE: text}), text.split("\n")
    places = [Place(FILE, number) for number in range(1, len(lines) + 1)]
    marked = ([at for at in places if f"race {n}" in lines[at.line - 1]] for n in range(1, 4))
    races = [RacingLines(own[0], own[-1], warp) for own in marked if own]
    return {
        "barrier": lambda: with_barriers(code, "kernel", races),
        "padding": lambda: padded(code, "kernel", layouts_in(code, "kernel")),
        "swap": lambda: with_swapped_indices(code, "kernel", places),
        "handle": lambda: with_handles_kept(code, places),
        "buffer": lambda: with_buffers_kept(code, places),
        "synchronize": lambda: without_synchronizes(code, "cudaDeviceSynchronize", places),
        "printf": lambda: without_prints(code, places),
        "tf32": lambda: with_tf32(code, places),
        "float": lambda: in_single_precision(code, "kernel"),
        "restrict": lambda: with_restrict(code, ["kernel"], "model"),
        "tile": lambda: with_other_tile_sizes(code, "kernel"),
    }[kind]()


KINDS = (
    "barrier",
    "padding",
    "swap",
    "handle",
    "buffer",
    "synchronize",
    "printf",
    "tf32",
    "float",
    "restrict",
    "tile",
)

# The products all compute out = a times the transpose of b.
ROWS_ALONG_X = op(
    """
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    int col = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < M && col < N) out[row * N + col] = a[row * K + col] + b[col];
""",
    "dim3 block(32, 8);\n    dim3 grid(CEIL_DIV(M, block.x), CEIL_DIV(N, block.y));\n"
    "    kernel<<<grid, block>>>",
)
ROWS_FIRST = op(
    """
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= M * N) return;
    int row = i % M, col = i / M;
    out[row * N + col] = a[row * K + col];
""",
    "kernel<<<CEIL_DIV(M * N, 256), 256>>>",
)
BLOCKS_FIRST = op(
    """
    int i = threadIdx.x * gridDim.x + blockIdx.x;
    if (i < M * N) out[i] = a[i] + b[i];
""",
    "kernel<<<CEIL_DIV(M * N, 256), 256>>>",
)
SQUARE_TILES = op(
    """
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
    float sum = 0.0f;
    for (int k0 = 0; k0 < K; k0 += TILE) {
        a_tile[ty][tx] = row < M && k0 + tx < K ? a[row * K + k0 + tx] : 0.0f;  // race 1
        b_tile[ty][tx] = 0.0f;
        if (col < N && k0 + ty < K) b_tile[ty][tx] = b[col * K + k0 + ty];  // race 2
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += a_tile[ty][k] * b_tile[k][tx];  // race 1, race 2
        __syncthreads();
    }
    if (row < M && col < N) out[row * N + col] = sum;
""",
    "kernel<<<dim3(CEIL_DIV(N, TILE), CEIL_DIV(M, TILE)), dim3(TILE, TILE)>>>",
    "#define TILE 16\n",
)
FLAT_TILES = op(
    """
    __shared__ float a_tile[SIDE * DEPTH], b_tile[SIDE * DEPTH];
    int tid = threadIdx.y * SIDE + threadIdx.x, row0 = blockIdx.y * SIDE, col0 = blockIdx.x * SIDE;
    float sum = 0.0f;
    for (int k0 = 0; k0 < K; k0 += DEPTH) {
        for (int i = tid; i < SIDE * DEPTH; i += SIDE * SIDE) {
            int r = i % SIDE, k = i / SIDE;
            a_tile[r * DEPTH + k] = row0 + r < M && k0 + k < K ? a[(row0 + r) * K + k0 + k] : 0.0f;
            b_tile[DEPTH * r + k] = col0 + r < N && k0 + k < K ? b[(col0 + r) * K + k0 + k] : 0.0f;
        }
        __syncthreads();
        for (int k = 0; k < DEPTH; k++)
            sum += a_tile[threadIdx.y * DEPTH + k] * b_tile[threadIdx.x * DEPTH + k];
        __syncthreads();
    }
    int row = row0 + threadIdx.y, col = col0 + threadIdx.x;
    if (row < M && col < N) out[row * N + col] = sum;
""",
    "kernel<<<dim3(CEIL_DIV(N, SIDE), CEIL_DIV(M, SIDE)), dim3(SIDE, SIDE)>>>",
    "constexpr int SIDE = 16, DEPTH = 32;\n",
)


def row_sums(steps, before=""):
    """Return a kernel that sums each row of `a` with these steps."""
    start = """
    __shared__ float s[128];
    int tid = threadIdx.x;
    s[tid] = tid < K ? a[blockIdx.x * K + tid] : 0.0f;
    __syncthreads();"""
    return op(f"{start}{steps}    if (tid == 0) out[blockIdx.x] = s[0];\n", "kernel<<<M, 128>>>", before)


TREE = row_sums("""
    for (int stride = 64; stride > 0; stride /= 2) {
        if (tid < stride) s[tid] += s[tid + stride];  // race 1
        __syncthreads();
    }
""")
WARP_TAIL = row_sums("""
    if (tid < 64) s[tid] += s[tid + 64];
    __syncthreads();
    if (tid < 32) {
        s[tid] += s[tid + 32];  // race 1
        s[tid] += s[tid + 16];  // race 1
        s[tid] += s[tid + 8];  // race 2
        s[tid] += s[tid + 4];
        s[tid] += s[tid + 2];
        s[tid] += s[tid + 1];
    }
""")
HELPER_TWICE = op(
    """
    float first = block_sum(threadIdx.x < K ? a[blockIdx.x * K + threadIdx.x] : 0.0f);
    float second = block_sum(threadIdx.x < K ? b[blockIdx.x * K + threadIdx.x] : 0.0f);
    if (threadIdx.x < N) out[blockIdx.x * N + threadIdx.x] = first + second;
""",
    "kernel<<<M, 128>>>",
    """__device__ float block_sum(float value) {
    __shared__ float s[128];
    s[threadIdx.x] = value;  // race 1
    __syncthreads();
    float sum = 0.0f;
    for (int i = 0; i < 128; i++) sum += s[i];  // race 1
    return sum;
}
""",
)
WASTEFUL_HOST = """cublasHandle_t cublas_handle;

__global__ void kernel(float* out, const float* a, int N) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i == 0) printf("%f\\n", 0.5 * a[0]);
    if (i < N) out[i] = 0.5 * tanh(a[i]);
}

void op(float* out, const float* a, int N) {
    float* scratch;
    cudaCheck(cudaMalloc((void**)&scratch, N * sizeof(float)));
    kernel<<<CEIL_DIV(N, 256), 256>>>(scratch, a, N);
    cudaCheck(cudaDeviceSynchronize());

    // Create a handle
    cublasHandle_t handle;
    cublasCreate(&handle);
    for (int i = 0; i < 2; i++) {
        cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, N, 1, 1, &one, scratch, N, a, 1, &one, out, N);
    }
    cublasDestroy(handle);

    cudaCheck(cudaFree(scratch));
}
"""
SAMPLES = (
    ROWS_ALONG_X,
    ROWS_FIRST,
    BLOCKS_FIRST,
    SQUARE_TILES,
    FLAT_TILES,
    TREE,
    WARP_TAIL,
    HELPER_TWICE,
    WASTEFUL_HOST,
)
