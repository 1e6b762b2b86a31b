// FP16 operands with FP32 sums, as req_1's tile engines and req_4's flash kernel take them.
//
// An FP16 fragment has the layout of a TF32 one, with two neighbouring values of k in each 32-bit word.
#ifndef FP16_FORMAT_CUH
#define FP16_FORMAT_CUH

#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>

#include "../kernels_req_1/tf32_ptx.cuh"

namespace fastest {

__device__ __forceinline__ uint32_t pack(float first, float second) {
    const __half2 pair = __floats2half2_rn(first, second);
    uint32_t word;
    memcpy(&word, &pair, sizeof word);
    return word;
}

__device__ __forceinline__ float2 unpack(uint32_t word) {
    __half2 pair;
    memcpy(&pair, &word, sizeof word);
    return __half22float2(pair);
}

// tf32_ptx.cuh and flash_tf32.cuh explain the members.
struct Fp16 {
    using Element = __half;
    static constexpr int kDepth = 16;
    static constexpr bool kHalves = true, kRounds = false;

    __device__ static uint32_t round(uint32_t word) { return word; }

    __device__ static void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    }

    // Two tiles of sums lie just as operand a does.
    __device__ static void pack_weights(uint32_t (&a)[4], const float (*weights)[4]) {
#pragma unroll
        for (int i = 0; i < 4; i++) a[i] = pack(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
    }

    template <int kPitch>
    __device__ static void load_values(uint32_t (&b)[4], const Element* corner) {
        const int lane = threadIdx.x % 32;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                     : "r"(tf32::shared_address(corner + lane % 16 * kPitch + lane / 16 * 8))
                     : "memory");
    }

    __device__ static void store(Element* to, float value) { *to = __float2half_rn(value); }
    __device__ static void store_pair(Element* to, float2 values) {
        *reinterpret_cast<uint32_t*>(to) = pack(values.x, values.y);
    }
};

}  // namespace fastest

#endif
