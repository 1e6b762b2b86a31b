// A batch of TF32 products of which any number add into the same output: O = X0 W0^T + X1 W1^T + ...
//
// Batched cuBLAS gives each product its own blocks, so products that share an output would race.
// Here a block owns a tile of an output and goes through that output's products one after another,
// keeping the sums in registers. That fixes the order, needs no atomics and writes the output once.
//
// In GPT-2, the attention projection is such a sum over the heads, which can then stay apart.
#ifndef PROTOTYPES_MATMUL_SHARED_OUTPUT_CUH
#define PROTOTYPES_MATMUL_SHARED_OUTPUT_CUH

#include <algorithm>
#include <functional>
#include <vector>

#include "../kernels_req_1/tf32_tile.cuh"
#include "split.cuh"

namespace prototypes {

// inp (m, k) times the transpose of weight (n, k), for out (m, n). Strides count floats between rows.
struct Product {
    float* out;
    const float* inp;
    const float* weight;
    int m, n, k, inp_stride, weight_stride;
};

namespace shared_output {

using Tile = tf32::TileShape<32, 48, 64, 1, 1, 4, 3>;

// A launch's products travel as its argument, which saves a copy to the device but limits their number.
constexpr int launch_products = 64;

struct Batch {
    Product products[launch_products];  // those of one output are adjacent
    int starts[launch_products + 1];    // of each output's products
    bool continues;                     // the first output holds the sum of an earlier launch
};

// Grid: (tiles of the largest output, outputs). Width is the number of floats in one copy.
template <int Width>
__global__ void __launch_bounds__(Tile::kThreads) matmul_kernel(const __grid_constant__ Batch batch) {
    const int begin = batch.starts[blockIdx.y], end = batch.starts[blockIdx.y + 1];
    const Product& first = batch.products[begin];
    const int row_tiles = ceil_div(first.m, Tile::kRows);
    const int row = blockIdx.x % row_tiles * Tile::kRows, col = blockIdx.x / row_tiles * Tile::kCols;
    if (col >= first.n) return;

    tf32::Sums<Tile> sums;
    for (int i = begin; i < end; i++) {
        const Product& p = batch.products[i];
        const tf32::Rows<Width> inp{p.inp + static_cast<size_t>(row) * p.inp_stride, p.inp_stride, p.m - row};
        const tf32::Rows<Width> weight{p.weight + static_cast<size_t>(col) * p.weight_stride, p.weight_stride, p.n - col};
        tf32::multiply(sums, inp, weight, 0, p.k);
    }

    const bool add = batch.continues && blockIdx.y == 0;
    const auto write = [&](int r, int c, float sum) {
        if (row + r >= first.m || col + c >= first.n) return;
        float* target = first.out + static_cast<size_t>(row + r) * first.n + col + c;
        *target = add ? *target + sum : sum;
    };
    tf32::finish(sums, [&](int r, int c, float sum, float next) {
        write(r, c, sum);
        write(r, c + 1, next);
    });
}

static inline void launch(const Product* products, int count, bool continues) {
    Batch batch{};
    batch.continues = continues;
    int outputs = 0, tiles = 0;
    bool wide = true;
    for (int i = 0; i < count; i++) {
        const Product& p = batch.products[i] = products[i];
        if (i == 0 || p.out != products[i - 1].out) batch.starts[outputs++] = i;
        tiles = std::max(tiles, ceil_div(p.m, Tile::kRows) * ceil_div(p.n, Tile::kCols));
        wide = wide && p.k % 4 == 0 && tf32::copy_width(p.inp, p.inp_stride) == 4 &&
               tf32::copy_width(p.weight, p.weight_stride) == 4;
    }
    batch.starts[outputs] = count;
    if (wide) tf32::launch<Tile, matmul_kernel<4>>(dim3(tiles, outputs), batch);
    else tf32::launch<Tile, matmul_kernel<1>>(dim3(tiles, outputs), batch);
}

}  // namespace shared_output

// Each output is overwritten with the sum of its products, taken in the order given.
static inline Refusal matmul_shared_output(std::vector<Product> products) {
    const std::less<const float*> before;
    std::stable_sort(products.begin(), products.end(),
                     [&](const Product& a, const Product& b) { return before(a.out, b.out); });
    const int count = static_cast<int>(products.size());
    for (int i = 0; i < count; i++) {
        const Product& p = products[i];
        if (Refusal refusal = check_sizes(p.m, p.n, p.k)) return refusal;
        if (!p.out || !p.inp || !p.weight) return "a product has a null pointer; give all three matrices";
        if (p.inp_stride < p.k || p.weight_stride < p.k) return "a row stride is less than K; use K or more";
        if (i == 0) continue;
        const Product& previous = products[i - 1];
        if (previous.out == p.out && (previous.m != p.m || previous.n != p.n))
            return "products that share an output differ in M or N; give them the same";
        if (previous.out != p.out && before(p.out, previous.out + static_cast<size_t>(previous.m) * previous.n))
            return "two outputs overlap in part; make them the same or apart";
    }
    for (int i = 0; i < count; i += shared_output::launch_products)
        shared_output::launch(&products[i], std::min(shared_output::launch_products, count - i),
                              i > 0 && products[i].out == products[i - 1].out);
    return nullptr;
}

}  // namespace prototypes

#endif
