// The matmul on the Hopper tile engine. There is at most one block for each SM, and it takes tile after
// tile, so that its ring never runs empty between them.
#ifndef HOPPER_MATMUL_CUH
#define HOPPER_MATMUL_CUH

#include <cudaTypedefs.h>

#include <algorithm>

#include "hopper_tile.cuh"

namespace hopper {

using tf32::Matmul;

// Rows and columns; slabs in a stage; stages; boxes for each warp's output.
using WideTile = TileShape<128, 256, 1, 4, 2>;
using LargeTile = TileShape<128, 192, 1, 4, 4>;
using MediumTile = TileShape<64, 96, 2, 5, 3>;
using SmallTile = TileShape<64, 32, 2, 8, 1>;

struct Maps {
    CUtensorMap inp, weight, out;
    bool has_out;  // false if the output's rows are not aligned for TMA
};

// A tile's bias, spread over the lanes of a warp. It is loaded before the products and needed after.
template <class Tile>
struct Bias {
    float values[Tile::kCols / 32];

    __device__ Bias(const Matmul& p, int first_col) {
#pragma unroll
        for (int i = 0; i < Tile::kCols / 32; i++) {
            const int col = first_col + 32 * i + threadIdx.x % 32;
            values[i] = p.bias && col < p.n ? p.bias[col] : 0.0f;
        }
    }

    __device__ void add_to(Sums<Tile>& sums) const {
#pragma unroll
        for (int j = 0; j < Tile::kCols / 8; j++) {
#pragma unroll
            for (int e = 0; e < 2; e++) {
                const float value = __shfl_sync(~0u, values[j / 4], j % 4 * 8 + threadIdx.x % 4 * 2 + e);
                sums[4 * j + e] += value;
                sums[4 * j + e + 2] += value;
            }
        }
    }
};

template <class Tile>
__device__ __forceinline__ void write_from_registers(const Sums<Tile>& sums, const Matmul& p, int row, int col) {
    const tf32::Store to{p.out + size_t(row) * p.n + col, p.n, p.m - row, p.n - col};
    const int own_row = threadIdx.x % 32 / 4, own_col = threadIdx.x % 4 * 2;
    const auto write_all = [&](const auto& write) {
#pragma unroll
        for (int j = 0; j < Tile::kCols / 8; j++) {
            write(own_row, 8 * j + own_col, sums[4 * j], sums[4 * j + 1]);
            write(own_row + 8, 8 * j + own_col, sums[4 * j + 2], sums[4 * j + 3]);
        }
    };
    if (tf32::copy_width(p.out, p.n) == 1 || to.rows < 16 || to.cols < Tile::kCols) return write_all(to);
    write_all([&](int r, int c, float first, float second) { to.write_pair(r, c, first, second); });
}

// A block's whole work. Each consumer warp hands its 16 rows of each tile to write(boxes, sums, row, col).
template <class Tile, int kBand = 8, class Write>
__device__ __forceinline__ void multiply_tiles(const Maps& maps, const Matmul& p, Write write) {
    const int warp = uniform(threadIdx.x / 32), tiles = tf32::tile_count<Tile>(p);
    const auto corner_of = [&](int tile) { return tf32::tile_corner<Tile::kRows, Tile::kCols, kBand>(tile, p.m, p.n); };
    if (warp == Tile::kConsumers && elect_one()) {
        prefetch_map(maps.weight);
        prefetch_map(maps.inp);
        if (maps.has_out) prefetch_map(maps.out);
    }
    Cursor<Tile> at = open_ring<Tile>();
    tf32::wait_for_earlier_kernels();

    if (warp == Tile::kConsumers) {
        for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
            produce(at, maps.inp, maps.weight, corner_of(tile), p.k);
        }
        return;
    }
    BoxWriter<Tile> boxes(at.base, warp);
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const auto [row, col] = corner_of(tile);
        const Bias<Tile> bias(p, col);
        Sums<Tile> sums = {};
        consume(at, sums, warp, p.k);
        if (p.bias) bias.add_to(sums);
        write(boxes, sums, row + 16 * warp, col);
    }
    wait_for_stores<0>();  // the block's shared memory must outlast them
}

template <class Tile>
__global__ void __launch_bounds__(Tile::kThreads) wgmma_matmul_kernel(const __grid_constant__ Maps maps, Matmul p) {
    multiply_tiles<Tile>(maps, p, [&](BoxWriter<Tile>& boxes, const Sums<Tile>& sums, int row, int col) {
        if (maps.has_out) {
            boxes.write(sums, maps.out, row, col);
        } else {
            write_from_registers<Tile>(sums, p, row, col);
        }
    });
}

// Describes a row-major matrix to TMA. The runtime finds the driver's function, so libcuda need not be linked.
static inline CUtensorMap tensor_map(CUtensorMapDataType type, const void* data, int rows, int cols, int box_rows) {
    static const auto encode = [] {
        void* function = nullptr;
#if CUDART_VERSION >= 12050
        cudaCheck(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
#else
        cudaCheck(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault));
#endif
        return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
    }();
    const bool halves = type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16;  // a box's rows are then half as long
    const cuuint64_t size[] = {cuuint64_t(cols), cuuint64_t(rows)}, row_bytes[] = {cuuint64_t(cols) * (halves ? 2 : 4)};
    const CUtensorMapSwizzle swizzle = halves ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
    const cuuint32_t box[] = {kBoxCols, cuuint32_t(box_rows)}, step[] = {1, 1};
    CUtensorMap map;
    const CUresult result = encode(&map, type, 2, const_cast<void*>(data), size, row_bytes, box, step,
                                   CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    cudaCheck(result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue);
    return map;
}

template <class Tile>
static int block_count(const Matmul& p) {
    return std::min(tf32::tile_count<Tile>(p), tf32::device().sms);
}

template <class Tile>
static void launch_matmul(const Matmul& p) {
    Maps maps{};
    maps.inp = tensor_map(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, p.inp, p.m, p.k, Tile::kRows);
    maps.weight = tensor_map(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, p.weight, p.n, p.k, Tile::kCols);
    maps.has_out = tf32::copy_width(p.out, p.n) == 4;
    if (maps.has_out) maps.out = tensor_map(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, p.out, p.m, p.n, kOutBoxRows);
    tf32::launch_early<Tile, wgmma_matmul_kernel<Tile>>(block_count<Tile>(p), maps, p);
}

template <class Use>
static void with_tile(const Matmul& p, Use use) {
    tf32::with_quickest_tile<WideTile, LargeTile, MediumTile, SmallTile>(p, 64, use);
}

// TMA wants every row to start at a multiple of 16 bytes.
inline bool can_take(const Matmul& p) {
    return tf32::copy_width(p.inp, p.k) == 4 && tf32::copy_width(p.weight, p.k) == 4;
}

static inline void matmul(const Matmul& p) {
    with_tile(p, [&](auto tile) { launch_matmul<decltype(tile)>(p); });
}

static inline int blocks(const Matmul& p) {
    int count = 0;
    with_tile(p, [&](auto tile) { count = block_count<decltype(tile)>(p); });
    return count;
}

}  // namespace hopper

#endif
