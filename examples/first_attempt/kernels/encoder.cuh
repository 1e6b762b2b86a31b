#pragma once

#include "../utils/cuda_utils.cuh"

__global__ void encoder_kernel(float* out, const int* inp, const float* wte, const float* wpe,
                               int B, int T, int C) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx >= B * T * C) return;
    int bt = idx / C, c = idx % C;
    int token = inp[bt];
    if (c == 0) printf("position %d holds token %d\n", bt, token);
    out[idx] = wte[token * C + c] + wpe[(bt % T) * C + c];
}

void encoder_forward(float* out, const int* inp, const float* wte, const float* wpe, int B, int T, int C) {
    encoder_kernel<<<CEIL_DIV(B * T * C, 256), 256>>>(out, inp, wte, wpe, B, T, C);
    cudaCheck(cudaGetLastError());
}
