// Loops of nothing but arithmetic, whose speed is the ceiling of the FP32 units and the tensor cores.
// Each launcher returns the number of floating-point operations that it has queued.
#include "gpt2prof_runtime.h"

constexpr int threads = 256, chains = 16, trips = 4096;

// Independent chains hide the latency of each instruction; the store keeps them alive.
__global__ void fma_loop(float* sink, float scale) {
    float sums[chains];
    for (int i = 0; i < chains; i++) sums[i] = threadIdx.x + i;
#pragma unroll 16
    for (int trip = 0; trip < trips; trip++)
#pragma unroll
        for (int i = 0; i < chains; i++) sums[i] = fmaf(sums[i], scale, 0.5f);
    float total = 0;
    for (int i = 0; i < chains; i++) total += sums[i];
    sink[blockIdx.x * threads + threadIdx.x] = total;
}

#define MMA(form, sum, a, b)                                                                       \
    asm volatile("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%4,%5}, {%5,%4}, {%0,%1,%2,%3};" \
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(a), "r"(b))

template <bool fp16>
__global__ void mma_loop(float* sink, float scale) {
#if __CUDA_ARCH__ >= 800
    const unsigned a = __float_as_uint(scale * threadIdx.x), b = __float_as_uint(scale / (threadIdx.x + 1));
    float sums[chains][4] = {};
    for (int trip = 0; trip < trips; trip++)
#pragma unroll
        for (int i = 0; i < chains; i++)
            if (fp16) MMA("m16n8k16.row.col.f32.f16.f16.f32", sums[i], a, b);
            else MMA("m16n8k8.row.col.f32.tf32.tf32.f32", sums[i], a, b);
    float total = 0;
    for (int i = 0; i < chains; i++) total += sums[i][0] + sums[i][1] + sums[i][2] + sums[i][3];
    sink[blockIdx.x * threads + threadIdx.x] = total;
#endif
}

// `sink` has room for 256 floats per block.
extern "C" double gpt2prof_fma_loop(float* sink, int blocks) {
    fma_loop<<<blocks, threads>>>(sink, 0.999f);
    return 2.0 * blocks * threads * chains * trips;
}

extern "C" double gpt2prof_mma_loop(float* sink, int blocks) {
    mma_loop<false><<<blocks, threads>>>(sink, 0.001f);
    return 2.0 * 16 * 8 * 8 * blocks * (threads / 32) * chains * trips;
}

extern "C" double gpt2prof_fp16_mma_loop(float* sink, int blocks) {
    mma_loop<true><<<blocks, threads>>>(sink, 0.001f);
    return 2.0 * 16 * 8 * 16 * blocks * (threads / 32) * chains * trips;
}
