// Slow on purpose: kernels_req_0's matmul, with scratch memory allocated and freed on every call.
#pragma once
#define matmul_forward tiled_matmul_forward
#include "../kernels_req_0/matmul.cuh"
#undef matmul_forward

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                    int C, int OC) {
    void* scratch;
    cudaCheck(cudaMalloc(&scratch, 32 << 20));
    tiled_matmul_forward(out, inp, weight, bias, B, T, C, OC);
    cudaCheck(cudaFree(scratch));
}
