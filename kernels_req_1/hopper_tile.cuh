// The Hopper tile engine. As in tf32_tile.cuh, operands pass through a ring of stages in shared memory,
// but no thread loads them:
//
//   global memory --TMA--> the ring --wgmma--> sums --shared memory, TMA--> global memory
//
// One warp, the producer, asks the copy engine (TMA) for each stage. TMA fills in zeros past the edges
// and rounds floats to TF32. The other warps, the consumers, have the tensor cores read the stage
// straight from shared memory. Each stage has two barriers, `full` and `empty`, and nothing else ties
// the two sides together: the producer loads the next tile while the consumers write out the last.
#ifndef HOPPER_TILE_CUH
#define HOPPER_TILE_CUH

#include "hopper_ptx.cuh"
#include "tf32_launch.cuh"
#include "tf32_tile.cuh"

namespace hopper {

// TMA moves boxes whose rows are 32 words: 128 bytes, the span of its widest swizzle.
constexpr int kBoxCols = 32, kBoxRowBytes = 4 * kBoxCols;
constexpr int kOutBoxRows = 16;  // one warp's rows of the tile

// Four consumer warps take 64 rows of the tile. A stage is one or more slabs, each a box of either
// operand: a small tile has so little to do per slab that it would otherwise wait mostly on barriers.
// Every consumer warp also has room for kOutBoxes boxes on their way out.
template <int kTileRows, int kTileCols, int kSlabsPerStage, int kRingStages, int kOutBoxesPerWarp,
          class OperandFormat = tf32::Tf32>
struct TileShape {
    using Format = OperandFormat;
    static constexpr int kRows = kTileRows, kCols = kTileCols, kSlabs = kSlabsPerStage, kStages = kRingStages;
    static constexpr int kDepth = kSlabs * kBoxCols, kOutBoxes = kOutBoxesPerWarp;
    static constexpr int kConsumers = kRows / 16, kThreads = 32 * (kConsumers + 1);
    static constexpr int kSlabBytes = (kRows + kCols) * kBoxRowBytes, kStageBytes = kSlabs * kSlabBytes;
    static constexpr int kOutOffset = kStages * kStageBytes;
    static constexpr int kBarrierOffset = kOutOffset + kConsumers * kOutBoxes * kOutBoxRows * kBoxRowBytes;
    static constexpr int kSharedBytes = kBarrierOffset + 16 * kStages;

    static_assert(kRows % 64 == 0 && kCols % kBoxCols == 0);
    static_assert(kSharedBytes <= 227 * 1024, "the most that an sm_90 block can have");
};

// A warp's place in the ring. Barriers tell only odd phases from even ones, so it keeps its lap's parity.
template <class Tile>
struct Cursor {
    uint32_t base;
    uint32_t stage = 0, parity = 0;

    __device__ uint32_t a(int slab) const { return base + stage * Tile::kStageBytes + slab * Tile::kSlabBytes; }
    __device__ uint32_t b(int slab) const { return a(slab) + Tile::kRows * kBoxRowBytes; }
    __device__ uint32_t full() const { return base + Tile::kBarrierOffset + 16 * stage; }
    __device__ uint32_t empty() const { return full() + 8; }

    __device__ void advance() {
        stage = stage + 1 == Tile::kStages ? 0 : stage + 1;
        parity ^= stage == 0;
    }
};

// Sets up the barriers. The whole block calls it.
template <class Tile>
__device__ __forceinline__ Cursor<Tile> open_ring() {
    const uint32_t base = uniform(tf32::shared_address(tf32::ring()));
    if (threadIdx.x < Tile::kStages) {
        const Cursor<Tile> own{base, threadIdx.x};
        init_barrier(own.full(), 1);
        init_barrier(own.empty(), Tile::kConsumers);
        publish_to_tma();
    }
    __syncthreads();
    return {base};
}

// The producer's part of one tile.
template <class Tile>
__device__ __forceinline__ void produce(Cursor<Tile>& at, const CUtensorMap& a, const CUtensorMap& b,
                                        tf32::Corner corner, int k_end) {
    for (int k = 0; k < k_end; k += Tile::kDepth, at.advance()) {
        wait_for_phase(at.empty(), at.parity ^ 1);  // passes at once on the first lap
        if (!elect_one()) continue;
        arrive_expecting(at.full(), Tile::kStageBytes);
#pragma unroll
        for (int slab = 0; slab < Tile::kSlabs; slab++) {
            load_box(at.b(slab), b, corner.col, k + slab * kBoxCols, at.full());
            load_box(at.a(slab), a, corner.row, k + slab * kBoxCols, at.full());
        }
    }
}

// A thread's share of its warp's 16 rows: a row of 16 x 8 fragments, as mma.sync lays them out.
template <class Tile>
using Sums = float[Tile::kCols / 2];

// A consumer's part of one tile. It starts on a stage before it waits for the one before, so the
// tensor cores always have work queued.
template <class Tile>
__device__ __forceinline__ void consume(Cursor<Tile>& at, Sums<Tile>& sums, int warp, int k_end) {
    const uint32_t own_rows = warp / 4 * 64 * kBoxRowBytes;
    uint32_t previous = 0;
    pin(sums);
    for (int k = 0; k < k_end; k += Tile::kDepth, at.advance()) {
        const uint64_t a = describe(at.a(0) + own_rows), b = describe(at.b(0));
        wait_for_phase(at.full(), at.parity);
        begin_wgmmas();
#pragma unroll
        for (int step = 0; step < Tile::kDepth / 8; step++) {
            const int bytes = step / 4 * Tile::kSlabBytes + step % 4 * 32;
            wgmma<typename Tile::Format>(sums, moved(a, bytes), moved(b, bytes));
        }
        commit_wgmmas();
        wait_for_wgmmas<1>();
        if (k > 0 && elect_one()) arrive(previous);
        previous = at.empty();
    }
    wait_for_wgmmas<0>();
    pin(sums);
    if (elect_one()) arrive(previous);
}

// A box of the output as floats. Another type with these members can convert or add the sums instead.
struct FloatBox {
    // Two neighbouring sums in `row`, which is under 8, and the two that lie 8 rows further down.
    __device__ static void put(uint32_t box, int row, int col, const float* fragment) {
        const uint32_t to = box + row * kBoxRowBytes + 4 * (col ^ (4 * row));  // swizzled
        store_shared(to, fragment[0], fragment[1]);
        store_shared(to + 8 * kBoxRowBytes, fragment[2], fragment[3]);
    }
    __device__ static void send(const CUtensorMap& out, int row, int col, uint32_t box) {
        store_box(out, row, col, box);
    }
};

// Writes a warp's sums through its boxes in shared memory. It goes on to the next tile while TMA is
// still writing, and waits only to reuse a box.
template <class Tile>
struct BoxWriter {
    uint32_t first_box;
    int next = 0;

    __device__ BoxWriter(uint32_t base, int warp)
        : first_box(base + Tile::kOutOffset + warp * Tile::kOutBoxes * kOutBoxRows * kBoxRowBytes) {}

    template <class Box = FloatBox>
    __device__ __forceinline__ void write(const Sums<Tile>& sums, const CUtensorMap& out, int row, int col) {
        const int own_row = threadIdx.x % 32 / 4, own_col = threadIdx.x % 4 * 2;
#pragma unroll
        for (int i = 0; i < Tile::kCols / kBoxCols; i++) {
            const uint32_t box = first_box + next * kOutBoxRows * kBoxRowBytes;
            next = next + 1 == Tile::kOutBoxes ? 0 : next + 1;
            wait_for_stores<Tile::kOutBoxes - 1>();
            __syncwarp();
#pragma unroll
            for (int j = 0; j < 4; j++) Box::put(box, own_row, 8 * j + own_col, sums + 16 * i + 4 * j);
            publish_to_tma();
            __syncwarp();
            if (elect_one()) Box::send(out, row, col + i * kBoxCols, box);
        }
    }
};

}  // namespace hopper

#endif
