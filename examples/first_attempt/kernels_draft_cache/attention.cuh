#pragma once

#include "../utils/cuda_utils.cuh"
#include "permute.cuh"
#include "softmax.cuh"

#define LAYERS 12
#define MAX_T 1024

// The test program defines these.
extern bool g_enable_kv_cache;
extern float* g_kv_cache;  // (LAYERS, 2, B, NH, MAX_T, HS)
extern int g_layer_idx;
extern bool g_is_prefill;
extern int g_current_pos;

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

// Copies the keys and values of inp (B, T, 3, NH, HS) into the cache, from position `start` on.
__global__ void append_kernel(float* keys, float* values, const float* inp, int start, int B, int T, int NH, int HS) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    int C = NH * HS;
    if (idx >= B * T * C) return;
    int b = idx / (T * C), t = idx / C % T, h = idx / HS % NH, d = idx % HS;
    size_t slot = ((size_t)(b * NH + h) * MAX_T + start + t) * HS + d;
    keys[slot] = inp[((b * T + t) * 3 + 1) * C + h * HS + d];
    values[slot] = inp[((b * T + t) * 3 + 2) * C + h * HS + d];
}

// One block per head of a sequence, and one thread per output.
__global__ void decode_kernel(float* out, const float* inp, const float* keys, const float* values,
                              int length, int NH, int HS) {
    int b = blockIdx.x / NH, h = blockIdx.x % NH, d = threadIdx.x;
    const float* q = inp + b * 3 * NH * HS + h * HS;
    const float* k = keys + (size_t)blockIdx.x * MAX_T * HS;
    const float* v = values + (size_t)blockIdx.x * MAX_T * HS;
    float scale = 1.0f / sqrtf(HS);

    float maxval = -INFINITY;
    for (int t = 0; t < length; t++) {
        float score = 0.0f;
        for (int i = 0; i < HS; i++) score += q[i] * k[t * HS + i];
        maxval = fmaxf(maxval, score);
    }

    float total = 0.0f, sum = 0.0f;
    for (int t = 0; t < length; t++) {
        float score = 0.0f;
        for (int i = 0; i < HS; i++) score += q[i] * k[t * HS + i];
        float weight = expf(scale * (score - maxval));
        total += weight;
        sum += weight * v[t * HS + d];
    }
    out[blockIdx.x * HS + d] = sum / total;
}

void full_attention(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    int HS = C / NH, blocks = CEIL_DIV(B * T * C, 256);
    float *q = qkvr, *k = q + B * T * C, *v = k + B * T * C;
    float *preatt = inp, *heads = inp;  // inp is free once it has been permuted
    permute_kernel<<<blocks, 256>>>(qkvr, inp, B, T, NH, HS);

    dim3 block(16, 16);
    scores_kernel<<<dim3(CEIL_DIV(T, 16), CEIL_DIV(T, 16), B * NH), block>>>(preatt, q, k, T, HS);
    launch_softmax(att, preatt, 1.0f / sqrtf(HS), B * NH * T, T);
    values_kernel<<<dim3(CEIL_DIV(HS, 16), CEIL_DIV(T, 16), B * NH), block>>>(heads, att, v, T, HS);

    unpermute_kernel<<<blocks, 256>>>(out, heads, B, T, NH, HS);
}

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    if (!g_enable_kv_cache) {
        full_attention(out, qkvr, att, inp, B, T, C, NH);
        cudaCheck(cudaGetLastError());
        return;
    }
    size_t floats = (size_t)B * MAX_T * C;
    if (g_kv_cache == nullptr) {
        cudaCheck(cudaMalloc(&g_kv_cache, LAYERS * 2 * floats * sizeof(float)));
    }
    float *keys = g_kv_cache + g_layer_idx * 2 * floats, *values = keys + floats;
    int start = g_is_prefill ? 0 : g_current_pos;
    append_kernel<<<CEIL_DIV(B * T * C, 256), 256>>>(keys, values, inp, start, B, T, NH, C / NH);
    if (g_is_prefill) {
        full_attention(out, qkvr, att, inp, B, T, C, NH);
    } else {
        decode_kernel<<<B * NH, C / NH>>>(out, inp, keys, values, start + 1, NH, C / NH);
    }
    cudaCheck(cudaGetLastError());

    if (++g_layer_idx == LAYERS) {
        g_layer_idx = 0;
        g_current_pos = start + T;
        g_is_prefill = false;
    }
}
