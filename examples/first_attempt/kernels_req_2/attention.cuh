#pragma once

#include "../utils/cuda_utils.cuh"
#include "permute.cuh"
#include "softmax.cuh"

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    int HS = C / NH, blocks = CEIL_DIV(B * T * C, 256);
    float *q = qkvr, *k = q + B * T * C, *v = k + B * T * C;
    float *preatt = inp, *heads = inp;  // inp is free once it has been permuted
    permute_kernel<<<blocks, 256>>>(qkvr, inp, B, T, NH, HS);

    const float one = 1.0f, zero = 0.0f;
    cublasHandle_t handle;
    cublasCheck(cublasCreate(&handle));
    cublasCheck(cublasSgemmStridedBatched(handle, CUBLAS_OP_T, CUBLAS_OP_N, T, T, HS, &one, k, HS, T * HS,
                                          q, HS, T * HS, &zero, preatt, T, T * T, B * NH));
    launch_softmax(att, preatt, 1.0f / sqrtf(HS), B * NH * T, T);
    cublasCheck(cublasSgemmStridedBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, HS, T, T, &one, v, HS, T * HS,
                                          att, T, T * T, &zero, heads, HS, T * HS, B * NH));
    cublasCheck(cublasDestroy(handle));

    unpermute_kernel<<<blocks, 256>>>(out, heads, B, T, NH, HS);
    cudaCheck(cudaGetLastError());
}
