// Faulty on purpose: the launch has a block for each row of the first sequence only.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void layernorm_kernel(float* out, float* mean, float* rstd, const float* inp, const float* weight,
                                 const float* bias, int C) {
    const float* x = inp + blockIdx.x * C;
    float m = 0.0f, squares = 0.0f;
    for (int c = 0; c < C; c++) m += x[c] / C;
    for (int c = 0; c < C; c++) squares += (x[c] - m) * (x[c] - m);
    const float r = rsqrtf(squares / C + 1e-5f);
    for (int c = 0; c < C; c++) out[blockIdx.x * C + c] = (x[c] - m) * r * weight[c] + bias[c];
}

void layernorm_forward(float* out, float* mean, float* rstd, float* inp, float* weight, float* bias, int B,
                       int T, int C) {
    layernorm_kernel<<<T, 1>>>(out, mean, rstd, inp, weight, bias, C);
}
