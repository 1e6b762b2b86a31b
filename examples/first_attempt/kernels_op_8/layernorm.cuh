#pragma once

#include "../utils/cuda_utils.cuh"

#define MAX_CHANNELS 4096

// All threads of a warp read the same weight at once, which is what the constant cache is for.
__constant__ float ln_weight[MAX_CHANNELS], ln_bias[MAX_CHANNELS];

// One thread per token.
__global__ void layernorm_kernel(float* out, const float* inp, int N, int C) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= N) return;
    float mean = 0.0f, var = 0.0f;
    for (int i = 0; i < C; i++) {
        mean += inp[row * C + i];
    }
    mean /= C;
    for (int i = 0; i < C; i++) {
        float d = inp[row * C + i] - mean;
        var += d * d;
    }
    float scale = 1.0f / sqrtf(var / C + 1e-5f);
    for (int i = 0; i < C; i++) {
        out[row * C + i] = (inp[row * C + i] - mean) * scale * ln_weight[i] + ln_bias[i];
    }
}

void layernorm_forward(float* out, float* mean, float* rstd, float* inp, float* weight, float* bias,
                       int B, int T, int C) {
    REQUIRE(C <= MAX_CHANNELS, "the weights don't fit into constant memory");
    cudaCheck(cudaMemcpyToSymbolAsync(ln_weight, weight, C * sizeof(float), 0, cudaMemcpyDeviceToDevice));
    cudaCheck(cudaMemcpyToSymbolAsync(ln_bias, bias, C * sizeof(float), 0, cudaMemcpyDeviceToDevice));
    layernorm_kernel<<<CEIL_DIV(B * T, 128), 128>>>(out, inp, B * T, C);
    cudaCheck(cudaGetLastError());
}
