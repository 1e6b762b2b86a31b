// A block has one warp, so an SM runs out of block slots.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void add_kernel(float* out, const float* a, const float* b, int N) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) out[i] = a[i] + b[i];  // here
}

inline void residual_forward(float* out, float* inp1, float* inp2, int N) {
    const int threads = 32;  // bad
    const int threads = 256;  // good
    add_kernel<<<CEIL_DIV(N, threads), threads>>>(out, inp1, inp2, N);
}
