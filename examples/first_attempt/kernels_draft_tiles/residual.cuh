#pragma once

#include "../utils/cuda_utils.cuh"

__global__ void residual_kernel(float* out, const float* a, const float* b, int N) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx == 0) printf("adding %d values\n", N);
    if (idx < N) out[idx] = a[idx] + b[idx];
}

void residual_forward(float* out, float* inp1, float* inp2, int N) {
    residual_kernel<<<CEIL_DIV(N, 256), 256>>>(out, inp1, inp2, N);
    cudaCheck(cudaGetLastError());
}
