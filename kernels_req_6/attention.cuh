// Causal attention with a KV cache, in FP32. The caller steers it through five globals.
//
// With the switch off, this is ordinary attention. With it on, the first pass is the prompt, which fills
// the cache. Each later pass has one token for each sequence, at g_current_pos. For new sequences the
// caller frees the cache, nulls its pointer, sets g_is_prefill and zeroes g_layer_idx.
#ifndef ATTENTION_KERNELS_CUH
#define ATTENTION_KERNELS_CUH

#include <cstdio>
#include <cstdlib>

#include "../utils/cuda_utils.cuh"
#include "cache_decode.cuh"
#include "cache_layout.cuh"
#include "cache_prefill.cuh"

// The program defines these, as the course's test does.
extern bool g_enable_kv_cache;
extern float* g_kv_cache;
extern int g_layer_idx;
extern bool g_is_prefill;
extern int g_current_pos;

namespace kv {

inline void require(bool holds, const char* problem) {
    if (holds) return;
    fprintf(stderr, "KV cache: %s\n", problem);
    exit(EXIT_FAILURE);
}

// The cache of the layer whose turn it is. A call that would reach outside it ends the process.
static inline Layer current_layer(const Tokens& tokens, int position) {
    static size_t allocated_floats = 0;  // for each layer
    const size_t floats = Layer::floats(tokens);
    require(g_is_prefill || g_kv_cache, "a decode step has no cache; set g_is_prefill and pass the prompt first");
    require(g_is_prefill || tokens.count == 1,
            "a decode step takes one token; set g_is_prefill for a prompt, and define KV_CACHE_LAYERS as the model's");
    require(0 <= position && position <= KV_CACHE_POSITIONS - tokens.count,
            "the position is outside the cache; check g_current_pos, or define a larger KV_CACHE_POSITIONS");
    require(0 <= g_layer_idx && g_layer_idx < KV_CACHE_LAYERS, "g_layer_idx is no layer; zero it before the prompt");
    if (g_kv_cache == nullptr) {
        cudaCheck(cudaMalloc(&g_kv_cache, KV_CACHE_LAYERS * floats * sizeof(float)));
        allocated_floats = floats;
    }
    require(floats == allocated_floats, "it was not allocated for this batch; free g_kv_cache and set it to null");
    return {g_kv_cache + g_layer_idx * floats, Layer::pitch_for(tokens.head_size)};
}

}  // namespace kv

// out (B, T, C) from inp (B, T, 3, NH, C / NH). Neither scratch buffer is needed.
inline void attention_forward(float* out, float* /*qkvr*/, float* /*att*/, float* inp, int B, int T, int C, int NH) {
    const kv::Tokens tokens{out, inp, B, T, NH, C / NH};
    if (!g_enable_kv_cache) return kv::prefill(tokens, /*cache=*/{});

    const int position = g_is_prefill ? 0 : g_current_pos;
    const kv::Layer cache = kv::current_layer(tokens, position);
    if (g_is_prefill) kv::prefill(tokens, cache);
    else kv::decode(tokens, cache, position);

    if (++g_layer_idx == KV_CACHE_LAYERS) {
        g_layer_idx = 0;
        g_is_prefill = false;
        g_current_pos = position + T;
    }
}

#endif
