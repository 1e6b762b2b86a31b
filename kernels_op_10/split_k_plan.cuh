// Turns a request for split-K into a plan: the schedule, the slices, the blocks and the scratch memory.
#ifndef SPLIT_K_PLAN_CUH
#define SPLIT_K_PLAN_CUH

#include <algorithm>
#include <climits>

#include "../kernels_req_1/tf32_paths.cuh"

namespace split_k {

using tf32::ceil_div;
using tf32::Matmul;

enum class Mode { kAuto, kNone, kParallel, kSerial, kStreamK };

// Slices make up for a lack of tiles, so the tile need only suit the output's shape.
using FlatTile = tf32::TileShape<16, 128, 32, 1, 4, 1, 4>;
using SquareTile = tf32::TileShape<64, 64, 32, 2, 2, 1, 4>;

// Returns use(Tile{}) for the tile that split-K takes for this problem.
template <class Use>
static auto with_tile(const Matmul& p, Use use) {
    return p.m <= 2 * FlatTile::kRows ? use(FlatTile{}) : use(SquareTile{});
}

constexpr int kMaxExtent = 1 << 30;  // leaves room to round up to whole tiles in an int
constexpr int kMaxTiles = 1 << 28;   // far more than memory holds, and every tile size counts them in an int
constexpr int64_t kMaxScratchFloats = int64_t(1) << 28;

// A block needs this many stages to make up for filling its ring, and a split this many in all to make
// up for adding the partial sums.
constexpr int kStagesPerBlock = 8, kStagesToSplit = 64;

// Stream-k saves the second launch, but leaves all of a tile's pieces for one block to add.
constexpr int kMostStreamedSlices = 8;

struct Plan {
    const char* refusal = nullptr;  // why the request cannot be met; the rest is valid only without one
    Mode mode = Mode::kNone;        // never kAuto
    int slices = 1;                 // for stream-k, blocks for each tile, rounded up
    int blocks = 0;
    int64_t scratch_floats = 0;
    int counters = 0;
};

template <class Tile>
static Plan plan_with_tile(const Matmul& p, Mode mode, int wanted_slices) {
    const int64_t tiles = int64_t(ceil_div(p.m, Tile::kRows)) * ceil_div(p.n, Tile::kCols);
    if (tiles > kMaxTiles) return {"the output's size is out of range; use a smaller M or N"};
    const int stages = ceil_div(p.k, Tile::kDepth);
    const tf32::Device& device = tf32::device();
    const int resident = device.sms * std::clamp(device.shared_bytes_per_sm / (Tile::kSharedBytes + 2048), 1, 2);

    // Unless told otherwise, aim at one block for each SM. A second helps where there is work enough,
    // but not with the flat tile, which only waits for memory.
    const int64_t work = tiles * stages;
    int64_t aim = std::clamp<int64_t>(work / kStagesPerBlock, 1, device.sms);
    if (Tile::kRows > FlatTile::kRows && work >= 2 * kStagesPerBlock * resident) aim = resident;
    if (wanted_slices > 0) aim = tiles * std::min(wanted_slices, stages);
    const int slices = std::max<int64_t>(1, aim / tiles);

    if (mode == Mode::kAuto && wanted_slices > 0) {
        mode = slices > 1 ? Mode::kParallel : Mode::kNone;
    } else if (mode == Mode::kAuto) {
        // req_1's smallest tiles already fill the GPU where these fill a quarter of it.
        const bool pays = 4 * tiles <= device.sms && stages >= kStagesToSplit;
        mode = !pays ? Mode::kNone : slices <= kMostStreamedSlices ? Mode::kStreamK : Mode::kParallel;
    }
    if (mode == Mode::kNone) return {nullptr, mode, 1, tf32::matmul_blocks(p)};

    const int64_t blocks = mode == Mode::kStreamK ? std::min<int64_t>(resident, aim) : tiles * slices;
    if (blocks > INT_MAX) return {"the slices need more blocks than a grid can have; ask for fewer"};
    constexpr int64_t kSlot = Tile::kRows * Tile::kCols;
    const int64_t floats = mode == Mode::kParallel ? int64_t(slices) * p.m * p.n
                           : mode == Mode::kSerial ? tiles * kSlot
                                                   : 2 * blocks * kSlot;
    if (floats > kMaxScratchFloats) {
        return {"the partial sums need more than 1 GiB; ask for fewer slices or for stream-k"};
    }
    return {nullptr, mode, int((blocks + tiles - 1) / tiles), int(blocks), floats, int(tiles) + 1};
}

// With 0 slices the plan chooses their number. It never gives more than k has stages.
static inline Plan plan(const Matmul& p, Mode mode, int slices) {
    if (std::min({p.m, p.n, p.k}) < 1 || std::max({p.m, p.n, p.k}) > kMaxExtent) {
        return {"a size is out of range; give M, N and K from 1 to 2^30"};
    }
    if (slices < 0) return {"the number of slices is negative; give 1 or more, or 0 to have it chosen"};
    if (mode == Mode::kNone && slices > 1) return {"mode none has one slice; choose parallel, serial or stream-k"};
    return with_tile(p, [&](auto tile) { return plan_with_tile<decltype(tile)>(p, mode, slices); });
}

}  // namespace split_k

#endif
