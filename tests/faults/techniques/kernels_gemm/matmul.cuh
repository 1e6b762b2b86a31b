// A stand-in with the names of a CUTLASS device GEMM, so that the tests need not have the library.
#pragma once

#include "../utils/cuda_utils.cuh"

namespace cutlass {
struct Identity {
    static __device__ float of(float x) { return x; }
};
struct GELU {
    static __device__ float of(float x) { return 0.5f * x * (1.0f + tanhf(0.79788456f * (x + 0.044715f * x * x * x))); }
};
namespace gemm {
template <int M, int N, int K>
struct GemmShape {};
namespace kernel {
template <class Shape, class Activation>
struct Gemm : Activation {};
}  // namespace kernel
}  // namespace gemm

template <class Operator>
__global__ void Kernel(float* out, const float* inp, const float* weight, const float* bias, int N, int K) {
    int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;
    if (col >= N) return;
    float sum = bias != NULL ? bias[col] : 0.0f;
    for (int k = 0; k < K; k++) sum += inp[row * K + k] * weight[col * K + k];
    out[(size_t)row * N + col] = Operator::of(sum);
}
}  // namespace cutlass

template <class Activation>
void run_gemm(float* out, const float* inp, const float* weight, const float* bias, int B, int T, int C, int OC) {
    using Gemm = cutlass::gemm::kernel::Gemm<cutlass::gemm::GemmShape<128, 64, 16>, Activation>;
    cutlass::Kernel<Gemm><<<dim3(CEIL_DIV(OC, 128), B * T), 128>>>(out, inp, weight, bias, OC, C);
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T, int C,
                    int OC) {
    run_gemm<cutlass::Identity>(out, inp, weight, bias, B, T, C, OC);
}
