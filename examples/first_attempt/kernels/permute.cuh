#pragma once

#include "../utils/cuda_utils.cuh"

// (B, T, 3, NH, HS) to (3, B, NH, T, HS)
__global__ void permute_kernel(float* qkv, const float* inp, int B, int T, int NH, int HS) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    int C = NH * HS;
    if (idx >= B * T * C) return;
    int b = idx / (T * C), h = idx / (T * HS) % NH, t = idx / HS % T, d = idx % HS;
    for (int which = 0; which < 3; which++) {
        qkv[which * B * T * C + idx] = inp[((b * T + t) * 3 + which) * C + h * HS + d];
    }
}

// (B, NH, T, HS) to (B, T, NH, HS)
__global__ void unpermute_kernel(float* out, const float* inp, int B, int T, int NH, int HS) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    int C = NH * HS;
    if (idx >= B * T * C) return;
    int b = idx / (T * C), h = idx / (T * HS) % NH, t = idx / HS % T, d = idx % HS;
    out[(b * T + t) * C + h * HS + d] = inp[idx];
}
