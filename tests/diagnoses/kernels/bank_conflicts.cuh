// A reduction whose stride doubles, so that a warp's threads meet in a few banks.
#pragma once
#include "../utils/cuda_utils.cuh"

constexpr int THREADS = 256;

__device__ float block_sum(float value) {
    __shared__ float sums[THREADS];
    __syncthreads();
    sums[threadIdx.x] = value;
    for (int stride = 1; stride < THREADS; stride *= 2) {  // bad
    for (int stride = THREADS / 2; stride > 0; stride /= 2) {  // good
        __syncthreads();
        const int i = 2 * stride * threadIdx.x;  // bad
        if (i < THREADS) sums[i] += sums[i + stride];  // bad, here
        if (threadIdx.x < stride) sums[threadIdx.x] += sums[threadIdx.x + stride];  // good
    }
    __syncthreads();
    return sums[0];
}

__global__ void layernorm_kernel(float* out, const float* inp, const float* weight, const float* bias, int C) {
    const float* x = inp + blockIdx.x * C;
    float sum = 0.0f, squares = 0.0f;
    for (int c = threadIdx.x; c < C; c += THREADS) sum += x[c];
    const float mean = block_sum(sum) / C;
    for (int c = threadIdx.x; c < C; c += THREADS) squares += (x[c] - mean) * (x[c] - mean);
    const float rstd = rsqrtf(block_sum(squares) / C + 1e-5f);
    for (int c = threadIdx.x; c < C; c += THREADS)
        out[blockIdx.x * C + c] = (x[c] - mean) * rstd * weight[c] + bias[c];
}

inline void layernorm_forward(float* out, float*, float*, float* inp, float* weight, float* bias, int B, int T,
                              int C) {
    layernorm_kernel<<<B * T, THREADS>>>(out, inp, weight, bias, C);
}
