#pragma once

#include "../utils/cuda_utils.cuh"
#include "permute.cuh"
#include "softmax.cuh"

// One thread per score.
__global__ void scores_kernel(float* preatt, const float* q, const float* k, int T, int HS) {
    int t2 = blockIdx.x * blockDim.x + threadIdx.x;
    int t = blockIdx.y * blockDim.y + threadIdx.y;
    int first = blockIdx.z * T;
    if (t >= T || t2 > t) return;
    float sum = 0.0f;
    for (int d = 0; d < HS; d++) {
        sum += q[(first + t) * HS + d] * k[(first + t2) * HS + d];
    }
    preatt[(size_t)(first + t) * T + t2] = sum;
}

// One thread per output.
__global__ void values_kernel(float* out, const float* att, const float* v, int T, int HS) {
    int d = blockIdx.x * blockDim.x + threadIdx.x;
    int t = blockIdx.y * blockDim.y + threadIdx.y;
    int first = blockIdx.z * T;
    if (t >= T || d >= HS) return;
    float sum = 0.0f;
    for (int t2 = 0; t2 <= t; t2++) {
        sum += att[(size_t)(first + t) * T + t2] * v[(first + t2) * HS + d];
    }
    out[(first + t) * HS + d] = sum;
}

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    int HS = C / NH, blocks = CEIL_DIV(B * T * C, 256);
    float *q = qkvr, *k = q + B * T * C, *v = k + B * T * C;
    float *preatt = inp, *heads = inp;  // inp is free once it has been permuted
    permute_kernel<<<blocks, 256>>>(qkvr, inp, B, T, NH, HS);

    dim3 block(16, 16);
    scores_kernel<<<dim3(CEIL_DIV(T, 16), CEIL_DIV(T, 16), B * NH), block>>>(preatt, q, k, T, HS);
    launch_softmax(att, preatt, 1.0f / sqrtf(HS), B * NH * T, T);
    values_kernel<<<dim3(CEIL_DIV(HS, 16), CEIL_DIV(T, 16), B * NH), block>>>(heads, att, v, T, HS);

    unpermute_kernel<<<blocks, 256>>>(out, heads, B, T, NH, HS);
    cudaCheck(cudaGetLastError());
}
