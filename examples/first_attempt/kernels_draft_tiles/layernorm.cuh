#pragma once

#include "../utils/cuda_utils.cuh"

#define LAYERNORM_THREADS 256

// One block per token, with a tree in shared memory for the mean and one for the variance.
__global__ void layernorm_kernel(float* out, const float* inp, const float* weight, const float* bias, int C) {
    __shared__ float sums[LAYERNORM_THREADS];
    __shared__ float squares[LAYERNORM_THREADS];
    int tid = threadIdx.x;
    const float* x = inp + blockIdx.x * C;

    float sum = 0.0f;
    for (int i = tid; i < C; i += LAYERNORM_THREADS) sum += x[i];
    sums[tid] = sum;
    __syncthreads();
    for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
        if (tid < stride) sums[tid] += sums[tid + stride];
        __syncthreads();
    }
    float mean = sums[0] / C;

    float square = 0.0f;
    for (int i = tid; i < C; i += LAYERNORM_THREADS) square += (x[i] - mean) * (x[i] - mean);
    squares[tid] = square;
    __syncthreads();
    for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
        if (tid < stride) squares[tid] += squares[tid + stride];
        __syncthreads();
    }
    float scale = rsqrtf(squares[0] / C + 1e-5f);

    for (int i = tid; i < C; i += LAYERNORM_THREADS) {
        out[blockIdx.x * C + i] = (x[i] - mean) * scale * weight[i] + bias[i];
    }
}

void layernorm_forward(float* out, float* mean, float* rstd, float* inp, float* weight, float* bias,
                       int B, int T, int C) {
    layernorm_kernel<<<B * T, LAYERNORM_THREADS>>>(out, inp, weight, bias, C);
    cudaCheck(cudaGetLastError());
}
