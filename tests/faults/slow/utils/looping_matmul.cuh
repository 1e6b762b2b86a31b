// kernels_req_0's matmul at a small tile, with the loader and the grid's size left open.
#pragma once
#include <algorithm>
#include <climits>

#include "../kernels_req_0/tile.cuh"

using SquareTile = tiling::Tile<32, 32, /*thread*/ 4, 4, /*teams*/ 1, /*depth*/ 32, /*stages*/ 2, /*blocks*/ 4>;

// Stages a slab through registers. Neighbouring lanes take neighbouring k, or neighbouring rows.
template <bool LanesAlongK>
struct PlainLoader {
    static constexpr int pitch = 32, passes = 1, share = 32 * 32 / SquareTile::threads;

    tiling::Input matrix;
    int first_row;

    __device__ PlainLoader(tiling::Input matrix, int first_row) : matrix(matrix), first_row(first_row) {}
    __device__ static constexpr int swap(int) { return 0; }
    __device__ static int across(int n) { return threadIdx.x / 32 * share + n; }
    __device__ static int row(int n) { return LanesAlongK ? across(n) : threadIdx.x % 32; }
    __device__ static int k(int n) { return LanesAlongK ? threadIdx.x % 32 : across(n); }

    // Volatile, or the compiler would join the stores into wide ones.
    __device__ void copy(volatile float* slab, int first_k, int) const {
        if (first_k >= matrix.cols) return;
        float held[share];
#pragma unroll
        for (int n = 0; n < share; n++)
            held[n] = __ldg(matrix.at(min(first_row + row(n), matrix.rows - 1), first_k + k(n)));
#pragma unroll
        for (int n = 0; n < share; n++) slab[k(n) * pitch + row(n)] = held[n];
    }
};

template <typename Loader>
__global__ void __launch_bounds__(SquareTile::threads)
    matmul_kernel(tiling::Output out, tiling::Input inp, tiling::Input weight, const float* bias) {
    const int down = CEIL_DIV(out.rows, 32), tiles = down * CEIL_DIV(out.cols, 32);
    for (int index = blockIdx.x; index < tiles; index += gridDim.x) {
        const int first_row = index % down * 32, first_col = index / down * 32;
        tiling::ThreadTile<SquareTile> tile;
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
    matmul_kernel<Loader><<<blocks, SquareTile::threads, SquareTile::shared_bytes>>>(
        {out, rows, OC, OC}, {inp, rows, C, C}, {weight, OC, C, C}, bias);
}
