// A second kernel adds the bias.
#pragma once
#include "../utils/cuda_utils.cuh"
#include "../utils/tile.cuh"

__global__ void matmul_kernel(float* out, const float* inp, const float* weight, const float* bias, int M, int C,
                              int OC, int n_stride, int k_stride) {
    const int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE;
    const float sum = tile_product(inp, weight, row0, col0, M, OC, C, n_stride, k_stride);
    const int row = row0 + threadIdx.y, col = col0 + threadIdx.x;
    if (row < M && col < OC) out[row * OC + col] = sum + (bias ? bias[col] : 0.0f);
}

__global__ void add_bias_kernel(float* out, const float* bias, int count, int OC) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] += bias[i % OC];
}

inline void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                           int C, int OC) {
    const dim3 grid(CEIL_DIV(OC, TILE), CEIL_DIV(B * T, TILE)), block(TILE, TILE);
    matmul_kernel<<<grid, block>>>(out, inp, weight, nullptr, B * T, C, OC, C, 1);  // bad
    if (bias) add_bias_kernel<<<CEIL_DIV(B * T * OC, 256), 256>>>(out, bias, B * T * OC, OC);  // bad, here
    matmul_kernel<<<grid, block>>>(out, inp, weight, bias, B * T, C, OC, C, 1);  // good
}
