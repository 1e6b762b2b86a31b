#pragma once

#include "../utils/cuda_utils.cuh"

__global__ void add_bias_kernel(float* out, const float* bias, int count, int OC) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx < count) out[idx] += bias[idx % OC];
}

// cuBLAS is column-major, so ask for the transpose: out^T = weight * inp^T.
void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                    int B, int T, int C, int OC) {
    const float one = 1.0f, zero = 0.0f;
    cublasHandle_t handle;
    cublasCheck(cublasCreate(&handle));
    cublasCheck(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, OC, B * T, C,
                            &one, weight, C, inp, C, &zero, out, OC));
    if (bias != NULL) {
        add_bias_kernel<<<CEIL_DIV(B * T * OC, 256), 256>>>(out, bias, B * T * OC, OC);
    }
    cublasCheck(cublasDestroy(handle));
}
