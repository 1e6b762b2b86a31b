// Faulty on purpose: the thread on the diagonal adds up its row, and past row 255 there is no such thread.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void softmax_kernel(float* att, int T, float scale) {
    __shared__ float total;
    const int i = blockIdx.x % T;
    float* x = att + static_cast<size_t>(blockIdx.x) * T;
    if (threadIdx.x == 0) total = 0.0f;
    for (int j = threadIdx.x; j < T; j += blockDim.x) x[j] = j <= i ? expf(scale * x[j]) : 0.0f;
    __syncthreads();
    if (threadIdx.x == i)
        for (int j = 0; j <= i; j++) total += x[j];
    __syncthreads();
    for (int j = threadIdx.x; j <= i; j += blockDim.x) x[j] /= total;
}

void softmax_forward(float* att, int heads, int T, float scale) {
    softmax_kernel<<<heads * T, 256>>>(att, T, scale);
}
