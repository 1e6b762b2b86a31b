// Every thread loads a constant, though the table holds only two.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void gelu_kernel(float* out, const float* inp, const float* table, int N) {
    __shared__ float constants[64];
    constants[threadIdx.x] = table[threadIdx.x];  // bad, here
    if (threadIdx.x < 2) constants[threadIdx.x] = table[threadIdx.x];  // good
    __syncthreads();
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    const float x = inp[i];
    out[i] = 0.5f * x * (1.0f + tanhf(constants[0] * (x + constants[1] * x * x * x)));
}

inline void gelu_forward(float* out, const float* inp, int N) {
    static float* table = nullptr;
    if (!table) {
        const float values[] = {0.7978845608f, 0.044715f};
        cudaCheck(cudaMalloc(&table, sizeof values));
        cudaCheck(cudaMemcpy(table, values, sizeof values, cudaMemcpyHostToDevice));
    }
    gelu_kernel<<<CEIL_DIV(N, 64), 64>>>(out, inp, table, N);
}
