// Causal self-attention with Q K^T and P V on the tile engine in tile.cuh.
//
// A head's Q, K and V are matrices inside `inp` with a long row stride, and its result is one inside
// `out`, so nothing is permuted. Score tiles above the diagonal are skipped, and P V stops there.
#ifndef ATTENTION_KERNELS_CUH
#define ATTENTION_KERNELS_CUH

#include <cmath>

#include "../utils/cuda_utils.cuh"
#include "softmax.cuh"
#include "tile.cuh"

namespace tiling {

// As wide as a head. Taller tiles would waste more work along the diagonal.
using HeadTile = Tile<64, 64, /*thread*/ 4, 8, /*teams*/ 1, /*depth*/ 16, /*stages*/ 3, /*blocks*/ 4>;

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
__global__ void __launch_bounds__(HeadTile::threads, HeadTile::blocks_per_sm)
    attention_scores_kernel(Heads heads) {
    const int head = blockIdx.z, T = heads.T;
    const int first_row = blockIdx.y * HeadTile::rows, first_col = blockIdx.x * HeadTile::cols;
    if (first_col >= first_row + HeadTile::rows) return;

    const Input q = heads.input(head, Heads::query), k = heads.input(head, Heads::key);
    ThreadTile<HeadTile> tile;
    tile.multiply(TransposingLoader<HeadTile, HeadTile::rows>(q, first_row),
                  TransposingLoader<HeadTile, HeadTile::cols>(k, first_col), q.cols);
    tile.write({heads.scores(head), T, T, T}, first_row, first_col, nullptr);
}

// Grid: (heads, channel tiles, query tiles). The last queries see the most keys, so they start first.
__global__ void __launch_bounds__(HeadTile::threads, HeadTile::blocks_per_sm)
    attention_values_kernel(Heads heads) {
    const int head = blockIdx.x, T = heads.T;
    const int first_row = (gridDim.z - 1 - blockIdx.z) * HeadTile::rows, first_col = blockIdx.y * HeadTile::cols;

    const Input p = {heads.scores(head), T, T, T}, v = heads.input(head, Heads::value);
    ThreadTile<HeadTile> tile;
    tile.multiply(TransposingLoader<HeadTile, HeadTile::rows, /*Causal=*/true>(p, first_row),
                  StraightLoader<HeadTile, HeadTile::cols>(v, first_col), min(T, first_row + HeadTile::rows));
    tile.write(heads.output(head), first_row, first_col, nullptr);
}

}  // namespace tiling

// out (B, T, C); inp (B, T, 3, NH, C / NH); att (B, NH, T, T) is scratch
inline void attention_forward(float* out, float* /*qkvr*/, float* att, float* inp, int B, int T,
                              int C, int NH) {
    using tiling::HeadTile;
    const tiling::Heads heads = {out, att, inp, T, C, NH};
    const int HS = C / NH, query_tiles = CEIL_DIV(T, HeadTile::rows);
    const dim3 scores_grid(CEIL_DIV(T, HeadTile::cols), query_tiles, B * NH);
    const dim3 values_grid(B * NH, CEIL_DIV(HS, HeadTile::cols), query_tiles);

    tiling::attention_scores_kernel<<<scores_grid, HeadTile::threads, HeadTile::shared_bytes>>>(heads);
    softmax_forward(att, B * NH, T, 1.0f / sqrtf(HS));
    tiling::attention_values_kernel<<<values_grid, HeadTile::threads, HeadTile::shared_bytes>>>(heads);
    cudaCheck(cudaGetLastError());
}

#endif
