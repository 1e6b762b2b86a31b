// Causal attention as one flash kernel on TF32 tensor cores. Read flash_kernel.cuh first.
#ifndef ATTENTION_KERNELS_CUH
#define ATTENTION_KERNELS_CUH

#include <cstdint>

#include "../utils/cuda_utils.cuh"
#include "flash_kernel.cuh"
#include "flash_tf32.cuh"

namespace flash {

// The tall shape reads K and V half as often, but a small problem has too few such blocks for the GPU.
using TallShape = BlockShape</*warps*/ 4, /*bands*/ 2, /*keys*/ 32>;
using ShortShape = BlockShape</*warps*/ 4, /*bands*/ 1, /*keys*/ 64>;

// This is `static`, so that two builds in one process stay apart.
static inline int sm_count() {
    static const int count = [] {
        int device = 0, sms = 0;
        cudaCheck(cudaGetDevice(&device));
        cudaCheck(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device));
        return sms;
    }();
    return count;
}

template <class Shape>
void launch_with_widest_copies(const Attention<float>& p) {
    const uintptr_t alignment = reinterpret_cast<uintptr_t>(p.qkv) | p.head_size * sizeof(float);
    if (alignment % 16 == 0) return launch<Tf32, Shape, 16>(p);
    if (alignment % 8 == 0) return launch<Tf32, Shape, 8>(p);
    launch<Tf32, Shape, 4>(p);
}

}  // namespace flash

// out (B, T, C) from inp (B, T, 3, NH, C / NH). Neither scratch buffer is needed.
inline void attention_forward(float* out, float* /*qkvr*/, float* /*att*/, float* inp, int B, int T, int C, int NH) {
    using namespace flash;
    const Attention<float> p{out, inp, B, T, NH, C / NH};
    if (p.head_size > kSlab) return launch<Tf32, ShortShape, 4, /*kWide=*/true>(p);
    if (B * NH * (T / TallShape::kQueries) < sm_count()) return launch_with_widest_copies<ShortShape>(p);
    launch_with_widest_copies<TallShape>(p);
}

#endif
