// Causal self-attention with Q K^T and P V on the tile engine in tile.cuh.
//
// A head's Q, K and V are matrices inside `inp` with a long row stride, and its result is one inside
// `out`, so nothing is permuted. Score tiles above the diagonal are skipped, and P V stops there.
#ifndef ATTENTION_CUH
#define ATTENTION_CUH

#include <cmath>

#include "../utils/cuda_utils.cuh"
#include "softmax.cuh"
#include "tile.cuh"

namespace tiling {

// Where each head's matrices are. Heads are numbered b * NH + h.
struct Heads {
    float *out, *att;
    const float* inp;
    int T, C, NH;

    enum Part { query, key, value };

    __device__ Input input(int head, Part part) const {
        const size_t token = head / NH * T;
        return {inp + (token * 3 + part) * C + head % NH * (C / NH), T, C / NH, 3 * C};
    }
    __device__ Output output(int head) const {
        const size_t token = head / NH * T;
        return {out + token * C + head % NH * (C / NH), T, C / NH, C};
    }
    __device__ float* scores(int head) const { return att + static_cast<size_t>(head) * T * T; }
};

// Grid: (key tiles, query tiles, heads)
template <typename Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::blocks_per_sm) attention_scores_kernel(Heads heads) {
    const int head = blockIdx.z, T = heads.T;
    const int first_row = blockIdx.y * Shape::rows, first_col = blockIdx.x * Shape::cols;
    if (first_col >= first_row + Shape::rows) return;

    const Input q = heads.input(head, Heads::query), k = heads.input(head, Heads::key);
    ThreadTile<Shape> tile;
    tile.multiply(TransposingLoader<Shape, Shape::rows>(q, first_row),
                  TransposingLoader<Shape, Shape::cols>(k, first_col), q.cols);
    tile.write({heads.scores(head), T, T, T}, first_row, first_col, nullptr);
}

// Grid: (heads, channel tiles, query tiles). The last queries see the most keys, so they start first.
template <typename Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::blocks_per_sm) attention_values_kernel(Heads heads) {
    const int head = blockIdx.x, T = heads.T;
    const int first_row = (gridDim.z - 1 - blockIdx.z) * Shape::rows, first_col = blockIdx.y * Shape::cols;

    const Input p = {heads.scores(head), T, T, T}, v = heads.input(head, Heads::value);
    ThreadTile<Shape> tile;
    tile.multiply(TransposingLoader<Shape, Shape::rows, /*Causal=*/true>(p, first_row),
                  StraightLoader<Shape, Shape::cols>(v, first_col), min(T, first_row + Shape::rows));
    tile.write(heads.output(head), first_row, first_col, nullptr);
}

template <typename Shape>
void launch_attention(Heads heads, int count) {
    const int T = heads.T, HS = heads.C / heads.NH, query_tiles = CEIL_DIV(T, Shape::rows);
    attention_scores_kernel<Shape><<<dim3(CEIL_DIV(T, Shape::cols), query_tiles, count), Shape::threads>>>(heads);
    softmax_forward(heads.att, count, T, 1.0f / sqrtf(HS));
    attention_values_kernel<Shape><<<dim3(count, CEIL_DIV(HS, Shape::cols), query_tiles), Shape::threads>>>(heads);
}

}  // namespace tiling

// out (B, T, C); inp (B, T, 3, NH, C / NH); att (B, NH, T, T) is scratch
inline void attention_forward(float* out, float* /*qkvr*/, float* att, float* inp, int B, int T,
                              int C, int NH) {
    using Large = tiling::Tile<64, 64, 16, 8, 8, 6>;
    using Small = tiling::Tile<32, 32, 32, 4, 4, 4>;
    const tiling::Heads heads = {out, att, inp, T, C, NH};
    // Large tiles once P V has enough of them to keep every SM busy.
    if (B * NH * CEIL_DIV(T, Large::rows) >= 2 * tiling::sm_count())
        tiling::launch_attention<Large>(heads, B * NH);
    else
        tiling::launch_attention<Small>(heads, B * NH);
    cudaCheck(cudaGetLastError());
}

#endif
