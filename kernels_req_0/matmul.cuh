// out = inp * weight^T + bias on the tile engine in tile.cuh.
//
// Large tiles reuse each loaded value most, but a small product has too few of them to fill the GPU.
// The launcher estimates the busiest SM's time for each tile shape, and takes the least.
#ifndef MATMUL_CUH
#define MATMUL_CUH

#include <algorithm>

#include "../utils/cuda_utils.cuh"
#include "tile.cuh"

namespace tiling {

constexpr int band_tiles = 8;

template <typename Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::blocks_per_sm)
    matmul_kernel(Output out, Input inp, Input weight, const float* bias) {
    // Blocks sweep a band of a few tile rows column by column. Those that run together then share
    // their slabs through L2.
    const int band_blocks = band_tiles * CEIL_DIV(out.cols, Shape::cols);
    const int band_start = blockIdx.x / band_blocks * band_tiles, place = blockIdx.x % band_blocks;
    const int height = min(band_tiles, CEIL_DIV(out.rows, Shape::rows) - band_start);
    const int first_row = (band_start + place % height) * Shape::rows;
    const int first_col = place / height * Shape::cols;

    ThreadTile<Shape> tile;
    tile.multiply(TransposingLoader<Shape, Shape::rows>(inp, first_row),
                  TransposingLoader<Shape, Shape::cols>(weight, first_col), inp.cols);
    tile.write(out, first_row, first_col, bias);
}

template <typename Shape>
int tile_count(Output out) {
    return CEIL_DIV(out.rows, Shape::rows) * CEIL_DIV(out.cols, Shape::cols);
}

// The issue slots per k of the busiest warp scheduler, of which an SM has four. A warp spends one on
// each multiply-add, and about two on each operand that it needs for them.
template <typename Shape>
long long cost(Output out, int sms) {
    const long long warps = CEIL_DIV(tile_count<Shape>(out), sms) * (Shape::threads / 32);
    constexpr int rows = Shape::thread_rows, cols = Shape::thread_cols;
    return CEIL_DIV(warps, 4) * (rows * cols + 2 * (rows + cols));
}

template <typename Shape>
void launch_matmul(Output out, Input inp, Input weight, const float* bias) {
    matmul_kernel<Shape><<<tile_count<Shape>(out), Shape::threads>>>(out, inp, weight, bias);
}

template <typename... Shapes>
void launch_cheapest(Output out, Input inp, Input weight, const float* bias) {
    const int sms = sm_count();
    const long long costs[] = {cost<Shapes>(out, sms)...};
    void (*const launchers[])(Output, Input, Input, const float*) = {launch_matmul<Shapes>...};
    launchers[std::min_element(costs, costs + sizeof...(Shapes)) - costs](out, inp, weight, bias);
}

}  // namespace tiling

// out (B, T, OC); inp (B, T, C); weight (OC, C); bias (OC) or null
inline void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                           int B, int T, int C, int OC) {
    using tiling::Tile;
    tiling::launch_cheapest<Tile<128, 96, 16, 8, 12, 2>, Tile<64, 96, 16, 4, 12, 2>, Tile<32, 32, 32, 4, 4, 4>>(
        {out, B * T, OC, OC}, {inp, B * T, C, C}, {weight, OC, C, C}, bias);
    cudaCheck(cudaGetLastError());
}

#endif
