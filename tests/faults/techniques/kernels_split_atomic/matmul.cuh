// Four blocks share each output's inner dimension, and add their sums with atomics.
#pragma once

#include "../utils/cuda_utils.cuh"

__global__ void sliced_kernel(float* out, const float* inp, const float* weight, const float* bias, int M, int N,
                              int K) {
    int col = blockIdx.x * 16 + threadIdx.x, row = blockIdx.y * 16 + threadIdx.y, slice = CEIL_DIV(K, 4);
    if (row >= M || col >= N) return;
    float sum = bias != NULL && blockIdx.z == 0 ? bias[col] : 0.0f;
    for (int k = blockIdx.z * slice; k < min(K, (int)(blockIdx.z + 1) * slice); k++) {
        sum += inp[row * K + k] * weight[col * K + k];
    }
    atomicAdd(&out[(size_t)row * N + col], sum);
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T, int C,
                    int OC) {
    cudaCheck(cudaMemsetAsync(out, 0, (size_t)B * T * OC * sizeof(float)));
    dim3 grid(CEIL_DIV(OC, 16), CEIL_DIV(B * T, 16), 4);
    sliced_kernel<<<grid, dim3(16, 16)>>>(out, inp, weight, bias, B * T, OC, C);
}
