// out = inp * weight^T + bias. One thread per output, reading both operands from global memory.
#ifndef MATMUL_KERNELS_CUH
#define MATMUL_KERNELS_CUH

#include "../utils/cuda_utils.cuh"

__global__ void matmul_forward_kernel(float* out, const float* inp, const float* weight,
                                      const float* bias, int rows, int C, int OC) {
    const size_t row = blockIdx.y * blockDim.y + threadIdx.y;
    const size_t oc = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows || oc >= OC) return;
    float sum = 0.0f;
    for (int c = 0; c < C; c++) sum += inp[row * C + c] * weight[oc * C + c];
    out[row * OC + oc] = bias ? sum + bias[oc] : sum;
}

// out (B, T, OC); inp (B, T, C); weight (OC, C); bias (OC) or null
inline void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                           int B, int T, int C, int OC) {
    const dim3 block(16, 16);
    const dim3 grid(CEIL_DIV(OC, block.x), CEIL_DIV(B * T, block.y));
    matmul_forward_kernel<<<grid, block>>>(out, inp, weight, bias, B * T, C, OC);
    cudaCheck(cudaGetLastError());
}

#endif
