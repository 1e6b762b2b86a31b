// The PTX instructions behind the portable tensor-core engine (sm_80 and up), one function each.
#ifndef TF32_PTX_CUH
#define TF32_PTX_CUH

#include <cuda_runtime.h>

#include <cstdint>

namespace tf32 {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of kFloats floats from global to shared memory, which passes through no register.
// Where `exists` is false, nothing is read and zeros arrive instead.
template <int kFloats>
__device__ __forceinline__ void copy_async(uint32_t to, const float* from, bool exists) {
    if constexpr (kFloats == 4) {  // only 16-byte copies may bypass L1
        asm volatile(
            "{ .reg .pred skip; setp.eq.u32 skip, %2, 0;\n"
            "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, skip; }" ::"r"(to),
            "l"(from), "r"(uint32_t(exists)));
    } else {
        asm volatile(
            "{ .reg .pred skip; setp.eq.u32 skip, %2, 0;\n"
            "cp.async.ca.shared.global [%0], [%1], %3, skip; }" ::"r"(to),
            "l"(from), "r"(uint32_t(exists)), "n"(4 * kFloats));
    }
}

// Closes the group of copies that this thread has started since the last call.
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most the kPending newest groups of this thread are still under way.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Loads four matrices of 8 rows by 4 floats. Lane l gives the address of row l % 8 of matrix l / 8,
// and receives from each matrix the float in row l / 4, column l % 4: the layout that mma expects.
__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], uint32_t row_address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row_address)
                 : "memory");
}

__device__ __forceinline__ uint32_t load_shared(uint32_t address) {
    uint32_t bits;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(bits) : "r"(address) : "memory");
    return bits;
}

// The operands' format. The engines move 32-bit words, and only this says what a word holds.
struct Tf32 {
    static constexpr bool kHalves = false;  // whether a word is two FP16 values

    // The tensor core cuts off the low 13 bits, which would double the error and shrink every product.
    // This first adds what that cut takes on average, 0.72 * 2^-11 of the value. The error is 6% above
    // that of cvt.rna.tf32.f32, which takes two instructions to this one. TF32 values stay as they are.
    __device__ static uint32_t round(uint32_t word) { return __float_as_uint(__uint_as_float(word) * 1.000352f); }

    // One warp adds a (16 x 8) times b (8 x 8) to c (16 x 8). Lane l holds columns 2 (l % 4) and the
    // next of c, in rows l / 4 (c[0], c[1]) and l / 4 + 8 (c[2], c[3]).
    __device__ static void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    }
};

}  // namespace tf32

#endif
