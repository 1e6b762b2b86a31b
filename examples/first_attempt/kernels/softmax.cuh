#pragma once

#include "../utils/cuda_utils.cuh"

// One thread per row. Future positions get a weight of zero.
__global__ void softmax_kernel(float* att, const float* preatt, float scale, int rows, int T) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    int t = row % T;
    const float* x = preatt + (size_t)row * T;
    float* y = att + (size_t)row * T;
    float maxval = -INFINITY, sum = 0.0f;
    for (int i = 0; i <= t; i++) {
        maxval = fmaxf(maxval, x[i]);
    }
    for (int i = 0; i <= t; i++) {
        sum += expf(scale * (x[i] - maxval));
    }
    for (int i = 0; i < T; i++) {
        y[i] = i <= t ? expf(scale * (x[i] - maxval)) / sum : 0.0f;
    }
}

void launch_softmax(float* att, const float* preatt, float scale, int rows, int T) {
    softmax_kernel<<<CEIL_DIV(rows, 128), 128>>>(att, preatt, scale, rows, T);
}
