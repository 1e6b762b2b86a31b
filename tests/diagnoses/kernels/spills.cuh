// A thread's sums are indexed at run time, so they can't stay in registers.
#pragma once
#include "../utils/cuda_utils.cuh"

constexpr int ROWS = 16;  // for each thread

__global__ void matmul_kernel(float* out, const float* inp, const float* weight, const float* bias, int M, int C,
                              int OC) {
    const int row0 = blockIdx.y * ROWS, col = blockIdx.x * blockDim.x + threadIdx.x, rows = min(ROWS, M - row0);
    if (col >= OC) return;
    float sums[ROWS] = {};
    for (int c = 0; c < C; c++) {
        const float w = weight[col * C + c];
#pragma unroll 1  // bad
        for (int r = 0; r < rows; r++) sums[r] += inp[(row0 + r) * C + c] * w;  // bad, here
#pragma unroll  // good
        for (int r = 0; r < ROWS; r++) sums[r] += r < rows ? inp[(row0 + r) * C + c] * w : 0.0f;  // good
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        if (r < rows) out[(row0 + r) * OC + col] = sums[r] + (bias ? bias[col] : 0.0f);
}

inline void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                           int C, int OC) {
    matmul_kernel<<<dim3(CEIL_DIV(OC, 128), CEIL_DIV(B * T, ROWS)), 128>>>(out, inp, weight, bias, B * T, C, OC);
}
