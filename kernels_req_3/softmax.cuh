// Causal softmax by parallel reduction: one warp per row.
//
// The warp reads the visible part of its row once, in coalesced chunks of 32, and keeps it in
// registers. The maximum and the sum are warp reductions, so no barrier is needed, and the chunks
// that the mask hides are neither read nor written.
#ifndef SOFTMAX_KERNELS_CUH
#define SOFTMAX_KERNELS_CUH

#include <cmath>

#include "../utils/cuda_utils.cuh"
#include "reduce.cuh"

namespace reduce {

constexpr int softmax_warps = 4;  // rows per block

template <int Chunks>  // of 32 columns, in the longest row
__global__ void softmax_kernel(float* att, int rows, int T, float scale) {
    // Last rows first: their scores were written last, so they may still be in L2.
    const int row = rows - 1 - (blockIdx.x * softmax_warps + threadIdx.x / warp_size);
    if (row < 0) return;
    const int lane = threadIdx.x % warp_size, i = row % T;
    float* mine = att + static_cast<size_t>(row) * T + lane;

    float x[Chunks];
#pragma unroll
    for (int n = 0; n < Chunks; n++)
        x[n] = n * warp_size <= i - lane ? scale * mine[n * warp_size] : -INFINITY;

    float largest = -INFINITY;
#pragma unroll
    for (int n = 0; n < Chunks; n++) largest = fmaxf(largest, x[n]);
    largest = warp_max(largest);

    float sum = 0.0f;
#pragma unroll
    for (int n = 0; n < Chunks; n++) {
        x[n] = __expf(x[n] - largest);  // zero past the diagonal
        sum += x[n];
    }
    const float inverse = 1.0f / warp_sum(sum);

    const int end = min(T, (i / warp_size + 1) * warp_size);
#pragma unroll
    for (int n = 0; n < Chunks; n++)
        if (n * warp_size < end - lane) mine[n * warp_size] = x[n] * inverse;
}

template <int Chunks>
void launch_softmax(float* att, int rows, int T, float scale) {
    const int blocks = CEIL_DIV(rows, softmax_warps);
    softmax_kernel<Chunks><<<blocks, softmax_warps * warp_size>>>(att, rows, T, scale);
    cudaCheck(cudaGetLastError());
}

}  // namespace reduce

// att (heads, T, T), with heads = B * NH. Row i becomes softmax(scale * row[0..i]). Entries past
// the diagonal are never read; they become zero up to the next multiple of 32 columns, and are
// unspecified from there on.
inline void softmax_forward(float* att, int heads, int T, float scale) {
    if (T <= 64) return reduce::launch_softmax<2>(att, heads * T, T, scale);
    if (T <= 256) return reduce::launch_softmax<8>(att, heads * T, T, scale);
    if (T <= 1024) return reduce::launch_softmax<32>(att, heads * T, T, scale);
    fprintf(stderr, "softmax keeps a row in registers; use T <= 1024, not %d\n", T);
    exit(EXIT_FAILURE);
}

// The form that the course's output_verification_rand.cu calls: out of place, and zero past the
// diagonal. The model does not use it.
inline void softmax_forward(float* out, float scale, const float* inp, int heads, int T) {
    const size_t head_bytes = sizeof(float) * T * T;
    cudaCheck(cudaMemset(out, 0, heads * head_bytes));
    for (int i = 0; i < T; i++)
        cudaCheck(cudaMemcpy2D(out + i * T, head_bytes, inp + i * T, head_bytes,
                               sizeof(float) * (i + 1), heads, cudaMemcpyDeviceToDevice));
    softmax_forward(out, heads, T, scale);
}

#endif
