#pragma once

#include "../utils/cuda_utils.cuh"
#include "permute.cuh"
#include "softmax.cuh"

// (B, T, 3, NH, HS) to (3, B, NH, T, HS)
__global__ void permute_heads_kernel(float* qkv, const float* inp, int B, int T, int NH, int HS) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    int d = blockIdx.y * blockDim.y + threadIdx.y;
    int C = NH * HS, b = blockIdx.z / NH, h = blockIdx.z % NH;
    if (t >= T || d >= HS) return;
    for (int which = 0; which < 3; which++) {
        qkv[which * B * T * C + (blockIdx.z * T + t) * HS + d] = inp[((b * T + t) * 3 + which) * C + h * HS + d];
    }
}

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

// One thread per output. The weights and values go through shared memory.
__global__ void values_kernel(float* out, const float* att, const float* v, int T, int HS) {
    __shared__ float att_tile[16][16];
    __shared__ float v_tile[16][16];
    int tx = threadIdx.x, ty = threadIdx.y;
    int d = blockIdx.x * 16 + tx, t = blockIdx.y * 16 + ty;
    int first = blockIdx.z * T, keys = min(T, (int)blockIdx.y * 16 + 16);
    bool inside = t < T && d < HS;
    float sum = 0.0f;
    for (int t2 = 0; t2 < keys; t2++) {
        att_tile[ty][tx] = inside && t2 <= t ? att[(size_t)(first + t) * T + t2] : 0.0f;
        v_tile[ty][tx] = inside ? v[(first + t2) * HS + d] : 0.0f;
        __syncthreads();
        sum += att_tile[ty][tx] * v_tile[ty][tx];
        __syncthreads();
    }
    if (inside) out[(first + t) * HS + d] = sum;
}

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    int HS = C / NH, blocks = CEIL_DIV(B * T * C, 256);
    float *q = qkvr, *k = q + B * T * C, *v = k + B * T * C;
    float *preatt = inp, *heads = inp;  // inp is free once it has been permuted
    dim3 block(16, 16);
    permute_heads_kernel<<<dim3(CEIL_DIV(T, 16), CEIL_DIV(HS, 16), B * NH), block>>>(qkvr, inp, B, T, NH, HS);

    scores_kernel<<<dim3(CEIL_DIV(T, 16), CEIL_DIV(T, 16), B * NH), block>>>(preatt, q, k, T, HS);
    launch_softmax(att, preatt, 1.0f / sqrtf(HS), B * NH * T, T);
    values_kernel<<<dim3(CEIL_DIV(HS, 16), CEIL_DIV(T, 16), B * NH), block>>>(heads, att, v, T, HS);

    unpermute_kernel<<<blocks, 256>>>(out, heads, B, T, NH, HS);
    cudaCheck(cudaGetLastError());
}
