// Flash attention: causal attention in one kernel, which never stores a score.
//
// A block takes some queries of one head, and walks over the keys a tile at a time as far as the
// diagonal. V's tile arrives while the scores are computed, and the next tile of K while V is used.
// `Operands` supplies the element type and the mma instruction; flash_tf32.cuh shows what it needs.
#ifndef FLASH_KERNEL_CUH
#define FLASH_KERNEL_CUH

#include <cmath>

#include "../utils/cuda_utils.cuh"
#include "flash_tile.cuh"
#include "flash_warp.cuh"

namespace flash {

template <int kWarps, int kBandsPerWarp, int kKeysPerTile>
struct BlockShape {
    static constexpr int kThreads = 32 * kWarps, kBands = kBandsPerWarp, kKeys = kKeysPerTile;
    static constexpr int kWarpQueries = 16 * kBands, kQueries = kWarps * kWarpQueries;
};

template <class Element>
struct Attention {
    Element* out;        // (batch, tokens, heads, head_size)
    const Element* qkv;  // (batch, tokens, 3, heads, head_size)
    int batch, tokens, heads, head_size;

    // `head` counts through batch * heads. Part 0 is Q, 1 is K and 2 is V.
    __device__ HeadMatrix<const Element> input(int head, int part) const {
        const size_t first = (size_t(head / heads) * tokens * 3 + part) * heads + head % heads;
        return {qkv + first * head_size, tokens, head_size, 3 * heads * head_size};
    }
    __device__ HeadMatrix<Element> output(int head) const {
        const size_t first = size_t(head / heads) * tokens * heads + head % heads;
        return {out + first * head_size, tokens, head_size, heads * head_size};
    }
};

// Grid: (heads, tiles of queries, slabs of output channels). The last queries see the most keys, so
// they start first. kWide is for heads of more than one slab, whose scores are summed slab by slab.
template <class Operands, class Shape, int kCopyBytes, bool kWide>
__device__ __forceinline__ void attend(const Attention<typename Operands::Element>& p, float scale) {
    __shared__ SharedTile<Operands, Shape::kKeys, Shape::kThreads, kCopyBytes> keys, values;
    const int head = blockIdx.x, first_query = (gridDim.y - 1 - blockIdx.y) * Shape::kQueries;
    const int out_channel = kWide ? blockIdx.z * kSlab : 0;
    const int end_key = min(p.tokens, first_query + Shape::kQueries);
    const auto q = p.input(head, 0), k = p.input(head, 1), v = p.input(head, 2);

    // The shuffle tells the compiler that a warp branches as one. Without it, -rdc=true spills registers.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    WarpRows<Operands, Shape::kBands, Shape::kKeys> rows(first_query + warp * Shape::kWarpQueries);
    keys.start_copy(k, 0, 0);
    if (!kWide) rows.load_queries(q, 0);

    for (int key = 0; key < end_key; key += Shape::kKeys) {
        // A warp whose queries all come before this tile only helps to copy it.
        const bool sees_tile = key < rows.first_query + Shape::kWarpQueries;
        rows.clear_scores();
        if constexpr (kWide) {
            rows.load_queries(q, 0);
            for (int channel = kSlab; channel < p.head_size; channel += kSlab) {
                keys.finish_copy();
                rows.add_scores(keys);
                __syncthreads();
                keys.start_copy(k, key, channel);
                rows.load_queries(q, channel);
            }
        }
        keys.finish_copy();  // past its barrier, no warp still reads the last tile of V
        values.start_copy(v, key, out_channel);
        if (sees_tile) rows.add_scores(keys);

        values.finish_copy();  // and past this one, none still reads K
        if (key + Shape::kKeys < end_key) keys.start_copy(k, key + Shape::kKeys, 0);
        if (sees_tile) {
            if (key + Shape::kKeys - 1 > rows.first_query) rows.hide_later_keys(key);
            rows.weigh_scores(scale);
            rows.add_values(values);
        }
    }
    rows.store(p.output(head), out_channel);
}

template <class Operands, class Shape, int kCopyBytes, bool kWide>
__global__ void __launch_bounds__(Shape::kThreads, 2)
    flash_attention_kernel(Attention<typename Operands::Element> p, float scale) {
    attend<Operands, Shape, kCopyBytes, kWide>(p, scale);
}

// Every row of every head must start on a multiple of kCopyBytes.
template <class Operands, class Shape, int kCopyBytes, bool kWide = false>
void launch(const Attention<typename Operands::Element>& p) {
    const dim3 grid(p.batch * p.heads, CEIL_DIV(p.tokens, Shape::kQueries), CEIL_DIV(p.head_size, kSlab));
    const float scale = M_LOG2E / std::sqrt(double(p.head_size));  // the kernel's exponentials are base 2
    flash_attention_kernel<Operands, Shape, kCopyBytes, kWide><<<grid, Shape::kThreads>>>(p, scale);
    cudaCheck(cudaGetLastError());
}

}  // namespace flash

#endif
