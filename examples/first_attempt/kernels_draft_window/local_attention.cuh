// Windowed attention: each query sees itself and the 128 keys before it.
#pragma once

#include "../utils/cuda_utils.cuh"

#define WINDOW_SIZE 128

// (B, T, 3, NH, HS) to (3, B, NH, HS, T), so that neighbouring keys lie side by side.
__global__ void local_permute_kernel(float* qkv, const float* inp, int B, int T, int C) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx >= B * T * C) return;
    int b = idx / (C * T), c = idx / T % C, t = idx % T;
    for (int which = 0; which < 3; which++) {
        qkv[which * B * T * C + idx] = inp[((b * T + t) * 3 + which) * C + c];
    }
}

// One block per query, and one thread per key.
__global__ void local_attention_kernel(float* out, const float* q, const float* k, const float* v, int T, int NH, int HS) {
    __shared__ float scores[WINDOW_SIZE + 1];
    __shared__ float weights[WINDOW_SIZE + 1];
    int t = blockIdx.x, h = blockIdx.y % NH, b = blockIdx.y / NH, head = blockIdx.y * HS * T;
    int first = max(0, t - WINDOW_SIZE), count = t - first + 1;
    int i = threadIdx.x, key = first + i;

    if (i < count) {
        float score = 0.0f;
        for (int d = 0; d < HS; d++) score += q[head + d * T + t] * k[head + d * T + key];
        scores[i] = score / sqrtf(HS);
    }
    __syncthreads();

    if (i < count) {
        float largest = -INFINITY;
        for (int j = 0; j < count; j++) largest = fmaxf(largest, scores[j]);
        weights[i] = expf(scores[i] - largest);
    }
    __syncthreads();

    if (i < count) {
        float total = 0.0f;
        for (int j = 0; j < count; j++) total += weights[j];
        float weight = weights[i] / total;
        float* result = out + ((b * T + t) * NH + h) * HS;
        for (int d = 0; d < HS; d++) {
            atomicAdd(&result[d], weight * v[head + d * T + key]);
        }
    }
}

void local_attention_forward_gpu(float* out, float* qkvr, float* inp, int B, int T, int NH, int HS) {
    int N = B * T * NH * HS;
    cudaCheck(cudaMemsetAsync(out, 0, N * sizeof(float)));
    local_permute_kernel<<<CEIL_DIV(N, 256), 256>>>(qkvr, inp, B, T, NH * HS);
    local_attention_kernel<<<dim3(T, B * NH), WINDOW_SIZE + 1>>>(out, qkvr, qkvr + N, qkvr + 2 * N, T, NH, HS);
    cudaCheck(cudaGetLastError());
}
