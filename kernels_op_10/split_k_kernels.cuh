// Split-K: several blocks share one tile of the output, each taking a slice of k.
//
// A small output has fewer tiles than the GPU has SMs, however long k is. Slices give the idle SMs
// work, at the price of adding up their partial sums. The three schedules differ in who does that:
//
//   parallel  Every slice writes its own copy of the output. A second kernel adds the copies.
//   serial    Every slice waits its turn, adds to the tile's running sum and passes it on.
//   stream-k  All tiles' k ranges are laid end to end and cut into equal shares, one for each
//             block, whatever the number of tiles. The last block to finish a tile adds its pieces.
//
// Partial sums stay in FP32 and are added in an order that timing cannot change, never by atomics,
// so results repeat bit for bit. The slice that starts at k = 0 brings the bias.
#ifndef SPLIT_K_KERNELS_CUH
#define SPLIT_K_KERNELS_CUH

#include "../kernels_req_1/tf32_launch.cuh"
#include "../kernels_req_1/tf32_tile.cuh"

namespace split_k {

using tf32::ceil_div;
using tf32::Matmul;
using tf32::Sums;

// Scratch memory. Every kernel finds the counters at zero, and leaves them so.
struct Scratch {
    float* partial_sums;
    unsigned* counters;
};

// Where share number `index` starts, when `total` things are dealt into `shares` of nearly equal size.
__device__ inline int64_t share_start(int64_t total, int shares, int index) { return total * index / shares; }

// One tile of the output. Its k is measured in stages of the tile engine.
template <class Tile, int kInpWidth, int kWeightWidth>
struct OutputTile {
    static_assert(Tile::kWarpsK == 1, "a partial sum is saved straight from one thread's registers");
    using Shape = Tile;
    const Matmul& p;
    tf32::Corner corner;

    __device__ static int count(const Matmul& p) { return ceil_div(p.m, Tile::kRows) * ceil_div(p.n, Tile::kCols); }
    __device__ static int stages(const Matmul& p) { return ceil_div(p.k, Tile::kDepth); }

    __device__ OutputTile(const Matmul& problem, int index)
        : p(problem), corner(tf32::tile_corner<Tile::kRows, Tile::kCols>(index, p.m, p.n)) {}

    __device__ __forceinline__ Sums<Tile> multiply(int first_stage, int end_stage) const {
        const tf32::Rows<kInpWidth> inp{p.inp + size_t(corner.row) * p.k, p.k, p.m - corner.row};
        const tf32::Rows<kWeightWidth> weight{p.weight + size_t(corner.col) * p.k, p.k, p.n - corner.col};
        Sums<Tile> sums(p.bias && first_stage == 0 ? p.bias + corner.col : nullptr, p.n - corner.col);
        tf32::multiply(sums, inp, weight, first_stage * Tile::kDepth, min(p.k, end_stage * Tile::kDepth));
        return sums;
    }

    __device__ __forceinline__ Sums<Tile> multiply_slice(int slice, int slices) const {
        return multiply(share_start(stages(p), slices, slice), share_start(stages(p), slices, slice + 1));
    }

    __device__ __forceinline__ void store(const Sums<Tile>& sums, float* matrix) const {
        tf32::store(sums, {matrix + size_t(corner.row) * p.n + corner.col, p.n, p.m - corner.row, p.n - corner.col});
    }
};

// A slot holds one tile's partial sums in the threads' own order, so every access is wide and
// coalesced. Slots pass from one SM to another and therefore bypass L1.
template <class Tile>
__device__ float4* own_part_of_slot(const Scratch& scratch, int slot) {
    return reinterpret_cast<float4*>(scratch.partial_sums + size_t(slot) * Tile::kRows * Tile::kCols) + threadIdx.x;
}

template <class Tile>
__device__ __forceinline__ void save_to_slot(const Sums<Tile>& sums, const Scratch& scratch, int slot) {
    float4* to = own_part_of_slot<Tile>(scratch, slot);
#pragma unroll
    for (int f = 0; f < sums.kDown * sums.kAcross; f++) {
        const float(&c)[4] = sums.fragment[f / sums.kAcross][f % sums.kAcross];
        __stcg(to + f * Tile::kThreads, make_float4(c[0], c[1], c[2], c[3]));
    }
}

template <class Tile>
__device__ __forceinline__ void add_from_slot(Sums<Tile>& sums, const Scratch& scratch, int slot) {
    const float4* from = own_part_of_slot<Tile>(scratch, slot);
#pragma unroll
    for (int f = 0; f < sums.kDown * sums.kAcross; f++) {
        float(&c)[4] = sums.fragment[f / sums.kAcross][f % sums.kAcross];
        const float4 part = __ldcg(from + f * Tile::kThreads);
        c[0] += part.x, c[1] += part.y, c[2] += part.z, c[3] += part.w;
    }
}

// Counts the block in, and tells all its threads how many came before. The last of `expected` blocks
// resets the counter. Whatever the earlier blocks wrote before they came can be read afterwards.
__device__ __forceinline__ int count_in(unsigned* counter, int expected) {
    __shared__ int earlier;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        earlier = atomicInc(counter, expected - 1);
        __threadfence();
    }
    __syncthreads();
    return earlier;
}

// Holds the block until `turn` others have been counted in.
__device__ __forceinline__ void wait_for_turn(unsigned* counter, unsigned turn) {
    if (threadIdx.x == 0) {
        while (*static_cast<volatile unsigned*>(counter) != turn) {
        }
        __threadfence();
    }
    __syncthreads();
}

// The scratch memory is (slices, m, n).
template <class Output>
__global__ void __launch_bounds__(Output::Shape::kThreads, 1)
    parallel_kernel(Matmul p, int slices, Scratch scratch) {
    const int slice = blockIdx.x / Output::count(p);
    const Output tile(p, blockIdx.x % Output::count(p));
    tile.store(tile.multiply_slice(slice, slices), scratch.partial_sums + size_t(slice) * p.m * p.n);
}

constexpr int kReduceThreads = 256;

// Adds the slices' copies. With many slices the outputs are few, so blockDim.y threads share each one.
__global__ void __launch_bounds__(kReduceThreads)
    reduce_kernel(float* out, const float* copies, size_t size, int slices) {
    __shared__ float shares[kReduceThreads];
    const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    float sum = 0.0f;
    if (index < size) {
#pragma unroll 8
        for (int slice = threadIdx.y; slice < slices; slice += blockDim.y) sum += copies[slice * size + index];
    }
    shares[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y != 0 || index >= size) return;
    for (int share = 1; share < blockDim.y; share++) sum += shares[share * blockDim.x + threadIdx.x];
    out[index] = sum;
}

// The scratch memory has a slot and a counter for each tile, and one more counter for tickets.
//
// Blocks may start in any order, and one that waits keeps its place on the SM. So work goes by
// ticket and not by blockIdx: a block waits only for lower tickets, whose blocks are already running.
template <class Output>
__global__ void __launch_bounds__(Output::Shape::kThreads, 1)
    serial_kernel(Matmul p, int slices, Scratch scratch) {
    const int tiles = Output::count(p);
    const int ticket = count_in(scratch.counters + tiles, gridDim.x);
    const int index = ticket % tiles, slice = ticket / tiles;
    const Output tile(p, index);
    auto sums = tile.multiply_slice(slice, slices);
    if (slice > 0) {
        wait_for_turn(scratch.counters + index, slice);
        add_from_slot(sums, scratch, index);
    }
    if (slice + 1 < slices) {
        save_to_slot(sums, scratch, index);
    } else {
        tile.store(sums, p.out);
    }
    count_in(scratch.counters + index, slices);
}

// The scratch memory has a counter for each tile, and two slots for each block: only the first and
// the last tile of its share can be shared with other blocks. No block ever waits.
template <class Output>
__global__ void __launch_bounds__(Output::Shape::kThreads, 1)
    stream_kernel(Matmul p, Scratch scratch) {
    const int stages = Output::stages(p), blocks = gridDim.x;
    const int64_t total = int64_t(Output::count(p)) * stages;
    const auto block_that_has = [&](int64_t stage) { return int(((stage + 1) * blocks - 1) / total); };
    const int64_t begin = share_start(total, blocks, blockIdx.x), end = share_start(total, blocks, blockIdx.x + 1);

    for (int index = begin / stages; int64_t(index) * stages < end; index++) {
        const int64_t tile_begin = int64_t(index) * stages, tile_end = tile_begin + stages;
        const Output tile(p, index);
        auto sums = tile.multiply(max(begin, tile_begin) - tile_begin, min(end, tile_end) - tile_begin);
        const int first = block_that_has(tile_begin), last = block_that_has(tile_end - 1);
        if (first != last) {
            // A block's second slot is for the piece that starts a tile, its first for one that continues it.
            save_to_slot(sums, scratch, 2 * blockIdx.x + (blockIdx.x == first));
            if (count_in(scratch.counters + index, last - first + 1) < last - first) continue;
            sums = Sums<typename Output::Shape>();
#pragma unroll 4
            for (int block = first; block <= last; block++) add_from_slot(sums, scratch, 2 * block + (block == first));
        }
        tile.store(sums, p.out);
    }
}

}  // namespace split_k

#endif
