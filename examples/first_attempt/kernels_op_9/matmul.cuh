#pragma once

#include "../utils/cuda_utils.cuh"

// One thread per output.
__global__ void matmul_kernel(float* __restrict__ out, const float* __restrict__ inp,
                              const float* __restrict__ weight, const float* __restrict__ bias,
                              int M, int N, int K) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < M && col < N) {
        float sum = bias != NULL ? bias[col] : 0.0f;
        for (int k = 0; k < K; k++) {
            sum += inp[row * K + k] * weight[col * K + k];
        }
        out[(size_t)row * N + col] = sum;
    }
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                    int B, int T, int C, int OC) {
    dim3 grid(CEIL_DIV(OC, 16), CEIL_DIV(B * T, 16));
    matmul_kernel<<<grid, dim3(16, 16)>>>(out, inp, weight, bias, B * T, OC, C);
    cudaCheck(cudaGetLastError());
}
