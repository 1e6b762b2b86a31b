// out = inp * weight^T + bias on the tile engine in tile.cuh.
//
// Large tiles reuse each loaded value most, but a small product has too few of them to fill the GPU.
// The launcher estimates the busiest SM's time for each tile shape that fits the GPU's shared memory,
// and takes the least.
#ifndef MATMUL_KERNELS_CUH
#define MATMUL_KERNELS_CUH

#include <algorithm>
#include <climits>

#include "../utils/cuda_utils.cuh"
#include "tile.cuh"

namespace tiling {

// Most of GPT-2's widths are multiples of 96.
using LargeTile = Tile<128, 96, /*thread*/ 8, 12, /*teams*/ 1, /*depth*/ 16, /*stages*/ 3, /*blocks*/ 2>;
using MediumTile = Tile<64, 96, /*thread*/ 4, 12, /*teams*/ 2, /*depth*/ 32, /*stages*/ 4, /*blocks*/ 1>;
using SmallTile = Tile<32, 48, /*thread*/ 4, 12, /*teams*/ 4, /*depth*/ 64, /*stages*/ 3, /*blocks*/ 3>;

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

// The busiest SM's time for one k, in multiply-adds. Staging a float and reading it back costs
// about 16 of them.
template <typename Shape>
long long cost(Output out, int sms) {
    const long long tiles_per_sm = CEIL_DIV(tile_count<Shape>(out), sms);
    return tiles_per_sm * (Shape::rows * Shape::cols + 16 * (Shape::rows + Shape::cols));
}

template <typename Shape>
static void launch_matmul(Output out, Input inp, Input weight, const float* bias) {
    static const cudaError_t granted =  // more than 48 KB must be asked for, once
        cudaFuncSetAttribute(matmul_kernel<Shape>, cudaFuncAttributeMaxDynamicSharedMemorySize, Shape::shared_bytes);
    cudaCheck(granted);
    matmul_kernel<Shape><<<tile_count<Shape>(out), Shape::threads, Shape::shared_bytes>>>(out, inp, weight, bias);
}

template <typename... Shapes>
static void launch_cheapest(Output out, Input inp, Input weight, const float* bias) {
    int device, sms, room;
    cudaCheck(cudaGetDevice(&device));
    cudaCheck(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device));
    cudaCheck(cudaDeviceGetAttribute(&room, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    const long long costs[] = {Shapes::shared_bytes <= room ? cost<Shapes>(out, sms) : LLONG_MAX...};
    void (*const launchers[])(Output, Input, Input, const float*) = {launch_matmul<Shapes>...};
    launchers[std::min_element(costs, costs + sizeof...(Shapes)) - costs](out, inp, weight, bias);
}

}  // namespace tiling

// out (B, T, OC); inp (B, T, C); weight (OC, C); bias (OC) or null
inline void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                           int B, int T, int C, int OC) {
    tiling::launch_cheapest<tiling::LargeTile, tiling::MediumTile, tiling::SmallTile>(
        {out, B * T, OC, OC}, {inp, B * T, C, C}, {weight, OC, C, C}, bias);
    cudaCheck(cudaGetLastError());
}

#endif
