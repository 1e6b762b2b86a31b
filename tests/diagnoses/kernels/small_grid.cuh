// Sixteen blocks stride over all the elements.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void gelu_kernel(float* out, const float* inp, int N) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < N; i += gridDim.x * blockDim.x) {
        const float x = inp[i];
        out[i] = 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
    }
}

inline void gelu_forward(float* out, const float* inp, int N) {
    gelu_kernel<<<16, 1024>>>(out, inp, N);  // bad, here
    gelu_kernel<<<CEIL_DIV(N, 1024), 1024>>>(out, inp, N);  // good
}
