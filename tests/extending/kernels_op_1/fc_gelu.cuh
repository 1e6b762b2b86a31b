// The fc matmul with GELU applied to each sum. One thread per output.
#ifndef FC_GELU_CUH
#define FC_GELU_CUH

#include "../utils/cuda_utils.cuh"

__global__ void fc_gelu_kernel(float* out, const float* inp, const float* weight, const float* bias, int M, int C) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x, m = i / (4 * C), n = i % (4 * C);
    if (m >= M) return;
    float x = bias[n];
    for (int k = 0; k < C; k++) x += inp[m * C + k] * weight[n * C + k];
    out[i] = 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
}

inline void fc_gelu_forward(float* out, const float* inp, const float* weight, const float* bias, int M, int C) {
    fc_gelu_kernel<<<CEIL_DIV(M * 4 * C, 256), 256>>>(out, inp, weight, bias, M, C);
}

#endif
