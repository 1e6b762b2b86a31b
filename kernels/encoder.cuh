// Encoder: each token's embedding plus its position's embedding. One thread per output.
#ifndef ENCODER_KERNELS_CUH
#define ENCODER_KERNELS_CUH

#include "../utils/cuda_utils.cuh"

__global__ void encoder_forward_kernel(float* out, const int* inp, const float* wte,
                                       const float* wpe, int T, int C) {
    const size_t token = blockIdx.x;
    const int c = blockIdx.y * blockDim.x + threadIdx.x;
    if (c >= C) return;
    const size_t id = inp[token], t = blockIdx.x % T;
    out[token * C + c] = wte[id * C + c] + wpe[t * C + c];
}

// out (B, T, C); inp (B, T) token ids; wte (V, C); wpe (maxT, C)
inline void encoder_forward(float* out, const int* inp, const float* wte, const float* wpe, int B,
                            int T, int C) {
    const int threads = 256;
    const dim3 grid(B * T, CEIL_DIV(C, threads));
    encoder_forward_kernel<<<grid, threads>>>(out, inp, wte, wpe, T, C);
    cudaCheck(cudaGetLastError());
}

#endif
