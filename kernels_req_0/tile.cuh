// One block's tile of a product C = A * B in FP32, by joint shared-memory and register tiling.
//
//   block   walks along K in steps. Each step stages a slab of A and one of B in shared memory, so
//           a value read from global memory serves a whole row or column of the tile.
//   warp    owns a rectangle of the tile, with its lanes in an 8 x 4 grid. Lanes in a row or column
//           of that grid read the same shared words, which the hardware broadcasts.
//   thread  keeps a small tile of sums in registers, made of 4 x 4 patches. For each k it reads a
//           column of A and a row of B with 16-byte loads, and adds their outer product.
//
// Both levels run ahead of the arithmetic. Shared memory is a ring of stages, into which later slabs
// are copied while this one is multiplied; and the registers are double-buffered, so the next k's
// column and row are read while this k's are in use.
//
// A small tile has work for only one or two warps, unless each thread's tile shrinks and its reuse
// with it. So a block may have several teams of warps, which take turns at the k of each slab and add
// up their sums in shared memory at the end. One block still does all of K for its tile.
#ifndef TILE_CUH
#define TILE_CUH

#include <algorithm>

#include "loaders.cuh"

namespace tiling {

constexpr int lane_rows = 8, lane_cols = 4;

// A block's tile, a thread's tile, the teams, the k in one step, and the stages of the ring.
template <int Rows, int Cols, int ThreadRows, int ThreadCols, int Teams, int Depth, int Stages, int BlocksPerSM>
struct Tile {
    static constexpr int rows = Rows, cols = Cols, depth = Depth, stages = Stages;
    static constexpr int thread_rows = ThreadRows, thread_cols = ThreadCols;
    static constexpr int warp_rows = lane_rows * ThreadRows, warp_cols = lane_cols * ThreadCols;
    static constexpr int teams = Teams, team_threads = (Rows / ThreadRows) * (Cols / ThreadCols);
    static constexpr int threads = Teams * team_threads;
    static constexpr int blocks_per_sm = BlocksPerSM;  // bounds the registers of a thread
    static constexpr int stage_floats = Depth * (Rows + 4 + Cols + 4);
    static constexpr int shared_bytes = 4 * std::max(Stages * stage_floats, Teams > 1 ? Teams * Rows * Cols : 0);
    static_assert(shared_bytes <= 99 * 1024, "the most that an A40 grants a block");
    static_assert(8 % Teams == 0, "all teams must find a turn's k stored alike");
    static_assert(ThreadRows % 4 == 0 && ThreadCols % 4 == 0, "threads work on 4 x 4 patches");
    static_assert(Rows % warp_rows == 0 && Cols % warp_cols == 0, "warps must cover the tile");
};

__device__ __forceinline__ float4* shared_memory() {
    extern __shared__ float4 tiling_shared[];
    return tiling_shared;
}

// One thread's share of the tile. Its patches lie a lane grid apart, so that the lanes of a warp
// read adjacent words of a slab and write adjacent words of the output.
template <typename Shape>
struct ThreadTile {
    static constexpr int rows = Shape::thread_rows, cols = Shape::thread_cols;

    float sum[rows][cols] = {};
    int team;
    int row, col;  // of the first patch, within the tile

    __device__ ThreadTile() {
        constexpr int warps_across = Shape::cols / Shape::warp_cols;
        const int warp = threadIdx.x % Shape::team_threads / 32, lane = threadIdx.x % 32;
        team = Shape::teams == 1 ? 0 : threadIdx.x / Shape::team_threads;
        // Each four lanes form a 2 x 2 square. Shared memory serves 16-byte loads faster when such
        // neighbours ask for the same words.
        row = warp / warps_across * Shape::warp_rows + 4 * (lane / (2 * lane_cols) * 2 + lane % 2);
        col = warp % warps_across * Shape::warp_cols + 4 * (lane / 2 % lane_cols);
    }

    template <int Count>
    __device__ static void read(float (&values)[Count], const float* first, int lanes, int swap) {
#pragma unroll
        for (int n = 0; n < Count; n += 4) {
            const float4 four = *reinterpret_cast<const float4*>(first + n * lanes);
            values[n + (0 ^ swap)] = four.x;
            values[n + (1 ^ swap)] = four.y;
            values[n + (2 ^ swap)] = four.z;
            values[n + (3 ^ swap)] = four.w;
        }
    }

    // Goes down one column and up the next. Each multiply-add then shares an operand with the one
    // before, which saves a read of the register file.
    __device__ void add_outer_product(const float (&a)[rows], const float (&b)[cols]) {
#pragma unroll
        for (int j = 0; j < cols; j++)
#pragma unroll
            for (int n = 0; n < rows; n++) {
                const int i = j % 2 ? rows - 1 - n : n;
                sum[i][j] += a[i] * b[j];
            }
    }

    // Adds A * B over k < K. The whole block calls this together, once.
    template <typename LoaderA, typename LoaderB>
    __device__ void multiply(LoaderA a, LoaderB b, int K) {
        constexpr int depth = Shape::depth, turns = depth / Shape::teams;
        constexpr int stage_floats = Shape::stage_floats, b_start = depth * LoaderA::pitch;
        constexpr int last_stage = (Shape::stages - 1) * stage_floats;
        float* const ring = reinterpret_cast<float*>(shared_memory());
        float a_column[2][rows], b_row[2][cols];
        int reading = 0, filling = 0;  // where those two stages start in the ring
        int filling_k = 0;

        const auto start_copies = [&](int part, int parts) {
            constexpr int passes = LoaderA::passes + LoaderB::passes;
#pragma unroll
            for (int pass = 0; pass < passes; pass++) {
                if (pass * parts / passes != part) continue;
                if (pass < LoaderA::passes) a.copy(ring + filling, filling_k, pass);
                else b.copy(ring + filling + b_start, filling_k, pass - LoaderA::passes);
            }
        };
        const auto wait_for_oldest_stage = [] {
            wait_for_copies<Shape::stages - 2>();
            __syncthreads();
        };
        const auto read_operands = [&](int turn) {
            const int first_k = turn * Shape::teams, k = first_k + team;
            const float *a_slab = ring + reading, *b_slab = a_slab + b_start;
            read(a_column[turn % 2], a_slab + k * LoaderA::pitch + row, lane_rows, LoaderA::swap(first_k));
            read(b_row[turn % 2], b_slab + k * LoaderB::pitch + col, lane_cols, LoaderB::swap(first_k));
        };

#pragma unroll 1
        for (; filling < last_stage; filling += stage_floats, filling_k += depth) {
            start_copies(0, 1);
            commit_copies();
        }
        wait_for_oldest_stage();
        read_operands(0);
#pragma unroll 1
        for (int done = 0; done < K; done += depth) {
#pragma unroll
            for (int turn = 0; turn < turns; turn++) {
                if (turn == turns - 1) {
                    // The step's one barrier: the next stage has arrived, and this one has been read.
                    commit_copies();
                    wait_for_oldest_stage();
                    filling = reading;
                    reading = reading == last_stage ? 0 : reading + stage_floats;
                    filling_k += depth;
                }
                read_operands((turn + 1) % turns);
                if (turn % 2 == 0) start_copies(turn / 2, turns / 2);  // a few at a time, between the arithmetic
                add_outer_product(a_column[turn % 2], b_row[turn % 2]);
            }
        }
        wait_for_copies<0>();
        if constexpr (Shape::teams > 1) share_sums();
    }

    // The sums of row i, columns j to j + 3 of this thread, and of its like in each other team.
    __device__ float4& shared_sums(int i, int j, int of_team) const {
        const int four = (i * cols + j) / 4 * Shape::teams + of_team;
        return shared_memory()[four * Shape::team_threads + threadIdx.x % Shape::team_threads];
    }

    __device__ void share_sums() const {
        __syncthreads();  // the ring is no longer in use
#pragma unroll
        for (int i = 0; i < rows; i++)
#pragma unroll
            for (int j = 0; j < cols; j += 4)
                shared_sums(i, j, team) = make_float4(sum[i][j], sum[i][j + 1], sum[i][j + 2], sum[i][j + 3]);
        __syncthreads();
    }

    // Adds the finished sums of row i, columns j to j + 3 to `total`.
    __device__ void add_sums(float (&total)[4], int i, int j) const {
#pragma unroll
        for (int t = 0; t < Shape::teams; t++) {
            const float4 part = Shape::teams > 1 ? shared_sums(i, j, t)
                                                 : make_float4(sum[i][j], sum[i][j + 1], sum[i][j + 2], sum[i][j + 3]);
            total[0] += part.x;
            total[1] += part.y;
            total[2] += part.z;
            total[3] += part.w;
        }
    }

    // Writes sum + bias to the tile that starts at (first_row, first_col), with the widest stores
    // that the output's alignment allows. `bias` may be null.
    __device__ void write(Output out, int first_row, int first_col, const float* bias) const {
        const bool fours = out.aligned_to(4), pairs = out.aligned_to(2);
#pragma unroll
        for (int j = 0; j < cols; j += 4) {
            const int c = first_col + col + j * lane_cols, count = out.cols - c;
            float shift[4];
#pragma unroll
            for (int n = 0; n < 4; n++) shift[n] = bias && n < count ? bias[c + n] : 0.0f;
#pragma unroll
            for (int i = 0; i < rows; i++) {
                const int r = first_row + row + i / 4 * 4 * lane_rows + i % 4;
                if (r >= out.rows || (j / 4 * rows + i) % Shape::teams != team) continue;  // the teams share the writing
                float v[4] = {shift[0], shift[1], shift[2], shift[3]};
                add_sums(v, i, j);
                float* target = out.at(r, c);
                // __stwb is a plain store that the compiler will not merge with the other branches.
                if (fours && count >= 4) {
                    __stwb(reinterpret_cast<float4*>(target), make_float4(v[0], v[1], v[2], v[3]));
                } else if (pairs && count >= 4) {
                    __stwb(reinterpret_cast<float2*>(target), make_float2(v[0], v[1]));
                    __stwb(reinterpret_cast<float2*>(target + 2), make_float2(v[2], v[3]));
                } else {
#pragma unroll
                    for (int n = 0; n < 4; n++)
                        if (n < count) target[n] = v[n];
                }
            }
        }
    }
};

}  // namespace tiling

#endif
