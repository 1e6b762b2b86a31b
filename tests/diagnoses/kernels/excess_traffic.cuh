// The grid has a second dimension that the kernel ignores, so every element is computed three times.
#pragma once
#include "../utils/cuda_utils.cuh"

constexpr int THREADS = 256, EACH = 8;

__global__ void gelu_kernel(float* out, const float* inp, int N) {
    const int first = blockIdx.x * THREADS * EACH + threadIdx.x;
    float values[EACH];
#pragma unroll
    for (int j = 0; j < EACH; j++) values[j] = inp[min(first + j * THREADS, N - 1)];  // here
#pragma unroll
    for (int j = 0; j < EACH; j++) {
        const float x = values[j], y = 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
        if (first + j * THREADS < N) out[first + j * THREADS] = y;  // here
    }
}

inline void gelu_forward(float* out, const float* inp, int N) {
    const dim3 grid(CEIL_DIV(N, THREADS * EACH), 3);  // bad
    const dim3 grid(CEIL_DIV(N, THREADS * EACH));  // good
    gelu_kernel<<<grid, THREADS>>>(out, inp, N);
}
