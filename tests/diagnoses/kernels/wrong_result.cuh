// The grid's size is rounded down, so the last elements are never added.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void add_kernel(float* out, const float* a, const float* b, int N) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) out[i] = a[i] + b[i];
}

inline void residual_forward(float* out, float* inp1, float* inp2, int N) {
    const int blocks = N / 512;  // bad, here
    const int blocks = (N + 511) / 512;  // good
    add_kernel<<<blocks, 512>>>(out, inp1, inp2, N);
}
