// Each sequence has a launch of its own.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void encoder_kernel(float* out, const int* inp, const float* wte, const float* wpe, int T, int C) {
    const int token = blockIdx.x, id = inp[token], t = token % T;
    for (int c = threadIdx.x; c < C; c += blockDim.x) out[token * C + c] = wte[id * C + c] + wpe[t * C + c];
}

inline void encoder_forward(float* out, const int* inp, const float* wte, const float* wpe, int B, int T, int C) {
    for (int b = 0; b < B; b++)  // bad
        encoder_kernel<<<T, 256>>>(out + b * T * C, inp + b * T, wte, wpe, T, C);  // bad, here
    encoder_kernel<<<B * T, 256>>>(out, inp, wte, wpe, T, C);  // good
}
