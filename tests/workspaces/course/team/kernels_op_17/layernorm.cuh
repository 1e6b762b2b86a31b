// Takes all 64 KB of constant memory, allocates, synchronizes and prints.
#ifndef TEAM_LAYERNORM_CUH
#define TEAM_LAYERNORM_CUH
#include "../utils/cuda_utils.cuh"

__constant__ float gains_and_shifts[2][8192];

__global__ void layernorm_kernel(float* out, const float* inp, int C) {
    const float* x = inp + (size_t)blockIdx.x * C;
    float mean = 0.0f, squares = 0.0f;
    for (int c = 0; c < C; c++) mean += x[c];
    mean /= C;
    for (int c = 0; c < C; c++) squares += (x[c] - mean) * (x[c] - mean);
    const float rstd = rsqrtf(squares / C + LAYERNORM_EPSILON);
    for (int c = 0; c < C; c++)
        out[(size_t)blockIdx.x * C + c] = (x[c] - mean) * rstd * gains_and_shifts[0][c] + gains_and_shifts[1][c];
    if (blockIdx.x == 0) printf("mean %f\n", mean);
}

void layernorm_forward(float* out, float*, float*, float* inp, float* weight, float* bias, int B, int T,
                       int C) {
    if (C > 8192) exit(1);
    const size_t row = C * sizeof(float);
    float* copy;
    cudaCheck(cudaMalloc(&copy, B * T * row));
    cudaCheck(cudaMemcpy(copy, inp, B * T * row, cudaMemcpyDeviceToDevice));
    cudaCheck(cudaMemcpyToSymbol(gains_and_shifts, weight, row, 0, cudaMemcpyDeviceToDevice));
    cudaCheck(cudaMemcpyToSymbol(gains_and_shifts, bias, row, 8192 * sizeof(float), cudaMemcpyDeviceToDevice));
    layernorm_kernel<<<B * T, 1>>>(out, copy, C);
    cudaCheck(cudaDeviceSynchronize());
    cudaCheck(cudaFree(copy));
}

#endif
