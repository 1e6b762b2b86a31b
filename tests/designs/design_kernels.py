"""Small kernels whose designs are known, with a few choices each."""

from gpt2_prof.analysis.design import design_in
from gpt2_prof.source.queries import Code

MATMUL = """
void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                    int B, int T, int C, int OC) {
    %s
}
"""

TILED = (
    """
#define ROWS 32
#define COLS 64
#define DEPTH 16
template <int PAD>
__global__ void product(float* out, const float* __restrict__ a, const float* b, int N, int K) {
    __shared__ float left[ROWS][DEPTH + PAD];
    __shared__ float right[DEPTH][COLS];
    int id = threadIdx.x, y = id / 16 * 4, x = id % 16 * 4;
    a += blockIdx.y * ROWS * K;
    b += blockIdx.x * COLS * K;
    float sums[4][4] = {};
    for (int k0 = 0; k0 < K; k0 += DEPTH) {
        for (int n = id; n < ROWS * DEPTH; n += 128)
            left[n / DEPTH][n % DEPTH] = a[n / DEPTH * K + k0 + n % DEPTH];
        for (int n = id; n < COLS * DEPTH; n += 128)
            right[n % DEPTH][n / DEPTH] = b[n / DEPTH * K + k0 + n % DEPTH];
        __syncthreads();
        for (int k = 0; k < DEPTH; k++)
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++) sums[i][j] += left[y + i][k] * right[k][x + j];
        __syncthreads();
    }
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
            out[(blockIdx.y * ROWS + y + i) * N + blockIdx.x * COLS + x + j] = sums[i][j];
}
"""
    + MATMUL % "product<0><<<dim3(OC / COLS, B * T / ROWS), 128>>>(out, inp, weight, OC, C);"
)

TENSOR = (
    """
using namespace nvcuda;
__global__ void product(float* out, const float* a, const float* b, int N, int K) {
    int row = blockIdx.y * 32 + threadIdx.x / 32 * 16, col = blockIdx.x * 16;
    wmma::fragment<wmma::matrix_a, 16, 16, 8, wmma::precision::tf32, wmma::row_major> first;
    wmma::fragment<wmma::matrix_b, 16, 16, 8, wmma::precision::tf32, wmma::col_major> second;
    wmma::fragment<wmma::accumulator, 16, 16, 8, float> total;
    for (int k = 0; k < K; k += 8) {
        wmma::load_matrix_sync(first, a + row * K + k, K);
        wmma::load_matrix_sync(second, b + col * K + k, K);
        wmma::mma_sync(total, first, second, total);
    }
    wmma::store_matrix_sync(out + row * N + col, total, N, wmma::mem_row_major);
}
"""
    + MATMUL % "product<<<dim3(OC / 16, B * T / 32), 64>>>(out, inp, weight, OC, C);"
)

NORM = """
__global__ void norm(float* out, const float* inp, int C) {
    __shared__ float parts[128];
    int id = threadIdx.x;
    float sum = 0;
    for (int c = id; c < C; c += blockDim.x) sum += inp[blockIdx.x * C + c];
    %s
    for (int c = id; c < C; c += blockDim.x) out[blockIdx.x * C + c] = inp[blockIdx.x * C + c] - sum / C;
}
void layernorm_forward(float* out, float* mean, float* rstd, float* inp, float* weight, float* bias,
                       int B, int T, int C) {
    norm<<<B * T, 128>>>(out, inp, C);
}
"""


def edited(text, *pairs):
    for old, new in pairs:
        assert old in text, old
        text = text.replace(old, new)
    return text


def design(text, kernel="product", macros=None):
    return design_in(Code({"kernels/matmul.cuh": text}, macros), kernel)
