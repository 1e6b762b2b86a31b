// Split-K in one launch, with a repeatable result.
//
// Several blocks share an output tile, each with a slice of K. Each leaves its partial tile in
// scratch memory and takes a ticket; the one that arrives last adds them all, in slice order. No
// block waits for another. The grid is (tiles, slices), and there is one scratch area, so these
// kernels must all run on one stream.
#ifndef PROTOTYPES_SPLIT_CUH
#define PROTOTYPES_SPLIT_CUH

#include <algorithm>

#include "../kernels_req_1/tf32_launch.cuh"

namespace prototypes {

using tf32::ceil_div;

// Null for success, or else one line with the cause and the remedy.
using Refusal = const char*;

inline Refusal check_sizes(int m, int n, int k, int slices = 0) {
    if (std::min({m, n, k}) < 1 || std::max({m, n, k}) > 1 << 19)
        return "a size is out of range; use M, N and K from 1 to 524288";
    return slices < 0 ? "the number of K slices is negative; use 0 to have it chosen" : nullptr;
}

constexpr int scratch_floats = 1 << 22, max_split_tiles = 4096;
__device__ __align__(16) float split_scratch[scratch_floats];
__device__ unsigned split_tickets[max_split_tiles];  // zero between launches

// How many of `steps` along K each slice takes. `wanted` slices are granted as far as K and the
// scratch memory allow; zero asks for as many as give each SM `blocks_per_sm` blocks.
static inline int steps_per_slice(int wanted, int steps, int tiles, int tile_floats, int blocks_per_sm) {
    if (wanted == 0) wanted = blocks_per_sm * tf32::device().sms / tiles;
    const int room = tiles > max_split_tiles ? 1 : scratch_floats / tile_floats / tiles;
    return ceil_div(steps, std::max(1, std::min(wanted, room)));
}

template <int Rows, int Cols>
__device__ float* partial_tile(int slice) {
    return split_scratch + (blockIdx.x * gridDim.y + slice) * Rows * Cols;
}

// The whole block calls this once its partial tile is written. In the tile's last block, it calls
// write(row, col, sum) for each element.
template <int Rows, int Cols, typename Write>
__device__ void add_slices(const Write& write) {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        __threadfence();  // the block's partial tile before its ticket
        last = atomicInc(&split_tickets[blockIdx.x], gridDim.y - 1) == gridDim.y - 1;
        __threadfence();  // the ticket before the others' tiles
    }
    if (!__syncthreads_or(last)) return;

    for (int i = 4 * threadIdx.x; i < Rows * Cols; i += 4 * blockDim.x) {
        float4 sum = {};
#pragma unroll 8
        for (int slice = 0; slice < gridDim.y; slice++) {
            const float4 part = __ldcg(reinterpret_cast<float4*>(partial_tile<Rows, Cols>(slice) + i));
            sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
        }
        write(i / Cols, i % Cols, sum.x);
        write(i / Cols, i % Cols + 1, sum.y);
        write(i / Cols, i % Cols + 2, sum.z);
        write(i / Cols, i % Cols + 3, sum.w);
    }
}

}  // namespace prototypes

#endif
