#pragma once

#include "../utils/cuda_utils.cuh"

__device__ float warp_sum(float value) {
    for (int offset = 16; offset > 0; offset /= 2) {
        value += __shfl_down_sync(0xffffffff, value, offset);
    }
    return value;
}

// One block of eight warps per token. Each warp sums by shuffles, and shares its sum through `partial`.
__global__ void layernorm_kernel(float* out, const float* inp, const float* weight, const float* bias, int C) {
    __shared__ float partial[8];
    int tid = threadIdx.x, warp = tid / 32, lane = tid % 32;
    const float* x = inp + blockIdx.x * C;

    float sum = 0.0f;
    for (int i = tid; i < C; i += 256) sum += x[i];
    sum = warp_sum(sum);
    if (lane == 0) partial[warp] = sum;
    __syncthreads();
    float mean = 0.0f;
    for (int w = 0; w < 8; w++) mean += partial[w];
    mean /= C;

    float squares = 0.0f;
    for (int i = tid; i < C; i += 256) squares += (x[i] - mean) * (x[i] - mean);
    squares = warp_sum(squares);
    if (lane == 0) partial[warp] = squares;
    __syncthreads();
    float var = 0.0f;
    for (int w = 0; w < 8; w++) var += partial[w];
    float scale = rsqrtf(var / C + 1e-5f);

    for (int i = tid; i < C; i += 256) {
        out[blockIdx.x * C + i] = (x[i] - mean) * scale * weight[i] + bias[i];
    }
}

void layernorm_forward(float* out, float* mean, float* rstd, float* inp, float* weight, float* bias,
                       int B, int T, int C) {
    layernorm_kernel<<<B * T, 256>>>(out, inp, weight, bias, C);
    cudaCheck(cudaGetLastError());
}
