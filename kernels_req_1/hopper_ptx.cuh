// The PTX instructions behind the Hopper matmul (sm_90a only), one function each.
#ifndef HOPPER_PTX_CUH
#define HOPPER_PTX_CUH

#include <cuda.h>

#include "tf32_ptx.cuh"

namespace hopper {

// Returns a value that is the same in every lane, in a way that lets the compiler know. TMA and wgmma
// take their arguments from registers that the warp shares, and getting them there is slow otherwise.
__device__ __forceinline__ uint32_t uniform(uint32_t value) { return __shfl_sync(~0u, value, 0); }

// True in one lane of the warp, always the same.
__device__ __forceinline__ bool elect_one() {
    uint32_t elected;
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
    return elected;
}

// An mbarrier lives in shared memory. Its phase ends once `arrivals` threads have arrived and all
// the bytes announced to it have landed; then the next phase begins.
__device__ __forceinline__ void init_barrier(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void arrive_expecting(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ __forceinline__ void arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Waits for the end of the barrier's current even (parity 0) or odd phase.
__device__ __forceinline__ void wait_for_phase(uint32_t barrier, uint32_t parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
}

// Makes this thread's writes to shared memory visible to the copy engine (TMA).
__device__ __forceinline__ void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Has TMA copy the map's box at (row, col) to shared memory, and count the bytes at the barrier.
__device__ __forceinline__ void load_box(uint32_t to, const CUtensorMap& map, int row, int col, uint32_t barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(&map), "r"(col), "r"(row), "r"(barrier)
        : "memory");
}

__device__ __forceinline__ void store_shared(uint32_t to, float first, float second) {
    asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to), "f"(first), "f"(second) : "memory");
}

// Has TMA write a box from shared memory, leaving out what lies beyond the matrix.
__device__ __forceinline__ void store_box(const CUtensorMap& map, int row, int col, uint32_t from) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
        "cp.async.bulk.commit_group;" ::"l"(&map),
        "r"(col), "r"(row), "r"(from)
        : "memory");
}

// Waits until all but the kPending newest of this thread's boxes have left shared memory.
template <int kPending>
__device__ __forceinline__ void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Describes an operand to wgmma: rows of 128 bytes in TMA's 128-byte swizzle, 1024 bytes for every 8.
__device__ __forceinline__ uint64_t describe(uint32_t address) {
    return (address & 0x3FFFF) >> 4 | uint64_t(1024 >> 4) << 32 | uint64_t(1) << 62;
}

// The same operand, `bytes` further on. Only the low word changes.
__device__ __forceinline__ uint64_t moved(uint64_t operand, int bytes) {
    return operand >> 32 << 32 | (uint32_t(operand) + bytes / 16);
}

__device__ __forceinline__ void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ __forceinline__ void wait_for_wgmmas() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// wgmma writes its registers in the background. This keeps the compiler from moving their uses past it.
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount]) {
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// PTX wants every register named, hence one function for each width.
#define HOPPER_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define HOPPER_NAMES_48 HOPPER_NAMES_16 \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31" \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define HOPPER_NAMES_96 HOPPER_NAMES_48 \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63" \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define HOPPER_NAMES_128 HOPPER_NAMES_96 \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define HOPPER_FOUR(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define HOPPER_SIXTEEN(i) HOPPER_FOUR(i), HOPPER_FOUR(i + 4), HOPPER_FOUR(i + 8), HOPPER_FOUR(i + 12)
#define HOPPER_SUMS_16 HOPPER_SIXTEEN(0)
#define HOPPER_SUMS_48 HOPPER_SUMS_16, HOPPER_SIXTEEN(16), HOPPER_SIXTEEN(32)
#define HOPPER_SUMS_96 HOPPER_SUMS_48, HOPPER_SIXTEEN(48), HOPPER_SIXTEEN(64), HOPPER_SIXTEEN(80)
#define HOPPER_SUMS_128 HOPPER_SUMS_96, HOPPER_SIXTEEN(96), HOPPER_SIXTEEN(112)

// Four warps start adding a (64 x 8 words) times b (8 words x n) to c, of which a thread holds n / 2 values:
// warp w has rows 16 w on, as a row of mma fragments.
#define HOPPER_WGMMA(n, sums, operands)                                                                   \
    template <class Format>                                                                               \
    __device__ __forceinline__ void wgmma(float (&c)[sums], uint64_t a, uint64_t b) {                     \
        if constexpr (Format::kHalves)                                                                    \
            asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" HOPPER_NAMES_##sums   \
                         "}, " operands ", 1, 1, 1, 0, 0;" : HOPPER_SUMS_##sums : "l"(a), "l"(b));        \
        else                                                                                              \
            asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k8.f32.tf32.tf32 {" HOPPER_NAMES_##sums  \
                         "}, " operands ", 1, 1, 1;" : HOPPER_SUMS_##sums : "l"(a), "l"(b));              \
    }

HOPPER_WGMMA(32, 16, "%16, %17")
HOPPER_WGMMA(96, 48, "%48, %49")
HOPPER_WGMMA(192, 96, "%96, %97")
HOPPER_WGMMA(256, 128, "%128, %129")

}  // namespace hopper

#endif
