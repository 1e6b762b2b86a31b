#pragma once

#include "../utils/cuda_utils.cuh"

#define SOFTMAX_THREADS 256

// One block per row, with a tree in shared memory for the maximum and one for the sum.
__global__ void softmax_kernel(float* att, const float* preatt, float scale, int T) {
    __shared__ float maxima[SOFTMAX_THREADS];
    __shared__ float sums[SOFTMAX_THREADS];
    int tid = threadIdx.x, t = blockIdx.x % T;
    const float* x = preatt + (size_t)blockIdx.x * T;
    float* y = att + (size_t)blockIdx.x * T;

    float maxval = -INFINITY;
    for (int i = tid; i <= t; i += SOFTMAX_THREADS) maxval = fmaxf(maxval, x[i]);
    maxima[tid] = maxval;
    __syncthreads();
    for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
        if (tid < stride) maxima[tid] = fmaxf(maxima[tid], maxima[tid + stride]);
        __syncthreads();
    }
    maxval = maxima[0];

    float sum = 0.0f;
    for (int i = tid; i <= t; i += SOFTMAX_THREADS) sum += expf(scale * (x[i] - maxval));
    sums[tid] = sum;
    __syncthreads();
    for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
        if (tid < stride) sums[tid] += sums[tid + stride];
        __syncthreads();
    }
    sum = sums[0];

    for (int i = tid; i < T; i += SOFTMAX_THREADS) {
        y[i] = i <= t ? expf(scale * (x[i] - maxval)) / sum : 0.0f;
    }
}

void launch_softmax(float* att, const float* preatt, float scale, int rows, int T) {
    softmax_kernel<<<rows, SOFTMAX_THREADS>>>(att, preatt, scale, T);
}
