// Everything in flash attention that depends on the operands' type, here TF32 (sm_80 and up).
//
// Fragments are laid out as mma.sync wants them. With g = lane / 4 and t = lane % 4, a lane holds
// columns 2t and 2t + 1 of a 16 x 8 tile of sums, in row g (sums 0 and 1) and row g + 8 (2 and 3).
#ifndef FLASH_TF32_CUH
#define FLASH_TF32_CUH

#include <cuda_runtime.h>

#include <cstdint>

namespace flash {

struct Tf32 {
    using Element = float;             // of Q, K, V and the output, in memory
    static constexpr int kDepth = 8;   // the k of one mma
    static constexpr bool kRounds = true;  // whether a word from memory must go through round()

    // The tensor core would cut off the low 13 bits, which doubles the error and shrinks every product.
    __device__ static uint32_t round(uint32_t word) {
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
        return word;
    }

    // sums (16 x 8) += a (16 x kDepth) times b (kDepth x 8)
    __device__ static void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    }

    // Turns the weights of kDepth keys, which lie in tiles of sums, into operand a.
    //
    // A lane has keys 2t and 2t + 1, where operand a has its columns t and t + 4. The order of a sum is
    // free, so the weights stay in their lanes and load_values() takes the keys in the same order.
    __device__ static void pack_weights(uint32_t (&a)[4], const float (*weights)[4]) {
        constexpr int order[4] = {0, 2, 1, 3};
        constexpr uint32_t half_step = 1 << 12;  // adding it rounds a number in [0, 1] in one instruction
#pragma unroll
        for (int i = 0; i < 4; i++) a[i] = __float_as_uint(weights[0][order[i]]) + half_step;
    }

    // Operand b for kDepth keys and twice 8 channels of V, from `corner` on in shared memory.
    template <int kPitch>
    __device__ static void load_values(uint32_t (&b)[4], const Element* corner) {
        const int lane = threadIdx.x % 32;
        const Element* own = corner + lane % 4 * 2 * kPitch + lane / 4;
#pragma unroll
        for (int i = 0; i < 4; i++) b[i] = __float_as_uint(own[i % 2 * kPitch + i / 2 * 8]);
    }

    __device__ static void store(Element* to, float value) { *to = value; }
    __device__ static void store_pair(Element* to, float2 values) { *reinterpret_cast<float2*>(to) = values; }
};

}  // namespace flash

#endif
