// The FP16 matmul on req_1's portable engine (tf32_tile.cuh): one block for each tile of the output.
#ifndef LINEAR_PORTABLE_CUH
#define LINEAR_PORTABLE_CUH

#include "../kernels_req_1/tf32_tile.cuh"
#include "linear.cuh"

namespace fastest::portable {

// Rows, columns and depth in words; warps down, across and along k; stages.
using WideTile = tf32::TileShape<128, 128, 32, 2, 2, 1, 3, Fp16>;
using LargeTile = tf32::TileShape<128, 96, 32, 2, 2, 1, 3, Fp16>;
using MediumTile = tf32::TileShape<64, 96, 32, 2, 2, 1, 4, Fp16>;
using SmallTile = tf32::TileShape<32, 48, 64, 1, 1, 4, 4, Fp16>;

// Starts the sums from what the output holds, so that these loads overlap and the end has only stores.
template <class Tile>
__device__ __forceinline__ void add_output(tf32::Sums<Tile>& sums, const tf32::Store& out) {
    if (Tile::warp_turn() != 0) return;
#pragma unroll
    for (int i = 0; i < 2 * sums.kDown; i++)
#pragma unroll
        for (int j = 0; j < sums.kAcross; j++) {
            const int row = Tile::warp_row() + 8 * i + threadIdx.x % 32 / 4;
            const int col = Tile::warp_col() + 8 * j + threadIdx.x % 4 * 2;
            const float2* from = reinterpret_cast<const float2*>(out.data + row * out.stride + col);
            const float2 pair = row < out.rows && col < out.cols ? *from : float2{};
            sums.fragment[i / 2][j][i % 2 * 2] += pair.x;
            sums.fragment[i / 2][j][i % 2 * 2 + 1] += pair.y;
        }
}

// A fragment's row of halves is only half a sector, so the tile passes through shared memory.
template <class Epilogue, class Tile>
__device__ __forceinline__ void store_halves(const tf32::Sums<Tile>& sums, __half* out, int stride, int rows,
                                             int cols) {
    constexpr int kPieces = Tile::kCols / 8, kPitch = kPieces + 1;  // of 16 bytes, in a row
    constexpr int kUsedByFinish = Tile::kWarpsK == 1 ? 0 : Tile::kWarpsK * Tile::kRows * Tile::kCols / 4;
    static_assert(16 * (kUsedByFinish + Tile::kRows * kPitch) <= Tile::kSharedBytes);
    float4* staged = tf32::ring() + kUsedByFinish;
    tf32::finish(sums, [&](int row, int col, float first, float second) {
        reinterpret_cast<uint32_t*>(staged + row * kPitch)[col / 2] = Epilogue::word(first, second);
    });
    __syncthreads();
#pragma unroll
    for (int first = 0; first < Tile::kRows * kPieces; first += Tile::kThreads) {
        const int row = (first + threadIdx.x) / kPieces, piece = (first + threadIdx.x) % kPieces;
        if (row < min(rows, Tile::kRows) && 8 * piece < cols)
            reinterpret_cast<float4*>(out + row * stride)[piece] = staged[row * kPitch + piece];
    }
}

template <class Tile, class Epilogue>
__global__ void __launch_bounds__(Tile::kThreads) fp16_matmul_kernel(tf32::Matmul p) {
    const auto [row, col] = tf32::tile_corner<Tile::kRows, Tile::kCols>(blockIdx.x, p.m, p.n);
    const tf32::Rows<4> inp{p.inp + size_t(row) * p.k, p.k, p.m - row};
    const tf32::Rows<4> weight{p.weight + size_t(col) * p.k, p.k, p.n - col};
    auto* out = reinterpret_cast<typename Epilogue::Element*>(p.out) + size_t(row) * p.n + col;

    tf32::Sums<Tile> sums(p.bias + col, p.n - col);
    if constexpr (Epilogue::kAdds) add_output(sums, {out, p.n, p.m - row, p.n - col});
    tf32::multiply(sums, inp, weight, 0, p.k);
    if constexpr (kWritesHalves<Epilogue>) {
        store_halves<Epilogue>(sums, out, p.n, p.m - row, p.n - col);
    } else {
        tf32::store(sums, {out, p.n, p.m - row, p.n - col});
    }
}

template <class Tile, class Epilogue>
static void matmul_with_tile(Queue queue, const tf32::Matmul& p) {
    const Blocks blocks{dim3(tf32::tile_count<Tile>(p)), Tile::kThreads, Tile::kSharedBytes};
    launch<fp16_matmul_kernel<Tile, Epilogue>>(queue.in_order(), blocks, p);
}

template <class Epilogue>
static void matmul(Queue queue, const tf32::Matmul& p) {
    tf32::with_quickest_tile<WideTile, LargeTile, MediumTile, SmallTile>(
        p, 32, [&](auto tile) { matmul_with_tile<decltype(tile), Epilogue>(queue, p); });
}

}  // namespace fastest::portable

#endif
