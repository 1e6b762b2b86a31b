// The host waits for every add.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void add_kernel(float* out, const float* a, const float* b, int N) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) out[i] = a[i] + b[i];
}

inline void residual_forward(float* out, float* inp1, float* inp2, int N) {
    add_kernel<<<CEIL_DIV(N, 256), 256>>>(out, inp1, inp2, N);
    cudaCheck(cudaDeviceSynchronize());  // bad, here
    cudaCheck(cudaGetLastError());  // good
}
