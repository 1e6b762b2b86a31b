// The residual connection: an elementwise sum. One thread per output.
#ifndef RESIDUAL_KERNELS_CUH
#define RESIDUAL_KERNELS_CUH

#include "../utils/cuda_utils.cuh"

__global__ void residual_forward_kernel(float* out, const float* inp1, const float* inp2, int N) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) out[i] = inp1[i] + inp2[i];
}

// out, inp1, inp2 (N)
inline void residual_forward(float* out, float* inp1, float* inp2, int N) {
    const unsigned threads = 256;
    residual_forward_kernel<<<CEIL_DIV(N, threads), threads>>>(out, inp1, inp2, N);
    cudaCheck(cudaGetLastError());
}

#endif
