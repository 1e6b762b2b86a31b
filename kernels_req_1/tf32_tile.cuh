// The tile engine: one block computes one tile of A times B on the tensor cores, in TF32.
//
// A tensor core multiplies far faster than memory can feed it, so the work is in the feeding:
//
//   global memory --cp.async--> a ring of stages in shared memory --ldmatrix--> registers --mma--> sums
//
// Each arrow runs ahead of the next. While a warp multiplies the fragments of one step (8 values of
// k), it loads those of the next step, and the block's copies for later stages are under way.
//
// A kernel describes its operands, and says what becomes of the sums:
//
//   Sums<Tile> sums(bias, cols);
//   multiply(sums, a, b, k_begin, k_end);   // as often as it likes
//   finish(sums, epilogue);                 // calls epilogue(row, col, sum, next_column_sum); or store()
//
// Rows and columns count from the tile's corner. An operand is any type with the members of `Rows`.
// With an FP16 format, each "float" of an operand is a pair of halves, and k counts those pairs.
#ifndef TF32_TILE_CUH
#define TF32_TILE_CUH

#include "tf32_ptx.cuh"

namespace tf32 {

// A block's tile of the output, the values of k in one stage, and how its warps share them. A tile
// too small to give every warp a large piece lets kWarpsK warps take turns at the steps of a stage.
template <int kTileRows, int kTileCols, int kTileDepth, int kWarpsDown, int kWarpsAcross, int kWarpsDeep,
          int kRingStages, class OperandFormat = Tf32>
struct TileShape {
    using Format = OperandFormat;
    static constexpr int kRows = kTileRows, kCols = kTileCols, kDepth = kTileDepth, kStages = kRingStages;
    static constexpr int kWarpsM = kWarpsDown, kWarpsN = kWarpsAcross, kWarpsK = kWarpsDeep;
    static constexpr int kThreads = 32 * kWarpsM * kWarpsN * kWarpsK;
    static constexpr int kWarpRows = kRows / kWarpsM, kWarpCols = kCols / kWarpsN;
    static constexpr int kSteps = kDepth / 8 / kWarpsK;  // of one warp in one stage
    static constexpr int kStageBytes = (kRows + kCols) * kDepth * 4;
    static constexpr int kSharedBytes = kStages * kStageBytes;

    static_assert(kWarpRows % 16 == 0 && kWarpCols % 16 == 0, "ldmatrix loads 16 rows at a time");
    static_assert(kSteps % 2 == 0, "the two sets of fragments alternate");
    static_assert(kWarpsK == 1 || kWarpsK * kRows * kCols * 4 <= kSharedBytes, "finish() reuses the ring");
    static_assert(kSharedBytes <= 99 * 1024, "the most that an sm_86 block can have");

    __device__ static int warp_row() { return threadIdx.x / 32 % kWarpsM * kWarpRows; }
    __device__ static int warp_col() { return threadIdx.x / 32 / kWarpsM % kWarpsN * kWarpCols; }
    __device__ static int warp_turn() { return kWarpsK == 1 ? 0 : threadIdx.x / 32 / (kWarpsM * kWarpsN); }
};

// An operand whose rows run along k: A, or a B that is stored transposed, as weights and keys are.
// It is copied kFloats floats at a time; its address, stride and range of k must be multiples of that.
template <int kFloats>
struct Rows {
    static constexpr int kWidth = kFloats;
    static constexpr bool kAlongK = true;
    const float* data;
    int stride;
    int count;  // rows past it read as zeros

    __device__ const float* at(int row, int k) const { return data + (ptrdiff_t(row) * stride + k); }
    __device__ bool has(int row, int /*k*/) const { return row < count; }
};

// A B operand with one row for each k, as attention's values are.
template <int kFloats>
struct Columns {
    static constexpr int kWidth = kFloats;
    static constexpr bool kAlongK = false;
    const float* data;
    int stride;
    int count;

    __device__ const float* at(int col, int k) const { return data + (ptrdiff_t(k) * stride + col); }
    __device__ bool has(int col, int /*k*/) const { return col < count; }
};

// A matrix of `rows` by `cols`. As an epilogue, it writes the sums that lie inside it.
struct Store {
    float* data;
    int stride, rows, cols;

    __device__ void operator()(int row, int col, float first, float second) const {
        float* to = data + ptrdiff_t(row) * stride + col;
        if (row < rows && col < cols) to[0] = first;
        if (row < rows && col + 1 < cols) to[1] = second;
    }

    // The same in one store, for a pair that is known to lie inside and to be 8-byte aligned.
    __device__ void write_pair(int row, int col, float first, float second) const {
        *reinterpret_cast<float2*>(data + ptrdiff_t(row) * stride + col) = make_float2(first, second);
    }
};

// A thread's share of the tile's sums, as 16 x 8 mma fragments. They start from the bias, if any.
template <class Tile>
struct Sums {
    static constexpr int kDown = Tile::kWarpRows / 16, kAcross = Tile::kWarpCols / 8;
    float fragment[kDown][kAcross][4];

    __device__ explicit Sums(const float* bias = nullptr, int cols = 0) {
        if (bias == nullptr || Tile::warp_turn() != 0) cols = 0;
#pragma unroll
        for (int j = 0; j < kAcross; j++) {
#pragma unroll
            for (int e = 0; e < 2; e++) {
                const int col = Tile::warp_col() + 8 * j + 2 * (threadIdx.x % 4) + e;
                const float start = col < cols ? bias[col] : 0.0f;
#pragma unroll
                for (int i = 0; i < kDown; i++) fragment[i][j][e] = fragment[i][j][e + 2] = start;
            }
        }
    }
};

__device__ __forceinline__ float4* ring() {
    extern __shared__ __align__(1024) float4 tf32_ring[];
    return tf32_ring;
}

// One operand's part of a stage: kExtent rows of A, or columns of B, by Tile::kDepth values of k.
// It keeps the operand's own orientation, so that a copy is contiguous at both ends.
template <class Tile, class Operand, int kExtent>
struct Panel {
    static constexpr int kLines = Operand::kAlongK ? kExtent : Tile::kDepth;
    static constexpr int kLength = Operand::kAlongK ? Tile::kDepth : kExtent;
    static_assert(kLength % 32 == 0 || (Operand::kAlongK && kLength == 16), "offset() needs whole lines");

    // A fragment takes the same few floats from several lines, which would all lie in the same
    // banks. So each line stores its 16-byte pieces in an order of its own.
    __device__ static uint32_t offset(uint32_t line, uint32_t position) {
        const uint32_t order = !Operand::kAlongK ? line % 4 * 2 : kLength == 16 ? line / 2 % 4 : line % 8;
        return 4 * (line * kLength + (position ^ (4 * order)));
    }

    // Starts this thread's share of the copies that fill the panel from k0 on.
    __device__ static void copy(uint32_t panel, const Operand& operand, int k0, int k_end) {
        constexpr int kThreadsPerLine = kLength / Operand::kWidth;
        constexpr int kLinesPerRound = Tile::kThreads / kThreadsPerLine;
        constexpr int kRounds = (kLines + kLinesPerRound - 1) / kLinesPerRound;
        static_assert(Tile::kThreads % kThreadsPerLine == 0);
        const int position = threadIdx.x % kThreadsPerLine * Operand::kWidth;
        // Narrow copies take many rounds. Unrolled in full, their addresses would crowd out the sums.
#pragma unroll 8
        for (int round = 0; round < kRounds; round++) {
            const int line = threadIdx.x / kThreadsPerLine + round * kLinesPerRound;
            if (kLines % kLinesPerRound != 0 && line >= kLines) break;
            const int index = Operand::kAlongK ? line : position;
            const int k = k0 + (Operand::kAlongK ? position : line);
            // The order of pieces repeats every 8 lines, so most of the offset is a constant.
            const int repeat = round * kLinesPerRound / 8 * 8;
            copy_async<Operand::kWidth>(panel + offset(line - repeat, position) + 4 * kLength * repeat,
                                        operand.at(index, k), k < k_end && operand.has(index, k));
        }
    }
};

// The operands of one warp for one step, in registers.
template <class Tile, class PanelA, class PanelB, bool kBAlongK>
struct Fragments {
    uint32_t a[Tile::kWarpRows / 16][4];
    uint32_t b[Tile::kWarpCols / 16][4];  // two 8 x 8 fragments each

    __device__ void load(uint32_t panel_a, uint32_t panel_b, int step) {
        const int lane = threadIdx.x % 32;
        const int k = 8 * (Tile::warp_turn() * Tile::kSteps + step);
        const uint32_t from_a = panel_a + PanelA::offset(Tile::warp_row() + lane % 16, k + lane / 16 * 4);
#pragma unroll
        for (int i = 0; i < Tile::kWarpRows / 16; i++) load_matrices(a[i], from_a + i * 16 * Tile::kDepth * 4);
#pragma unroll
        for (int j = 0; j < Tile::kWarpCols / 16; j++) {
            if constexpr (kBAlongK) {
                const int col = Tile::warp_col() + lane / 16 * 8 + lane % 8;
                load_matrices(b[j], panel_b + PanelB::offset(col, k + lane / 8 % 2 * 4) + j * 16 * Tile::kDepth * 4);
            } else {  // ldmatrix cannot transpose 32-bit values
#pragma unroll
                for (int e = 0; e < 4; e++) {
                    const int col = Tile::warp_col() + 16 * j + e / 2 * 8 + lane / 4;
                    b[j][e] = load_shared(panel_b + PanelB::offset(lane % 4, col) + (k + e % 2 * 4) * Tile::kCols * 4);
                }
            }
        }
    }

    __device__ void multiply_into(Sums<Tile>& sums) {
#pragma unroll
        for (int e = 0; e < 4; e++) {
#pragma unroll
            for (auto& fragment : a) fragment[e] = Tile::Format::round(fragment[e]);
#pragma unroll
            for (auto& fragment : b) fragment[e] = Tile::Format::round(fragment[e]);
        }
#pragma unroll
        for (int i = 0; i < Sums<Tile>::kDown; i++) {
#pragma unroll
            for (int j = 0; j < Sums<Tile>::kAcross; j++) {
                Tile::Format::mma(sums.fragment[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
            }
        }
    }
};

// Adds the products a(row, k) * b(col, k) for k_begin <= k < k_end to the sums. The whole block calls it.
template <class Tile, class OperandA, class OperandB>
__device__ __forceinline__ void multiply(Sums<Tile>& sums, const OperandA& a, const OperandB& b, int k_begin,
                                         int k_end) {
    using PanelA = Panel<Tile, OperandA, Tile::kRows>;
    using PanelB = Panel<Tile, OperandB, Tile::kCols>;
    static_assert(OperandA::kAlongK);
    constexpr int kPanelB = Tile::kRows * Tile::kDepth * 4;  // where B starts in a stage
    const uint32_t first_stage = shared_address(ring()), ring_end = first_stage + Tile::kSharedBytes;

    int k_copy = k_begin;
    const auto fill = [&](uint32_t stage) {  // past k_end, with zeros
        PanelA::copy(stage, a, k_copy, k_end);
        PanelB::copy(stage + kPanelB, b, k_copy, k_end);
        commit_copies();
        k_copy += Tile::kDepth;
    };
#pragma unroll 1
    for (uint32_t stage = first_stage; stage != ring_end; stage += Tile::kStageBytes) fill(stage);
    wait_for_copies<Tile::kStages - 1>();
    __syncthreads();

    uint32_t stage = first_stage;
    Fragments<Tile, PanelA, PanelB, OperandB::kAlongK> fragments[2];
    fragments[0].load(stage, stage + kPanelB, 0);
#pragma unroll 1
    for (int k = k_begin; k < k_end; k += Tile::kDepth) {
#pragma unroll
        for (int step = 1; step < Tile::kSteps; step++) {
            fragments[step % 2].load(stage, stage + kPanelB, step);
            fragments[(step - 1) % 2].multiply_into(sums);
        }
        // The one barrier of a stage. Past it, the next stage has arrived, and what is left of this one
        // is in every warp's registers, so it can be filled again while they multiply.
        wait_for_copies<Tile::kStages - 2>();
        __syncthreads();
        const uint32_t spent = stage;
        stage = stage + Tile::kStageBytes == ring_end ? first_stage : stage + Tile::kStageBytes;
        fragments[0].load(stage, stage + kPanelB, 0);
        fill(spent);
        fragments[1].multiply_into(sums);
    }
    wait_for_copies<0>();
    __syncthreads();  // the ring is free again
}

// Hands every pair of neighbouring sums to the epilogue, once. The whole block calls it.
template <class Tile, class Epilogue>
__device__ __forceinline__ void finish(const Sums<Tile>& sums, const Epilogue& epilogue) {
    constexpr int kAcross = Sums<Tile>::kAcross, kFragments = Sums<Tile>::kDown * kAcross;
    const int lane = threadIdx.x % 32;
    const auto emit = [&](int f, float4 sum) {
        const int row = Tile::warp_row() + f / kAcross * 16 + lane / 4;
        const int col = Tile::warp_col() + f % kAcross * 8 + lane % 4 * 2;
        epilogue(row, col, sum.x, sum.y);
        epilogue(row + 8, col, sum.z, sum.w);
    };
#pragma unroll
    for (int f = 0; f < kFragments; f++) {
        const float(&c)[4] = sums.fragment[f / kAcross][f % kAcross];
        const float4 sum = make_float4(c[0], c[1], c[2], c[3]);
        if constexpr (Tile::kWarpsK == 1) {
            emit(f, sum);
        } else {
            ring()[f * Tile::kThreads + threadIdx.x] = sum;
        }
    }
    if constexpr (Tile::kWarpsK > 1) {  // the warps that took turns add up what they hold
        constexpr int kThreadsPerTurn = Tile::kThreads / Tile::kWarpsK;
        __syncthreads();
        for (int f = Tile::warp_turn(); f < kFragments; f += Tile::kWarpsK) {
            float4 sum = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
#pragma unroll
            for (int turn = 0; turn < Tile::kWarpsK; turn++) {
                const float4 part = ring()[f * Tile::kThreads + turn * kThreadsPerTurn + threadIdx.x % kThreadsPerTurn];
                sum = make_float4(sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w);
            }
            emit(f, sum);
        }
        __syncthreads();
    }
}

// finish() into a matrix. Memory is written in sectors of 32 bytes, and writing part of one is slow.
// Four lanes hold 32 bytes of a row, which is just right for most tiles. The others pass through
// shared memory, so that each warp can write along a row from one sector boundary to another.
template <class Tile>
__device__ __forceinline__ void store(const Sums<Tile>& sums, const Store& to) {
    const bool on_sectors = reinterpret_cast<uintptr_t>(to.data) % 32 == 0 && to.stride % 8 == 0;
    if (on_sectors && to.rows >= Tile::kRows && to.cols >= Tile::kCols) {
        return finish(sums, [&](int row, int col, float first, float second) {
            to.write_pair(row, col, first, second);
        });
    }
    constexpr int kPitch = Tile::kCols + 8;  // spreads a fragment's rows over the banks
    constexpr int kUsedByFinish = Tile::kWarpsK == 1 ? 0 : Tile::kWarpsK * Tile::kRows * Tile::kCols;
    static_assert(4 * (kUsedByFinish + Tile::kRows * kPitch) <= Tile::kSharedBytes);
    float* staged = reinterpret_cast<float*>(ring()) + kUsedByFinish;
    finish(sums, [&](int row, int col, float first, float second) {
        *reinterpret_cast<float2*>(staged + row * kPitch + col) = make_float2(first, second);
    });
    __syncthreads();
    const int rows = min(to.rows, Tile::kRows);
    const unsigned cols = min(to.cols, Tile::kCols);
#pragma unroll 4
    for (int row = threadIdx.x / 32; row < rows; row += Tile::kThreads / 32) {
        float* line = to.data + ptrdiff_t(row) * to.stride;
        const int first_col = int(threadIdx.x % 32) - int(reinterpret_cast<uintptr_t>(line) / 4 % 8);
#pragma unroll
        for (int i = 0; i < Tile::kCols + 7; i += 32) {
            const int col = first_col + i;
            if (unsigned(col) < cols) line[col] = staged[row * kPitch + col];
        }
    }
    __syncthreads();
}

}  // namespace tf32

#endif
