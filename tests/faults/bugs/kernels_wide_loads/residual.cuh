// Faulty on purpose: float4 needs 16-byte alignment, which activations don't have.
#pragma once
#include "../utils/cuda_utils.cuh"

__global__ void residual_kernel(float4* out, const float4* a, const float4* b, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const float4 x = a[i], y = b[i];
    out[i] = make_float4(x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w);
}

void residual_forward(float* out, float* inp1, float* inp2, int N) {
    residual_kernel<<<CEIL_DIV(N / 4, 256), 256>>>((float4*)out, (float4*)inp1, (float4*)inp2, N / 4);
}
