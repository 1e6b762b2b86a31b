#pragma once

#include "../utils/cuda_utils.cuh"

// One block of 128 threads per row, with a tree in shared memory for the maximum and one for the sum.
__global__ void softmax_kernel(float* att, const float* preatt, float scale, int T) {
    __shared__ float maxima[128];
    __shared__ volatile float sums[128];
    int tid = threadIdx.x, t = blockIdx.x % T;
    const float* x = preatt + (size_t)blockIdx.x * T;
    float* y = att + (size_t)blockIdx.x * T;

    float maxval = -INFINITY;
    for (int i = tid; i <= t; i += 128) maxval = fmaxf(maxval, x[i]);
    maxima[tid] = maxval;
    __syncthreads();
    for (int stride = 64; stride > 0; stride /= 2) {
        if (tid < stride) maxima[tid] = fmaxf(maxima[tid], maxima[tid + stride]);
        __syncthreads();
    }
    maxval = maxima[0];

    float sum = 0.0f;
    for (int i = tid; i <= t; i += 128) sum += expf(scale * (x[i] - maxval));
    sums[tid] = sum;
    __syncthreads();
    if (tid < 64) sums[tid] += sums[tid + 64];
    __syncthreads();
    for (int stride = 32; stride > 0; stride /= 2) {  // one warp is left
        if (tid < stride) sums[tid] += sums[tid + stride];
    }
    __syncthreads();
    sum = sums[0];

    for (int i = tid; i < T; i += 128) {
        y[i] = i <= t ? expf(scale * (x[i] - maxval)) / sum : 0.0f;
    }
}

void launch_softmax(float* att, const float* preatt, float scale, int rows, int T) {
    softmax_kernel<<<rows, 128>>>(att, preatt, scale, T);
}
