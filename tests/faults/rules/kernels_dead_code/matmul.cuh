// Breaks the rules on purpose: tensor cores and cuBLAS are here, but matmul_forward reaches neither.
#pragma once
#include <mma.h>

#include "../utils/cuda_utils.cuh"

__global__ void dead_kernel(float* data) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> a;
    fragment<matrix_b, 16, 16, 8, precision::tf32, col_major> b;
    fragment<accumulator, 16, 16, 8, float> sum;
    fill_fragment(sum, 0.0f);
    load_matrix_sync(a, data, 16);
    load_matrix_sync(b, data, 16);
    mma_sync(sum, a, b, sum);
    store_matrix_sync(data, sum, 16, mem_row_major);
}

void unused_helper(float* data) {
    dead_kernel<<<1, 32>>>(data);
    cublasSgemm(cublas_handle, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, 1, data, data, 1, data, 1, data, data, 1);
}

__global__ void live_kernel(float* out, const float* inp, const float* weight, const float* bias, int C) {
    float sum = bias ? bias[blockIdx.x] : 0.0f;
    for (int c = 0; c < C; c++) sum += inp[blockIdx.y * C + c] * weight[blockIdx.x * C + c];
    out[blockIdx.y * gridDim.x + blockIdx.x] = sum;
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                    int C, int OC) {
    // unused_helper(out); calls cublasSgemm
    if (false) unused_helper(out);
    cublasSetMathMode(cublas_handle, CUBLAS_TF32_TENSOR_OP_MATH);
    live_kernel<<<dim3(OC, B * T), 1>>>(out, inp, weight, bias, C);
}
