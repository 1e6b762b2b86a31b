#pragma once

#include "../utils/cuda_utils.cuh"

// One thread per token.
__global__ void layernorm_kernel(float* out, const float* inp, const float* weight, const float* bias,
                                 int N, int C) {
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
        out[row * C + i] = (inp[row * C + i] - mean) * scale * weight[i] + bias[i];
    }
}

void layernorm_forward(float* out, float* mean, float* rstd, float* inp, float* weight, float* bias,
                       int B, int T, int C) {
    layernorm_kernel<<<CEIL_DIV(B * T, 128), 128>>>(out, inp, weight, bias, B * T, C);
    cudaCheck(cudaGetLastError());
}
