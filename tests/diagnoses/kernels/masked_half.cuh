// cuBLAS computes every score, though the mask hides those above the diagonal.
#pragma once
#include "../utils/cuda_utils.cuh"
#include "softmax.cuh"

// Copies (B, T, 3, NH, HS) to (3, B, NH, T, HS).
__global__ void permute_kernel(float* qkv, const float* inp, int count, int T, int NH, int HS) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const int d = i % HS, t = i / HS % T, h = i / HS / T % NH, b = i / HS / T / NH;
    for (int which = 0; which < 3; which++) qkv[which * count + i] = inp[(((b * T + t) * 3 + which) * NH + h) * HS + d];
}

__global__ void values_kernel(float* out, const float* att, const float* v, int T, int NH, int HS) {
    const int row = blockIdx.x, t = row % T, head = row / T, d = threadIdx.x;
    float sum = 0.0f;
    for (int j = 0; j <= t; j++) sum += att[static_cast<size_t>(row) * T + j] * v[(head * T + j) * HS + d];
    out[((head / NH * T + t) * NH + head % NH) * HS + d] = sum;
}

inline void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    const int HS = C / NH, count = B * T * C;
    const float *q = qkvr, *k = q + count, *v = k + count, one = 1.0f, zero = 0.0f;
    permute_kernel<<<CEIL_DIV(count, 256), 256>>>(qkvr, inp, count, T, NH, HS);
    const int band = T;  // bad
    const int band = 64;  // good
    for (int first = 0; first < T; first += band) {
        const int keys = min(T, first + band), rows = keys - first;
        cublasSgemmStridedBatched(  // here
            cublas_handle, CUBLAS_OP_T, CUBLAS_OP_N, keys, rows, HS, &one, k, HS, T * HS, q + first * HS, HS,
            T * HS, &zero, att + first * T, T, T * T, B * NH);
    }
    softmax_forward(att, B * NH, T, 1.0f / sqrtf(HS));
    values_kernel<<<B * NH * T, HS>>>(out, att, v, T, NH, HS);
}
