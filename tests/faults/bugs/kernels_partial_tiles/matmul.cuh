// Faulty on purpose: the grid is rounded down, so the rows of a last, partial tile are left out.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void matmul_kernel(float* out, const float* inp, const float* weight, const float* bias, int C,
                              int OC) {
    __shared__ float a[16][16], b[16][17];
    const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
    float sum = bias ? bias[col] : 0.0f;
    for (int k = 0; k < C; k += 16) {
        a[y][x] = inp[row * C + k + x];
        b[y][x] = weight[(blockIdx.x * 16 + y) * C + k + x];
        __syncthreads();
        for (int n = 0; n < 16; n++) sum += a[y][n] * b[x][n];
        __syncthreads();
    }
    out[row * OC + col] = sum;
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                    int C, int OC) {
    matmul_kernel<<<dim3(OC / 16, B * T / 16), dim3(16, 16)>>>(out, inp, weight, bias, C, OC);
}
