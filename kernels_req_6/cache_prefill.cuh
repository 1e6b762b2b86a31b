// Causal attention over whole sequences in FP32, which can fill the cache on its way.
//
// A block takes 64 queries of one head and walks over the keys as far as the diagonal, 32 at a time,
// with an online softmax. A team of 8 lanes shares four queries; each lane has four of their keys, and
// eight channels of their outputs.
#ifndef CACHE_PREFILL_CUH
#define CACHE_PREFILL_CUH

#include <cmath>

#include "../utils/cuda_utils.cuh"
#include "cache_layout.cuh"

namespace kv {

struct Prefill {
    static constexpr int kThreads = 128, kLanes = 8, kTeams = kThreads / kLanes;
    static constexpr int kOwn = 4;  // a lane's queries, and its keys
    static constexpr int kQueries = kTeams * kOwn, kKeys = kLanes * kOwn;
    static constexpr int kQuads = kSlab / 4;  // float4s in a row of a tile

    // With a spare float4 in each row, the rows that a warp reads together lie in different banks.
    float4 queries[kQueries][kQuads + 1], keys[kKeys][kQuads + 1], values[kKeys][kQuads + 1];
    float4 weights[kKeys][kTeams + 1];  // each of a team's four queries

    // Rows from `end_row` on become zeros.
    template <int kRows>
    __device__ static void stage(float4 (&tile)[kRows][kQuads + 1], Rows rows, int first_row, int end_row, int first_channel) {
        const int quad = threadIdx.x % kQuads, channel = first_channel + 4 * quad;
#pragma unroll
        for (int down = 0; down < kRows; down += kThreads / kQuads) {
            const int row = down + threadIdx.x / kQuads;
            tile[row][quad] = first_row + row < end_row ? rows.load(first_row + row, channel) : float4{};
        }
    }

    // Copies a tile to the cache. Each thread reads just what it has staged, so this needs no barrier.
    __device__ static void keep(const float4 (&tile)[kKeys][kQuads + 1], Rows rows, int first_row, int end_row, int first_channel) {
        const int quad = threadIdx.x % kQuads;
        for (int row = threadIdx.x / kQuads; row < min(kKeys, end_row - first_row); row += kThreads / kQuads)
            rows.store_aligned(first_row + row, first_channel + 4 * quad, tile[row][quad]);
    }
};

template <class Combine>
__device__ __forceinline__ float across_team(float value, Combine combine) {
#pragma unroll
    for (int lanes = Prefill::kLanes / 2; lanes > 0; lanes /= 2) value = combine(value, __shfl_xor_sync(~0u, value, lanes));
    return value;
}

// Grid: (heads, tiles of queries, slabs of output channels). The last queries see the most keys, so they
// start first. If cache.data is not null, each block stores the keys and values of its own tokens there.
__global__ void __launch_bounds__(Prefill::kThreads) prefill_attention_kernel(Tokens tokens, Layer cache, float scale) {
    constexpr int kOwn = Prefill::kOwn, kLanes = Prefill::kLanes, kTeams = Prefill::kTeams;
    __shared__ Prefill tiles;
    const int head = blockIdx.x, first_query = (gridDim.y - 1 - blockIdx.y) * Prefill::kQueries;
    const int team = threadIdx.x / kLanes, lane = threadIdx.x % kLanes, out_channel = blockIdx.z * kSlab;
    const int end = min(tokens.count, first_query + Prefill::kQueries);
    const Rows q = tokens.input(head, 0), k = tokens.input(head, 1), v = tokens.input(head, 2);

    float4 sums[kOwn][2] = {};
    float largest[kOwn] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY}, totals[kOwn] = {};
    for (int first_key = 0; first_key < end; first_key += Prefill::kKeys) {
        float scores[kOwn][kOwn] = {};
        for (int channel = 0; channel < tokens.head_size; channel += kSlab) {
            __syncthreads();
            if (first_key == 0 || tokens.head_size > kSlab) Prefill::stage(tiles.queries, q, first_query, end, channel);
            Prefill::stage(tiles.keys, k, first_key, end, channel);
            if (channel == out_channel) {
                Prefill::stage(tiles.values, v, first_key, end, channel);
                if (cache.data && first_key >= first_query) {
                    Prefill::keep(tiles.keys, cache.keys(head), first_key, end, channel);
                    Prefill::keep(tiles.values, cache.values(head), first_key, end, channel);
                }
            }
            __syncthreads();
#pragma unroll 4
            for (int quad = 0; quad < Prefill::kQuads; quad++)
#pragma unroll
                for (int i = 0; i < kOwn; i++)
#pragma unroll
                    for (int j = 0; j < kOwn; j++)
                        scores[i][j] = dot(tiles.queries[team + i * kTeams][quad], tiles.keys[lane + j * kLanes][quad], scores[i][j]);
        }

        // Every query sees key 0, so from the first tile on its largest score is finite.
#pragma unroll
        for (int i = 0; i < kOwn; i++) {
            float top = largest[i];
#pragma unroll
            for (int j = 0; j < kOwn; j++) {
                if (first_key + lane + j * kLanes > first_query + team + i * kTeams) scores[i][j] = -INFINITY;
                top = fmaxf(top, scores[i][j]);
            }
            top = across_team(top, [](float a, float b) { return fmaxf(a, b); });
            const float shrink = expf(scale * (largest[i] - top));
            largest[i] = top;
            totals[i] *= shrink;
#pragma unroll
            for (float4& sum : sums[i]) sum = {sum.x * shrink, sum.y * shrink, sum.z * shrink, sum.w * shrink};
#pragma unroll
            for (float& score : scores[i]) totals[i] += score = expf(scale * (score - top));
        }
#pragma unroll
        for (int j = 0; j < kOwn; j++)
            tiles.weights[lane + j * kLanes][team] = {scores[0][j], scores[1][j], scores[2][j], scores[3][j]};
        __syncwarp();  // a team reads only its own weights

#pragma unroll 8
        for (int key = 0; key < Prefill::kKeys; key++) {
            const float4 four = tiles.weights[key][team];
            const float weights[kOwn] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int i = 0; i < kOwn; i++)
#pragma unroll
                for (int half = 0; half < 2; half++) add_scaled(sums[i][half], weights[i], tiles.values[key][lane + half * kLanes]);
        }
    }

    const Rows out = tokens.output(head);
#pragma unroll
    for (int i = 0; i < kOwn; i++) {
        const float total = across_team(totals[i], [](float a, float b) { return a + b; });
        const int query = first_query + team + i * kTeams;
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (query < end) out.store(query, out_channel + 4 * (lane + half * kLanes), sums[i][half], total);
    }
}

inline void prefill(const Tokens& tokens, Layer cache) {
    const dim3 grid(tokens.batch * tokens.heads, CEIL_DIV(tokens.count, Prefill::kQueries), CEIL_DIV(tokens.head_size, kSlab));
    prefill_attention_kernel<<<grid, Prefill::kThreads>>>(tokens, cache, 1.0f / sqrtf(tokens.head_size));
    cudaCheck(cudaGetLastError());
}

}  // namespace kv

#endif
