// The host prints in every call.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void gelu_kernel(float* out, const float* inp, int N) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    const float x = inp[i];
    out[i] = 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
}

inline void gelu_forward(float* out, const float* inp, int N) {
    printf("gelu of %d values\n", N);  // bad, here
    gelu_kernel<<<CEIL_DIV(N, 256), 256>>>(out, inp, N);
}
