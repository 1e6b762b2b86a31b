// Causal self-attention in five steps, each with one thread per output: split the heads apart,
// scores = Q K^T, P = softmax(scores), P V, and put the heads together again.
#ifndef ATTENTION_KERNELS_CUH
#define ATTENTION_KERNELS_CUH

#include <cmath>

#include "../utils/cuda_utils.cuh"
#include "softmax.cuh"

// inp (B, T, 3, NH, HS) -> q, k, v (B, NH, T, HS)
__global__ void permute_kernel(float* q, float* k, float* v, const float* inp, int B, int T, int NH,
                               int HS) {
    const size_t i = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    const size_t C = NH * HS;
    if (i >= C * B * T) return;
    const size_t d = i % HS, t = i / HS % T, h = i / HS / T % NH, b = i / HS / T / NH;
    const float* source = inp + (b * T + t) * 3 * C + h * HS + d;
    q[i] = source[0];
    k[i] = source[C];
    v[i] = source[2 * C];
}

// q, k (heads, T, HS) -> att (heads, T, T), on and below the diagonal
__global__ void attention_scores_kernel(float* att, const float* q, const float* k, int T, int HS) {
    const int j = blockIdx.x * blockDim.x + threadIdx.x;
    const int i = blockIdx.y * blockDim.y + threadIdx.y;
    const size_t head = blockIdx.z;
    if (i >= T || j > i) return;
    const float* query = q + (head * T + i) * HS;
    const float* key = k + (head * T + j) * HS;
    float sum = 0.0f;
    for (int d = 0; d < HS; d++) sum += query[d] * key[d];
    att[(head * T + i) * T + j] = sum;
}

// att (heads, T, T), v (heads, T, HS) -> out (heads, T, HS)
__global__ void attention_values_kernel(float* out, const float* att, const float* v, int T,
                                        int HS) {
    const int d = blockIdx.x * blockDim.x + threadIdx.x;
    const int i = blockIdx.y * blockDim.y + threadIdx.y;
    const size_t head = blockIdx.z;
    if (i >= T || d >= HS) return;
    const float* weights = att + (head * T + i) * T;
    const float* values = v + head * T * HS + d;
    float sum = 0.0f;
    for (int j = 0; j <= i; j++) sum += weights[j] * values[j * HS];
    out[(head * T + i) * HS + d] = sum;
}

// inp (B, NH, T, HS) -> out (B, T, NH, HS)
__global__ void unpermute_kernel(float* out, const float* inp, int B, int T, int NH, int HS) {
    const size_t i = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    const size_t C = NH * HS;
    if (i >= C * B * T) return;
    const size_t d = i % HS, t = i / HS % T, h = i / HS / T % NH, b = i / HS / T / NH;
    out[(b * T + t) * C + h * HS + d] = inp[i];
}

// out (B, T, C); inp (B, T, 3, NH, C / NH), overwritten; scratch: qkvr (3, B, T, C), att (B, NH, T, T)
inline void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C,
                              int NH) {
    const int HS = C / NH, heads = B * NH, threads = 256;
    const size_t count = static_cast<size_t>(B) * T * C;
    float *q = qkvr, *k = q + count, *v = k + count;
    float* per_head = inp;  // free once it has been permuted
    const dim3 block(16, 16);
    const dim3 scores_grid(CEIL_DIV(T, block.x), CEIL_DIV(T, block.y), heads);
    const dim3 values_grid(CEIL_DIV(HS, block.x), CEIL_DIV(T, block.y), heads);

    permute_kernel<<<CEIL_DIV(count, threads), threads>>>(q, k, v, inp, B, T, NH, HS);
    attention_scores_kernel<<<scores_grid, block>>>(att, q, k, T, HS);
    softmax_forward(att, heads, T, 1.0f / sqrtf(HS));
    attention_values_kernel<<<values_grid, block>>>(per_head, att, v, T, HS);
    unpermute_kernel<<<CEIL_DIV(count, threads), threads>>>(out, per_head, B, T, NH, HS);
    cudaCheck(cudaGetLastError());
}

#endif
