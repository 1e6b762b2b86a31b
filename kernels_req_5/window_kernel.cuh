// Windowed attention in one kernel. A warp takes a chunk of 16 queries, which between them see nine
// chunks of keys. It keeps all of those scores in registers, so the softmax needs no second pass.
#ifndef WINDOW_KERNEL_CUH
#define WINDOW_KERNEL_CUH

#include <cmath>

#include "../utils/cuda_utils.cuh"
#include "window_chunks.cuh"
#include "window_halves.cuh"
#include "window_plain.cuh"

namespace window {

constexpr int kSeen = kReach / kChunk + 1;  // the chunks of keys that a chunk of queries sees

// A warp's scores against its keys, and then its softmax weights. Four neighbouring lanes share a row.
struct WarpWindow {
    float scores[kSeen][2][4];  // by chunk, by half of the chunk, and then as mma's sums

    // scores = Q K^T
    template <class Chunks>
    __device__ void compute_scores(const float4 (&q)[kFragments], const Chunks& keys) {
        const float query_unit = common_unit(q);
        Halves queries[kFragments / 2][2];
#pragma unroll
        for (int i = 0; i < kFragments; i++) queries[i / 2][i % 2] = split(q[i], reciprocal(query_unit));
#pragma unroll
        for (int chunk = 0; chunk < kSeen; chunk++) {
            const float unit = query_unit * keys.units[warp() + chunk];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                float product[4];
                multiply(product, queries, [&](int step) { return keys.template fragment<KeyLayout>(warp() + chunk, 2 * step + half); });
#pragma unroll
                for (int i = 0; i < 4; i++) scores[chunk][half][i] = product[i] * unit;
            }
        }
    }

    // Row r sees the first chunk from column r on, and the last up to column r. Chunks from before the
    // sequence's start are hidden whole.
    __device__ void hide_unseen_keys(int first_query) {
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int row = g + i % 4 / 2 * 8, column = i / 4 * 8 + 2 * t + i % 2;
            if (column < row) scores[0][i / 4][i % 4] = -INFINITY;
            if (column > row) scores[kSeen - 1][i / 4][i % 4] = -INFINITY;
        }
        if (first_query >= kReach) return;
#pragma unroll
        for (int chunk = 0; chunk < kSeen - 1; chunk++)
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (first_query + chunk * kChunk < kReach) scores[chunk][i / 4][i % 4] = -INFINITY;
    }

    // Turns each score into 2^(scale * (score - largest)), and returns the sums of rows g and g + 8.
    __device__ float2 exponentiate(float scale) {
        float totals[2] = {};
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float largest = -INFINITY;
#pragma unroll
            for (auto& chunk : scores)
#pragma unroll
                for (auto& sums : chunk) largest = fmaxf(largest, fmaxf(sums[2 * row], sums[2 * row + 1]));
            largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1));
            largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 2));
#pragma unroll
            for (auto& chunk : scores) {
                float total = 0.0f;
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    float& score = chunk[i / 2][2 * row + i % 2];
                    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(score) : "f"((score - largest) * scale));
                    total += score;
                }
                totals[row] += total;
            }
            totals[row] += __shfl_xor_sync(~0u, totals[row], 1);
            totals[row] += __shfl_xor_sync(~0u, totals[row], 2);
        }
        return {totals[0], totals[1]};
    }

    // Writes weights V / totals. Each chunk of V has its own unit, so its weights are scaled by that
    // unit over the largest one, and then up into FP16's range.
    template <class Chunks, class Rows>
    __device__ void store_output(Rows out, int first_query, const Chunks& values, float2 totals) const {
        constexpr float range = 0x1p15f;
        float unit = 0.0f;
#pragma unroll
        for (int chunk = 0; chunk < kSeen; chunk++) unit = fmaxf(unit, values.units[warp() + chunk]);
        Halves weights[kSeen][2];
#pragma unroll
        for (int chunk = 0; chunk < kSeen; chunk++) {
            const float scale = values.units[warp() + chunk] * reciprocal(unit) * range;
            const auto &left = scores[chunk][0], &right = scores[chunk][1];
            weights[chunk][0] = split({left[0], left[1], right[0], right[1]}, scale);
            weights[chunk][1] = split({left[2], left[3], right[2], right[3]}, scale);
        }
        const float shares[2] = {__fdividef(unit, totals.x * range), __fdividef(unit, totals.y * range)};
#pragma unroll
        for (int group = 0; group < kFragments / 4; group++) {
            float sums[4][4];
#pragma unroll
            for (int j = 0; j < 4; j++)
                multiply(sums[j], weights, [&](int chunk) { return values.template fragment<ValueLayout>(warp() + chunk, 4 * group + j); });
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int quad = 8 * group + ValueLayout::quad_of(lane() % 4 * 2 + i % 2);
                const float share = shares[i / 2];
                out.store(first_query + lane() / 4 + i / 2 * 8, quad,
                          {sums[0][i] * share, sums[1][i] * share, sums[2][i] * share, sums[3][i] * share});
            }
        }
    }
};

// A tile is a chunk of queries for each warp. It sees its own tokens' keys, and as many before them.
constexpr int kWarps = kReach / kChunk, kTileTokens = kWarps * kChunk;
using BlockChunks = SharedChunks<2 * kWarps>;

// One warp's view of a tile of the head blockIdx.x. Tiles are counted through the whole batch.
template <int kWidth>
struct Tile {
    int sequence, first_query;

    __device__ Tile(const Problem& p, unsigned index) {
        const unsigned per_sequence = CEIL_DIV(p.tokens, kTileTokens);
        sequence = index / per_sequence;
        first_query = index % per_sequence * kTileTokens + warp() * kChunk;
    }

    __device__ HeadRows<kWidth> input(const Problem& p, int part) const {
        return {p.input(sequence, blockIdx.x, part), p.tokens, 3 * p.heads * kHeadSize};
    }
    __device__ HeadRows<kWidth> output(const Problem& p) const {
        return {p.output(sequence, blockIdx.x), p.tokens, p.heads * kHeadSize};
    }

    __device__ void load_queries(ChunkFloats& floats, const Problem& p) const {
        input(p, 0).load_queries(floats, first_query);
    }
    // This warp's two chunks of the block's K (part 1) or V (2).
    __device__ void load_chunks(ChunkFloats (&floats)[2], const Problem& p, int part) const {
        input(p, part).load_lines(floats[0], first_query - kReach);
        input(p, part).load_lines(floats[1], first_query);
    }
};

template <class Layout>
__device__ __forceinline__ void share_chunks(BlockChunks& chunks, const ChunkFloats (&floats)[2]) {
    chunks.store<Layout>(warp(), floats[0]);
    chunks.store<Layout>(kWarps + warp(), floats[1]);
}

// Grid: (heads, blocks that share a head's tiles). An SM has registers for one block only, so the block
// hides its own loads: V arrives while the scores are computed, and the next K while V is used.
template <int kWidth>
__global__ void __launch_bounds__(32 * kWarps, 1) windowed_attention_kernel(Problem p, float scale) {
    extern __shared__ __align__(16) unsigned char window_memory[];
    auto& chunks = *reinterpret_cast<BlockChunks*>(window_memory);

    ChunkFloats queries, coming[2];
    Tile<kWidth> tile(p, blockIdx.y);
    tile.load_chunks(coming, p, 1);
    for (unsigned next_index = blockIdx.y + gridDim.y;; next_index += gridDim.y) {
        tile.load_queries(queries, p);
        share_chunks<KeyLayout>(chunks, coming);
        tile.load_chunks(coming, p, 2);
        __syncthreads();

        WarpWindow rows;
        rows.compute_scores(queries, chunks);
        rows.hide_unseen_keys(tile.first_query);
        const float2 totals = rows.exponentiate(scale);
        __syncthreads();  // V takes K's place

        share_chunks<ValueLayout>(chunks, coming);
        const Tile<kWidth> next(p, next_index);
        const bool has_next = next.sequence < p.batch;
        if (has_next) next.load_chunks(coming, p, 1);
        __syncthreads();
        rows.store_output(tile.output(p), tile.first_query, chunks, totals);
        if (!has_next) return;
        __syncthreads();  // and the next K takes V's
        tile = next;
    }
}

}  // namespace window

#endif
