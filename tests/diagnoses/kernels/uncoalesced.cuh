// Neighbouring threads add elements that lie a whole grid apart.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void add_kernel(float* out, const float* a, const float* b, int N) {
    const int i = threadIdx.x * gridDim.x + blockIdx.x;  // bad
    const int i = blockIdx.x * blockDim.x + threadIdx.x;  // good
    if (i < N) out[i] = a[i] + b[i];  // here
}

inline void residual_forward(float* out, float* inp1, float* inp2, int N) {
    add_kernel<<<CEIL_DIV(N, 256), 256>>>(out, inp1, inp2, N);
}
