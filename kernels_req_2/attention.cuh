// Causal self-attention with Q K^T and P V as strided-batched cuBLAS calls in TF32.
//
// A strided batch has one stride, so the heads are first copied apart. cuBLAS knows nothing of the
// causal mask and works on whole rectangles. To spare it most of the hidden half, the rows are cut
// into bands, and each band stops at its own last column:
//
//     band 0   # . . .
//     band 1   # # . .        # computed     . never touched
//     band 2   # # # .
//     band 3   # # # #
#ifndef ATTENTION_KERNELS_CUH
#define ATTENTION_KERNELS_CUH

#include <algorithm>
#include <cmath>

#include "../utils/cuda_utils.cuh"
#include "softmax.cuh"

namespace library {

constexpr int band_rows = 256;
constexpr int softmax_zeroed = 32;  // softmax_forward zeroes each row up to a multiple of this

// inp (B, T, 3, NH, HS) -> qkv (3, B, NH, T, HS). One block per token.
__global__ void split_heads_kernel(float* qkv, const float* inp, int T, int NH, int HS) {
    const size_t token = blockIdx.x, b = blockIdx.x / T, t = blockIdx.x % T;
    const int C = NH * HS;
    const size_t count = static_cast<size_t>(gridDim.x) * C;
    for (int c = threadIdx.x; c < C; c += blockDim.x) {
        const float* source = inp + token * 3 * C + c;
        float* target = qkv + ((b * NH + c / HS) * T + t) * HS + c % HS;
        const float q = source[0], k = source[C], v = source[2 * C];
        target[0] = q;
        target[count] = k;
        target[2 * count] = v;
    }
}

// inp (B, NH, T, HS) -> out (B, T, NH, HS). One block per token.
__global__ void merge_heads_kernel(float* out, const float* inp, int T, int NH, int HS) {
    const size_t token = blockIdx.x, b = blockIdx.x / T, t = blockIdx.x % T;
    const int C = NH * HS;
    for (int c = threadIdx.x; c < C; c += blockDim.x)
        out[token * C + c] = inp[((b * NH + c / HS) * T + t) * HS + c % HS];
}

// P V reads each row of P to the end of its band, so the hidden entries there that softmax left
// alone must become zero. One warp per row.
__global__ void clear_hidden_kernel(float* att, int rows, int T) {
    const int row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= rows) return;
    const int i = row % T;
    const int begin = (i / softmax_zeroed + 1) * softmax_zeroed;
    const int end = min(T, (i / band_rows + 1) * band_rows);
    for (int j = begin + threadIdx.x; j < end; j += blockDim.x)
        att[static_cast<size_t>(row) * T + j] = 0.0f;
}

// One row-major matrix per head.
struct PerHead {
    float* data;
    int row_stride;
    long long head_stride;

    PerHead from_row(size_t row) const { return {data + row * row_stride, row_stride, head_stride}; }
};

// c (M, N) = a (M, K) * op(b), for each head. cuBLAS is column-major and sees all three transposed,
// so it is asked for c^T = op(b)^T * a^T.
static void multiply_heads(PerHead c, PerHead a, PerHead b, cublasOperation_t op, int M, int N, int K,
                           int heads) {
    const float one = 1.0f, zero = 0.0f;
    cublasCheck(cublasGemmStridedBatchedEx(cublas_handle, op, CUBLAS_OP_N, N, M, K, &one,
                                           b.data, CUDA_R_32F, b.row_stride, b.head_stride,
                                           a.data, CUDA_R_32F, a.row_stride, a.head_stride, &zero,
                                           c.data, CUDA_R_32F, c.row_stride, c.head_stride, heads,
                                           CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_GEMM_DEFAULT));
}

}  // namespace library

// out (B, T, C); inp (B, T, 3, NH, C / NH), overwritten; scratch: qkvr (3, B, T, C), att (B, NH, T, T)
inline void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C,
                              int NH) {
    using namespace library;
    const int HS = C / NH, heads = B * NH, threads = 256;
    const size_t count = static_cast<size_t>(B) * T * C;
    const PerHead q{qkvr, HS, T * HS}, k{qkvr + count, HS, T * HS}, v{qkvr + 2 * count, HS, T * HS};
    const PerHead scores{att, T, static_cast<long long>(T) * T};
    const PerHead mixed{inp, HS, T * HS};  // inp is free once it has been split

    split_heads_kernel<<<B * T, threads>>>(qkvr, inp, T, NH, HS);
    for (int first = 0; first < T; first += band_rows) {
        const int end = std::min(T, first + band_rows);
        multiply_heads(scores.from_row(first), q.from_row(first), k, CUBLAS_OP_T, end - first, end, HS, heads);
    }
    softmax_forward(att, heads, T, 1.0f / sqrtf(HS));
    if (T > softmax_zeroed) {
        const dim3 block(32, threads / 32);
        clear_hidden_kernel<<<CEIL_DIV(heads * T, block.y), block>>>(att, heads * T, T);
    }
    for (int first = 0; first < T; first += band_rows) {
        const int end = std::min(T, first + band_rows);
        multiply_heads(mixed.from_row(first), scores.from_row(first), v, CUBLAS_OP_N, end - first, HS, end, heads);
    }
    merge_heads_kernel<<<B * T, threads>>>(out, mixed.data, T, NH, HS);
    cudaCheck(cudaGetLastError());
}

#endif
