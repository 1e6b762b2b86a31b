// Windowed attention: each query sees itself and the 128 keys before it.
#pragma once

#include <float.h>

#include "../utils/cuda_utils.cuh"
#include "permute.cuh"

#define WINDOW_SIZE 128
#define LOCAL_THREADS 64

// One block per query. Its scores stay in shared memory, since inp has no room for them.
__global__ void local_attention_kernel(float* out, const float* q, const float* k, const float* v, int T, int NH, int HS) {
    __shared__ float scores[WINDOW_SIZE + 1];
    __shared__ float weights[WINDOW_SIZE + 1];
    int t = blockIdx.x, head = blockIdx.y % NH, b = blockIdx.y / NH;
    int first = max(0, t - WINDOW_SIZE), count = t - first + 1;
    const float* query = q + (blockIdx.y * T + t) * HS;
    const float* keys = k + (blockIdx.y * T + first) * HS;
    const float* values = v + (blockIdx.y * T + first) * HS;

    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        float sum = 0.0f;
        for (int d = 0; d < HS; d++) sum += query[d] * keys[i * HS + d];
        scores[i] = sum / sqrtf(HS);
    }
    __syncthreads();

    float largest = -FLT_MAX;
    for (int i = 0; i < count; i++) largest = fmaxf(largest, scores[i]);
    for (int i = threadIdx.x; i < count; i += blockDim.x) weights[i] = expf(scores[i] - largest);
    __syncthreads();

    for (int d = threadIdx.x; d < HS; d += blockDim.x) {
        float sum = 0.0f, total = 0.0f;
        for (int i = 0; i < count; i++) {
            sum += weights[i] * values[i * HS + d];
            total += weights[i];
        }
        out[((b * T + t) * NH + head) * HS + d] = sum / total;
    }
}

void local_attention_forward_gpu(float* out, float* qkvr, float* inp, int B, int T, int NH, int HS) {
    int N = B * T * NH * HS;
    permute_kernel<<<CEIL_DIV(N, 256), 256>>>(qkvr, inp, B, T, NH, HS);
    local_attention_kernel<<<dim3(T, B * NH), LOCAL_THREADS>>>(out, qkvr, qkvr + N, qkvr + 2 * N, T, NH, HS);
    cudaCheck(cudaGetLastError());
}
