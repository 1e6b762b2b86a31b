// kernels_req_0's matmul at its smallest tile, with the loader and the grid's size left open.
#pragma once
#include <algorithm>
#include <climits>

#include "../kernels_req_0/tile.cuh"

using SmallTile = tiling::Tile<32, 32, 32, 4, 4, 4>;

// Stages a 32 x 32 slab one float at a time. Neighbouring lanes take neighbouring k, or neighbouring rows.
template <bool LanesAlongK>
struct ScalarLoader {
    static constexpr int passes = 32 * 32 / SmallTile::threads;
    __host__ __device__ static constexpr int offset(int k) { return k * 32; }

    tiling::Input matrix;
    int first_row;
    float held[passes];

    __device__ ScalarLoader(tiling::Input matrix, int first_row) : matrix(matrix), first_row(first_row) {}
    __device__ static int across(int pass) { return threadIdx.x / 32 * passes + pass; }
    __device__ static int row(int pass) { return LanesAlongK ? across(pass) : threadIdx.x % 32; }
    __device__ static int k(int pass) { return LanesAlongK ? threadIdx.x % 32 : across(pass); }

    __device__ void fetch(int first_k) {
#pragma unroll
        for (int p = 0; p < passes; p++)
            held[p] = __ldg(matrix.at(min(first_row + row(p), matrix.rows - 1), first_k + k(p)));
    }
    // Volatile, or the compiler would join the stores into wide ones.
    __device__ void store(volatile float* slab) const {
#pragma unroll
        for (int p = 0; p < passes; p++) slab[offset(k(p)) + row(p)] = held[p];
    }
};

template <typename Loader>
__global__ void __launch_bounds__(SmallTile::threads)
    matmul_kernel(tiling::Output out, tiling::Input inp, tiling::Input weight, const float* bias) {
    const int down = CEIL_DIV(out.rows, 32), tiles = down * CEIL_DIV(out.cols, 32);
    for (int index = blockIdx.x; index < tiles; index += gridDim.x) {
        const int first_row = index % down * 32, first_col = index / down * 32;
        tiling::ThreadTile<SmallTile> tile;
        tile.multiply(Loader(inp, first_row), Loader(weight, first_col), inp.cols);
        tile.write(out, first_row, first_col, bias);
        __syncthreads();
    }
}

// C must be a multiple of 32.
template <typename Loader>
void looping_matmul(float* out, const float* inp, const float* weight, const float* bias, int rows, int C,
                    int OC, int most_blocks = INT_MAX) {
    const int blocks = std::min(most_blocks, CEIL_DIV(rows, 32) * CEIL_DIV(OC, 32));
    matmul_kernel<Loader><<<blocks, SmallTile::threads>>>({out, rows, OC, OC}, {inp, rows, C, C},
                                                          {weight, OC, C, C}, bias);
}
