// Layer normalization by parallel reduction: one block per row.
//
// The block reads its row once, coalesced, and keeps it in registers. Mean and variance are two
// block reductions over those registers. Taking the variance around the mean, not as
// E[x^2] - E[x]^2, stays accurate when the mean is large, and costs no memory traffic.
#ifndef LAYERNORM_KERNELS_CUH
#define LAYERNORM_KERNELS_CUH

#include "../utils/cuda_utils.cuh"
#include "reduce.cuh"

namespace reduce {

constexpr int layernorm_items = 8;  // channels per thread
constexpr int layernorm_max_channels = 1024 * layernorm_items;

__global__ void layernorm_kernel(float* out, const float* inp, const float* weight,
                                 const float* bias, int C) {
    __shared__ float sums[warp_size], squares[warp_size];
    // A warp owns a run of adjacent channels, which its lanes take in turn.
    const int first = threadIdx.x / warp_size * warp_size * layernorm_items + threadIdx.x % warp_size;
    const size_t start = static_cast<size_t>(blockIdx.x) * C + first;

    // All loads come first, so that they wait for memory together.
    float x[layernorm_items], gain[layernorm_items], shift[layernorm_items];
#pragma unroll
    for (int n = 0; n < layernorm_items; n++) {
        const int step = n * warp_size;
        const bool inside = first + step < C;
        x[n] = inside ? inp[start + step] : 0.0f;
        gain[n] = inside ? weight[first + step] : 0.0f;
        shift[n] = inside ? bias[first + step] : 0.0f;
    }

    float sum = 0.0f;
#pragma unroll
    for (int n = 0; n < layernorm_items; n++) sum += x[n];
    const float mean = block_sum(sum, sums) / C;

    float square = 0.0f;
#pragma unroll
    for (int n = 0; n < layernorm_items; n++) {
        x[n] -= mean;
        if (first + n * warp_size < C) square += x[n] * x[n];
    }
    const float rstd = rsqrtf(block_sum(square, squares) / C + 1e-5f);

#pragma unroll
    for (int n = 0; n < layernorm_items; n++)
        if (first + n * warp_size < C) out[start + n * warp_size] = x[n] * rstd * gain[n] + shift[n];
}

}  // namespace reduce

// out, inp (B, T, C); weight, bias (C). The model gives mean and rstd one float each, not one per
// row, so they are left alone.
inline void layernorm_forward(float* out, float* /*mean*/, float* /*rstd*/, float* inp,
                              float* weight, float* bias, int B, int T, int C) {
    if (C > reduce::layernorm_max_channels) {
        fprintf(stderr, "layernorm keeps a row in registers; use C <= %d, not %d\n",
                reduce::layernorm_max_channels, C);
        exit(EXIT_FAILURE);
    }
    const int warps = CEIL_DIV(C, reduce::warp_size * reduce::layernorm_items);
    reduce::layernorm_kernel<<<B * T, warps * reduce::warp_size>>>(out, inp, weight, bias, C);
    cudaCheck(cudaGetLastError());
}

#endif
