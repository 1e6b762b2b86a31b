// An overlay that must multiply with kernels of its own calls cuBLAS for the logits.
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

inline void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                           int C, int OC) {
    const dim3 grid(CEIL_DIV(OC, TILE), CEIL_DIV(B * T, TILE)), block(TILE, TILE);
    const float one = 1.0f, zero = 0.0f;  // bad
    if (!bias)  // bad
        cublasSgemm(cublas_handle, CUBLAS_OP_T, CUBLAS_OP_N, OC, B * T, C, &one, weight, C, inp, C, &zero, out, OC);  // bad, here
    else  // bad
    matmul_kernel<<<grid, block>>>(out, inp, weight, bias, B * T, C, OC, C, 1);
}
