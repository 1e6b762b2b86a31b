// Causal attention with both products on tensor cores, by the matmul's tile engine (tf32_tile.cuh).
//
// The engine takes rows at any stride, so it reads each head's Q, K and V where the qkv matmul left
// them and writes the heads side by side: nothing is permuted. A token attends only to earlier ones,
// so neither product touches the tiles above the diagonal, which are nearly half of all.
#ifndef TF32_ATTENTION_CUH
#define TF32_ATTENTION_CUH

#include <algorithm>
#include <cmath>

#include "../kernels/softmax.cuh"
#include "../utils/cuda_utils.cuh"
#include "tf32_launch.cuh"
#include "tf32_tile.cuh"

namespace tf32 {

using ScoresTile = TileShape<64, 64, 32, 2, 2, 1, 2>;
using ValuesTile = TileShape<64, 64, 32, 2, 2, 1, 3>;

struct Attention {
    float* out;        // (B, T, NH, head_size)
    float* att;        // (B, NH, T, T)
    const float* qkv;  // (B, T, 3, NH, head_size)
    int tokens, channels, heads, head_size;

    // The first token's query (part 0), key (1) or value (2), where `head` counts through B * NH.
    __device__ const float* first(int part, int head) const {
        return qkv + (size_t(head / heads) * tokens * 3 + part) * channels + head % heads * head_size;
    }
    __device__ float* att_row(int head, int token) const { return att + (size_t(head) * tokens + token) * tokens; }
};

// Rows of attention weights, from token `first_token` on. Past the diagonal softmax leaves only a few
// zeros, enough to complete a wide copy; what follows may be anything, and is not read.
template <int kFloats>
struct CausalRows : Rows<kFloats> {
    int first_token;

    __device__ bool has(int row, int k) const { return row < this->count && k <= first_token + row; }
};

// att = Q K^T. One block for each tile of each head. They go from head
// to head, so that a softmax that starts at the last finds those still in L2.
template <class Tile, int kWidth>
__global__ void __launch_bounds__(Tile::kThreads) attention_scores_kernel(Attention p) {
    const int across = ceil_div(p.tokens, Tile::kCols), per_head = across * ceil_div(p.tokens, Tile::kRows);
    const int index = blockIdx.x, head = index / per_head;
    const int query = index % per_head / across * Tile::kRows, key = index % across * Tile::kCols;
    if (key >= query + Tile::kRows) return;
    const int stride = 3 * p.channels;
    const Rows<kWidth> queries{p.first(0, head) + size_t(query) * stride, stride, p.tokens - query};
    const Rows<kWidth> keys{p.first(1, head) + size_t(key) * stride, stride, p.tokens - key};
    Sums<Tile> sums;
    wait_for_earlier_kernels();
    multiply(sums, queries, keys, 0, p.head_size);
    store(sums, {p.att_row(head, query) + key, p.tokens, p.tokens - query, p.tokens - key});
}

// out = att V. The grid is (heads, tiles of channels, tiles of queries), the longest rows first.
template <class Tile, int kWidth>
__global__ void __launch_bounds__(Tile::kThreads) attention_values_kernel(Attention p) {
    const int head = blockIdx.x, channel = blockIdx.y * Tile::kCols;
    const int query = (gridDim.z - 1 - blockIdx.z) * Tile::kRows;
    const CausalRows<kWidth> weights{{p.att_row(head, query), p.tokens, p.tokens - query}, query};
    const Columns<kWidth> values{p.first(2, head) + channel, 3 * p.channels, p.head_size - channel};
    Sums<Tile> sums;
    wait_for_earlier_kernels();
    multiply(sums, weights, values, 0, min(p.tokens, query + Tile::kRows));
    float* out = p.out + (size_t(head / p.heads) * p.tokens + query) * p.channels + head % p.heads * p.head_size;
    store(sums, {out + channel, p.channels, p.tokens - query, p.head_size - channel});
}

template <class Tile>
static void attention_scores(const Attention& p, int batch) {
    const dim3 grid(batch * p.heads * ceil_div(p.tokens, Tile::kCols) * ceil_div(p.tokens, Tile::kRows));
    switch (copy_width(p.qkv, p.head_size)) {
        case 4: return launch_early<Tile, attention_scores_kernel<Tile, 4>>(grid, p);
        case 2: return launch_early<Tile, attention_scores_kernel<Tile, 2>>(grid, p);
        default: return launch_early<Tile, attention_scores_kernel<Tile, 1>>(grid, p);
    }
}

template <class Tile>
static void attention_values(const Attention& p, int batch) {
    const dim3 grid(batch * p.heads, ceil_div(p.head_size, Tile::kCols), ceil_div(p.tokens, Tile::kRows));
    switch (std::min(copy_width(p.qkv, p.head_size), copy_width(p.att, p.tokens))) {
        case 4: return launch_early<Tile, attention_values_kernel<Tile, 4>>(grid, p);
        case 2: return launch_early<Tile, attention_values_kernel<Tile, 2>>(grid, p);
        default: return launch_early<Tile, attention_values_kernel<Tile, 1>>(grid, p);
    }
}

}  // namespace tf32

// out (B, T, C) from inp (B, T, 3, NH, C / NH). att (B, NH, T, T) is scratch; qkvr is not needed.
void attention_forward(float* out, float* /*qkvr*/, float* att, float* inp, int B, int T, int C, int NH) {
    const tf32::Attention p{out, att, inp, T, C, NH, C / NH};
    tf32::attention_scores<tf32::ScoresTile>(p, B);
    softmax_forward(att, B * NH, T, 1.0f / sqrtf(float(p.head_size)));
    tf32::attention_values<tf32::ValuesTile>(p, B);
}

#endif
