// GELU in its tanh form. One thread per output.
#ifndef GELU_KERNELS_CUH
#define GELU_KERNELS_CUH

#include "../utils/cuda_utils.cuh"

__global__ void gelu_forward_kernel(float* out, const float* inp, int N) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    const float sqrt_2_over_pi = 0.7978845608f;
    const float x = inp[i];
    out[i] = 0.5f * x * (1.0f + tanhf(sqrt_2_over_pi * (x + 0.044715f * x * x * x)));
}

// out, inp (N)
inline void gelu_forward(float* out, const float* inp, int N) {
    const unsigned threads = 256;
    gelu_forward_kernel<<<CEIL_DIV(N, threads), threads>>>(out, inp, N);
    cudaCheck(cudaGetLastError());
}

#endif
