// Windowed attention at FP32's accuracy: query t sees keys t - 128 to t. Read window_kernel.cuh first.
#ifndef LOCAL_ATTENTION_KERNELS_CUH
#define LOCAL_ATTENTION_KERNELS_CUH

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "../utils/cuda_utils.cuh"
#include "window_kernel.cuh"
#include "window_plain.cuh"

namespace window {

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

// At most one block for each SM, unless there are more heads than SMs.
template <int kWidth>
void launch_tiles(const Problem& p, float scale) {
    const auto kernel = windowed_attention_kernel<kWidth>;
    const int tiles = p.batch * CEIL_DIV(p.tokens, kTileTokens);
    const dim3 grid(p.heads, std::min(tiles, std::max(1, sm_count() / p.heads)));
    cudaCheck(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(BlockChunks)));
    kernel<<<grid, 32 * kWarps, sizeof(BlockChunks)>>>(p, scale);
}

}  // namespace window

// out (B, T, NH, HS) from inp (B, T, 3, NH, HS). The scratch buffer is not needed.
inline void local_attention_forward_gpu(float* out, float* /*qkvr*/, float* inp, int B, int T, int NH, int HS) {
    using namespace window;
    const Problem p{out, inp, B, T, NH, HS};
    const float scale = M_LOG2E / std::sqrt(double(HS));  // the kernels' exponentials are base 2
    const uintptr_t alignment = reinterpret_cast<uintptr_t>(out) | reinterpret_cast<uintptr_t>(inp);
    if (HS != kHeadSize) plain_window_kernel<<<B * NH * CEIL_DIV(T, kPlainWarps), 32 * kPlainWarps>>>(p, scale);
    else if (alignment % 16 == 0) launch_tiles<4>(p, scale);
    else if (alignment % 8 == 0) launch_tiles<2>(p, scale);
    else launch_tiles<1>(p, scale);
    cudaCheck(cudaGetLastError());
}

#endif
