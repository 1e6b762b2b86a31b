// A TF32 matmul that gathers its operands and scatters its rows by index:
//
//     out[out_rows[i]][j] = sum over c of inp[inp_rows[i]][inp_cols[c]] * weight[j][weight_cols[c]]
//
// The tile engine asks an operand for the address of each piece that it copies, so a gather is only
// another way to compute that address, and the gathered matrix never exists in global memory.
//
// In GPT-2, generation needs the logits of each sequence's last token only: B rows in place of B * T.
#ifndef PROTOTYPES_MATMUL_GATHER_CUH
#define PROTOTYPES_MATMUL_GATHER_CUH

#include <algorithm>
#include <memory>
#include <vector>

#include "../kernels_req_1/tf32_tile.cuh"
#include "split.cuh"

namespace prototypes {

// A list of indices into a dimension of `extent`. Null means 0, 1, 2, ...
struct Selection {
    const int* indices;
    int extent;
};

// inp is (inp_rows.extent, inp_cols.extent), weight (n, weight_cols.extent), out (out_rows.extent, n).
// The row lists have m entries and the column lists k.
struct Gather {
    Selection out_rows, inp_rows, inp_cols, weight_cols;
    int m, n, k;
};

namespace gather {

using FlatTile = tf32::TileShape<16, 64, 64, 1, 4, 1, 3>;  // few rows: the weights set the pace
using SquareTile = tf32::TileShape<64, 64, 32, 2, 2, 1, 4>;

// The engine also asks for addresses past the edge, which it then leaves unread.
__device__ __forceinline__ int look_up(const int* indices, int i, int count) {
    return indices ? __ldg(indices + min(i, count - 1)) : i;
}

// An operand for the tile engine. Columns can only be gathered one float at a time.
template <int Width>
struct Gathered {
    static constexpr int kWidth = Width;
    static constexpr bool kAlongK = true;
    const float* data;
    const int* row_list;
    Selection cols;
    int first_row, rows, depth;

    __device__ const float* at(int row, int k) const {
        const size_t source_row = look_up(row_list, first_row + row, rows);
        return data + source_row * cols.extent + (Width == 1 ? look_up(cols.indices, k, depth) : k);
    }
    __device__ bool has(int row, int /*k*/) const { return first_row + row < rows; }
};

// Grid: (tiles, slices of K)
template <typename Tile, int InpWidth, int WeightWidth>
__global__ void __launch_bounds__(Tile::kThreads)
    matmul_kernel(float* out, const float* inp, const float* weight, Gather g, int slice_k) {
    const tf32::Corner corner = tf32::tile_corner<Tile::kRows, Tile::kCols>(blockIdx.x, g.m, g.n);
    const int k_begin = blockIdx.y * slice_k;
    tf32::Sums<Tile> sums;
    tf32::multiply(sums, Gathered<InpWidth>{inp, g.inp_rows.indices, g.inp_cols, corner.row, g.m, g.k},
                   Gathered<WeightWidth>{weight, nullptr, g.weight_cols, corner.col, g.n, g.k}, k_begin,
                   min(g.k, k_begin + slice_k));

    const auto scatter = [&](int row, int col, float sum) {
        if (corner.row + row >= g.m || corner.col + col >= g.n) return;
        const size_t target_row = look_up(g.out_rows.indices, corner.row + row, g.m);
        out[target_row * g.n + corner.col + col] = sum;
    };
    if (gridDim.y == 1) {
        tf32::finish(sums, [&](int row, int col, float sum, float next) {
            scatter(row, col, sum);
            scatter(row, col + 1, next);
        });
    } else {
        float* partial = partial_tile<Tile::kRows, Tile::kCols>(blockIdx.y);
        tf32::finish(sums, tf32::Store{partial, Tile::kCols, Tile::kRows, Tile::kCols});
        add_slices<Tile::kRows, Tile::kCols>(scatter);
    }
}

template <typename Tile>
static void launch(float* out, const float* inp, const float* weight, const Gather& g, int slices) {
    const int tiles = ceil_div(g.m, Tile::kRows) * ceil_div(g.n, Tile::kCols);
    const int steps = steps_per_slice(slices, ceil_div(g.k, Tile::kDepth), tiles, Tile::kRows * Tile::kCols, 1);
    const int slice_k = steps * Tile::kDepth;
    const dim3 grid(tiles, ceil_div(g.k, slice_k));
    const auto wide = [&](const float* data, Selection cols) {
        return !cols.indices && g.k % 4 == 0 && tf32::copy_width(data, cols.extent) == 4;
    };
    if (!wide(weight, g.weight_cols)) tf32::launch<Tile, matmul_kernel<Tile, 1, 1>>(grid, out, inp, weight, g, slice_k);
    else if (!wide(inp, g.inp_cols)) tf32::launch<Tile, matmul_kernel<Tile, 1, 4>>(grid, out, inp, weight, g, slice_k);
    else tf32::launch<Tile, matmul_kernel<Tile, 4, 4>>(grid, out, inp, weight, g, slice_k);
}

inline bool in_range(Selection list, int count) {
    if (!list.indices) return count <= list.extent;
    return std::all_of(list.indices, list.indices + count, [&](int i) { return 0 <= i && i < list.extent; });
}

inline bool has_repeats(Selection list, int count) {
    if (!list.indices) return false;
    std::vector<int> sorted(list.indices, list.indices + count);
    std::sort(sorted.begin(), sorted.end());
    return std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end();
}

}  // namespace gather

// Index lists that have been checked and copied to the device. A kernel cannot refuse a bad index
// without the host waiting for it, so that is done once, here.
class GatherPlan {
public:
    // The lists in `wanted` are in host memory. After a refusal the plan is as it was.
    Refusal prepare(const Gather& wanted) {
        using gather::in_range;
        const int m = wanted.m, k = wanted.k;
        if (Refusal refusal = check_sizes(m, wanted.n, k)) return refusal;
        if (!in_range(wanted.inp_rows, m)) return "a gathered row is outside the input; use 0 to its rows - 1";
        if (!in_range(wanted.out_rows, m)) return "a scattered row is outside the output; use 0 to its rows - 1";
        if (!in_range(wanted.inp_cols, k)) return "a gathered column is outside the input; use 0 to its columns - 1";
        if (!in_range(wanted.weight_cols, k)) return "a gathered column is outside the weights; use 0 to their columns - 1";
        if (gather::has_repeats(wanted.out_rows, m)) return "two rows scatter to the same place; name each output row once";
        lists_.clear();
        on_device_ = {upload(wanted.out_rows, m), upload(wanted.inp_rows, m), upload(wanted.inp_cols, k),
                      upload(wanted.weight_cols, k), m, wanted.n, k};
        return nullptr;
    }

    const Gather& on_device() const { return on_device_; }

private:
    Selection upload(Selection list, int count) {
        if (!list.indices) return list;
        int* copy;
        cudaCheck(cudaMalloc(&copy, count * sizeof(int)));
        lists_.emplace_back(copy, cudaFree);
        cudaCheck(cudaMemcpy(copy, list.indices, count * sizeof(int), cudaMemcpyHostToDevice));
        return {copy, list.extent};
    }

    Gather on_device_{};
    std::vector<std::unique_ptr<int, cudaError_t (*)(void*)>> lists_;
};

// Rows of `out` that the plan does not name are left alone. K is cut into at most `slices`; zero
// chooses enough to fill the GPU.
static inline Refusal matmul_gather(float* out, const float* inp, const float* weight, const GatherPlan& plan,
                                    int slices = 0) {
    const Gather& g = plan.on_device();
    if (Refusal refusal = check_sizes(g.m, g.n, g.k, slices)) return refusal;
    if (g.m <= 2 * gather::FlatTile::kRows) gather::launch<gather::FlatTile>(out, inp, weight, g, slices);
    else gather::launch<gather::SquareTile>(out, inp, weight, g, slices);
    return nullptr;
}

}  // namespace prototypes

#endif
