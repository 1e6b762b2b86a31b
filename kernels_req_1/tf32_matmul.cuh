// The matmul on the portable tile engine: one block for each tile of the output.
#ifndef TF32_MATMUL_CUH
#define TF32_MATMUL_CUH

#include "tf32_launch.cuh"
#include "tf32_tile.cuh"

namespace tf32 {

// Rows, columns and depth; warps down, across and along k; stages. In the large tile a warp has
// 64 x 48 sums, about all that fit in its registers beside two sets of fragments.
using LargeTile = TileShape<128, 96, 32, 2, 2, 1, 3>;
using MediumTile = TileShape<64, 96, 32, 2, 2, 1, 4>;
using SmallTile = TileShape<32, 48, 64, 1, 1, 4, 4>;

template <class Tile, int kInpWidth, int kWeightWidth>
__global__ void __launch_bounds__(Tile::kThreads) matmul_kernel(Matmul p) {
    const auto [row, col] = tile_corner<Tile::kRows, Tile::kCols>(blockIdx.x, p.m, p.n);
    const Rows<kInpWidth> inp{p.inp + size_t(row) * p.k, p.k, p.m - row};
    const Rows<kWeightWidth> weight{p.weight + size_t(col) * p.k, p.k, p.n - col};
    Sums<Tile> sums(p.bias ? p.bias + col : nullptr, p.n - col);
    multiply(sums, inp, weight, 0, p.k);
    store(sums, {p.out + size_t(row) * p.n + col, p.n, p.m - row, p.n - col});
}

template <class Tile>
static void matmul_with_tile(const Matmul& p) {
    const dim3 grid(tile_count<Tile>(p));
    switch (copy_width(p.inp, p.k)) {
        case 4: return launch<Tile, matmul_kernel<Tile, 4, 4>>(grid, p);
        case 2: return launch<Tile, matmul_kernel<Tile, 2, 4>>(grid, p);
        default: return launch<Tile, matmul_kernel<Tile, 1, 4>>(grid, p);
    }
}

template <class Use>
static void with_portable_tile(const Matmul& p, Use use) {
    with_quickest_tile<LargeTile, MediumTile, SmallTile>(p, 32, use);
}

static inline void portable_matmul(const Matmul& p) {
    if (copy_width(p.weight, p.k) < 4) {  // never in GPT-2, so one kernel serves
        return launch<MediumTile, matmul_kernel<MediumTile, 1, 1>>(tile_count<MediumTile>(p), p);
    }
    with_portable_tile(p, [&](auto tile) { matmul_with_tile<decltype(tile)>(p); });
}

static inline int portable_blocks(const Matmul& p) {
    int blocks = tile_count<MediumTile>(p);
    if (copy_width(p.weight, p.k) == 4) {
        with_portable_tile(p, [&](auto tile) { blocks = tile_count<decltype(tile)>(p); });
    }
    return blocks;
}

}  // namespace tf32

#endif
