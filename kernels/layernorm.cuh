// Layer normalization. One thread per row, in three passes: mean, variance, output.
#ifndef LAYERNORM_KERNELS_CUH
#define LAYERNORM_KERNELS_CUH

#include "../utils/cuda_utils.cuh"

__global__ void layernorm_forward_kernel(float* out, const float* inp, const float* weight,
                                         const float* bias, int rows, int C) {
    const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    const float* x = inp + row * C;

    float sum = 0.0f;
    for (int c = 0; c < C; c++) sum += x[c];
    const float mean = sum / C;

    float squares = 0.0f;
    for (int c = 0; c < C; c++) squares += (x[c] - mean) * (x[c] - mean);
    const float rstd = rsqrtf(squares / C + 1e-5f);

    for (int c = 0; c < C; c++) out[row * C + c] = (x[c] - mean) * rstd * weight[c] + bias[c];
}

// out, inp (B, T, C); weight, bias (C). The model gives mean and rstd one float each, not one per
// row, so they are left alone.
inline void layernorm_forward(float* out, float* /*mean*/, float* /*rstd*/, float* inp,
                              float* weight, float* bias, int B, int T, int C) {
    const int rows = B * T, threads = 64;
    layernorm_forward_kernel<<<CEIL_DIV(rows, threads), threads>>>(out, inp, weight, bias, rows, C);
    cudaCheck(cudaGetLastError());
}

#endif
