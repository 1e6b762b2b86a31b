// Attention over whole sequences: req_4's flash kernel in FP16, which can also fill the cache.
#ifndef ATTENTION_PROMPT_CUH
#define ATTENTION_PROMPT_CUH

#include "../kernels_req_4/flash_kernel.cuh"
#include "fp16_cache.cuh"
#include "fp16_format.cuh"
#include "queue.cuh"

namespace fastest {

using TallAttention = flash::BlockShape</*warps*/ 4, /*bands*/ 2, /*keys*/ 64>;
using ShortAttention = flash::BlockShape</*warps*/ 4, /*bands*/ 1, /*keys*/ 64>;  // where SMs would be idle

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 2)
    fp16_flash_attention_kernel(flash::Attention<__half> p, LayerCache cache) {
    wait_for_inputs();
    if (cache.data) {
        const int head = blockIdx.x, first = blockIdx.y * Shape::kQueries, piece = threadIdx.x % kPiecesPerRow;
        const int end = min(p.tokens, first + Shape::kQueries);
        for (int token = first + threadIdx.x / kPiecesPerRow; token < end; token += Shape::kThreads / kPiecesPerRow) {
            const uint4 key = reinterpret_cast<const uint4*>(p.input(head, 1).at(token, 0))[piece];
            const uint4 value = reinterpret_cast<const uint4*>(p.input(head, 2).at(token, 0))[piece];
            cache.key(head, token)[piece] = key;
            cache.value(head, token)[piece] = value;
        }
    }
    p.head_size = kHeadSize;  // a constant, which spares the kernel its checks of the channels
    flash::attend<Fp16, Shape, 16, false>(p, kScoreScale);
}

// out (B, T, C) from qkv (B, T, 3, C). Keys and values also go to the cache, unless that is empty.
static inline void flash_attention(Queue queue, __half* out, const __half* qkv, LayerCache cache, int B, int T,
                                   int heads) {
    const flash::Attention<__half> p{out, qkv, B, T, heads, kHeadSize};
    const auto launch_as = [&](auto shape) {
        const Blocks blocks{dim3(B * heads, ceil_div(T, shape.kQueries)), shape.kThreads};
        launch<fp16_flash_attention_kernel<decltype(shape)>>(queue, blocks, p, cache);
    };
    const int tall_blocks = B * heads * (T / TallAttention::kQueries);
    tall_blocks < tf32::device().sms ? launch_as(ShortAttention{}) : launch_as(TallAttention{});
}

}  // namespace fastest

#endif
