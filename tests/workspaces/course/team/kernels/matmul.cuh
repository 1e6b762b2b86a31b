// kernels/ is no longer the baseline: this matmul has moved on to cuBLAS, with a handle of its own per call.
#ifndef TEAM_MATMUL_CUH
#define TEAM_MATMUL_CUH
#include "../utils/cuda_utils.cuh"

__global__ void fill_with_bias(float* out, const float* bias, int OC) {
    for (int c = threadIdx.x; c < OC; c += blockDim.x) out[(size_t)blockIdx.x * OC + c] = bias ? bias[c] : 0.0f;
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                    int C, int OC) {
    cublasHandle_t own;
    const float one = 1.0f;
    cublasCheck(cublasCreate(&own));
    fill_with_bias<<<B * T, 256>>>(out, bias, OC);
    cublasCheck(cublasSgemm(own, CUBLAS_OP_T, CUBLAS_OP_N, OC, B * T, C, &one, weight, C, inp, C, &one, out, OC));
    cublasCheck(cublasDestroy(own));
}

#endif
