// Faulty on purpose: no barrier separates reading one reduction's result from starting the next.
// The readers have so long a start that the answer comes out right, and only racecheck can tell.
#pragma once
#include "../utils/cuda_utils.cuh"

__device__ float block_sum(float value) {
    __shared__ float partial[64];
    partial[threadIdx.x] = value;  // races
    for (int half = 32; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    __syncthreads();
    return partial[0];  // races
}

__global__ void layernorm_kernel(float* out, const float* inp, const float* weight, const float* bias,
                                 int C) {
    const float* x = inp + blockIdx.x * C;
    float sum = 0.0f, squares = 0.0f;
    for (int c = threadIdx.x; c < C; c += 64) sum += x[c];
    const float mean = block_sum(sum) / C;
    for (int c = threadIdx.x; c < C; c += 64) squares += (x[c] - mean) * (x[c] - mean);
    const float rstd = rsqrtf(block_sum(squares) / C + 1e-5f);
    for (int c = threadIdx.x; c < C; c += 64)
        out[blockIdx.x * C + c] = (x[c] - mean) * rstd * weight[c] + bias[c];
}

void layernorm_forward(float* out, float*, float*, float* inp, float* weight, float* bias, int B, int T,
                       int C) {
    layernorm_kernel<<<B * T, 64>>>(out, inp, weight, bias, C);
}
