// Every call transposes the weights.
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

__global__ void transpose_kernel(float* transposed, const float* weight, int C, int OC) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < C * OC) transposed[i] = weight[i % OC * C + i / OC];
}

inline void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                           int C, int OC) {
    const dim3 grid(CEIL_DIV(OC, TILE), CEIL_DIV(B * T, TILE)), block(TILE, TILE);
    static float* transposed = nullptr;  // bad
    if (!transposed) cudaCheck(cudaMalloc(&transposed, sizeof(float) * 4 * 768 * 768));  // bad
    transpose_kernel<<<CEIL_DIV(C * OC, 256), 256>>>(transposed, weight, C, OC);  // bad, here
    matmul_kernel<<<grid, block>>>(out, inp, transposed, bias, B * T, C, OC, 1, OC);  // bad
    matmul_kernel<<<grid, block>>>(out, inp, weight, bias, B * T, C, OC, C, 1);  // good
}
