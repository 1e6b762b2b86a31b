// Reaches out of the repository in two ways, and needs -rdc=true for its inline device variable.
#ifndef TEAM_GELU_CUH
#define TEAM_GELU_CUH
#include <tinylass/activation.h>

#include "../../common/launch_sizes.h"
#include "../kernels/softmax.cuh"

inline __device__ int gelu_calls;

namespace {
__global__ void gelu_kernel(float* out, const float* inp, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i == 0) gelu_calls++;
    if (i < count) out[i] = tinylass::gelu(inp[i]);
}
}  // namespace

void gelu_forward(float* out, const float* inp, int N) {
    gelu_kernel<<<CEIL_DIV(N, common_block_size), common_block_size>>>(out, inp, N);
}

#endif
