// Constants without an f.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void gelu_kernel(float* out, const float* inp, int N) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    const float x = inp[i];
    out[i] = 0.5 * x * (1.0 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)));  // bad, here
    out[i] = 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));  // good
}

inline void gelu_forward(float* out, const float* inp, int N) {
    gelu_kernel<<<CEIL_DIV(N, 256), 256>>>(out, inp, N);
}
