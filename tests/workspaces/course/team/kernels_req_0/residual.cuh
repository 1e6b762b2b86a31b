// The last header that gpt2.cuh includes, so it gets away with the worst macros.
#ifndef TEAM_RESIDUAL_CUH
#define TEAM_RESIDUAL_CUH
#include "cuda_check.h"

#define N 2
#define B 64
#define T (N * B)
#define min(x, y) ((x) < (y) ? (x) : (y))

__global__ void residual_kernel(float* out, const float* x, const float* y, int count) {
    for (int i = blockIdx.x * T + threadIdx.x; i < min(count, (blockIdx.x + 1) * T); i += B) out[i] = x[i] + y[i];
}

void residual_forward(float* out, float* inp1, float* inp2, int count) {
    residual_kernel<<<CEIL_DIV(count, T), B>>>(out, inp1, inp2, count);
    CHECK_LAUNCH();
}

#endif
