// A line that was added for debugging still prints.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void encoder_kernel(float* out, const int* inp, const float* wte, const float* wpe, int T, int C) {
    const int token = blockIdx.x, id = inp[token], t = token % T;
    if (threadIdx.x == 0) printf("position %d holds token %d\n", t, id);  // bad, here
    if (id < 0) printf("position %d holds no token\n", t);  // good
    for (int c = threadIdx.x; c < C; c += blockDim.x) out[token * C + c] = wte[id * C + c] + wpe[t * C + c];
}

inline void encoder_forward(float* out, const int* inp, const float* wte, const float* wpe, int B, int T, int C) {
    encoder_kernel<<<B * T, 256>>>(out, inp, wte, wpe, T, C);
}
