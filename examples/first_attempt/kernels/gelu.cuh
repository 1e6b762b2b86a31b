#pragma once

#include "../utils/cuda_utils.cuh"

__global__ void gelu_kernel(float* out, const float* inp, int N) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx < N) {
        float x = inp[idx];
        float inner = x + 0.044715f * x * x * x;
        out[idx] = 0.5f * x * (1.0f + tanh(0.7978845608028654 * inner));
    }
}

void gelu_forward(float* out, const float* inp, int N) {
    gelu_kernel<<<CEIL_DIV(N, 256), 256>>>(out, inp, N);
    cudaCheck(cudaGetLastError());
}
