// One decode step of attention: each head's new query against the cache, in one launch.
//
// The step reads every cached key and value once and does little with them, so memory sets its pace. A
// team of 16 lanes reads a key's row in one request, and has several keys and values under way at once.
// When batch * heads is too small to occupy the GPU, several blocks split a head's keys, and the last
// to finish merges their results.
#ifndef CACHE_DECODE_CUH
#define CACHE_DECODE_CUH

#include <algorithm>
#include <cmath>

#include "../utils/cuda_utils.cuh"
#include "cache_layout.cuh"

namespace kv {

constexpr int kTeamLanes = kSlab / 4, kTeams = 16, kDecodeThreads = kTeams * kTeamLanes;
constexpr int kKeysAtOnce = 4;         // for each team
constexpr int kKeysPerSplit = 128;     // fewer take less time to read than their results take to merge
constexpr int kMostSplitBlocks = 512;  // in a launch that splits the keys

// With -rdc=true a shuffle may be a function call, and a third block's registers are needed for that.
#ifdef __CUDACC_RDC__
constexpr int kBlocksPerSm = 2;
#else
constexpr int kBlocksPerSm = 3;
#endif

// A softmax-weighted sum over some of the keys, for four channels. Each weight is exp(score - largest).
struct alignas(16) Partial {
    float4 sum;
    float largest, total;

    __device__ static Partial empty() { return {{}, -INFINITY, 0.0f}; }

    __device__ void raise_largest(float score) {
        if (score <= largest) return;
        const float shrink = expf(largest - score);
        sum = {sum.x * shrink, sum.y * shrink, sum.z * shrink, sum.w * shrink};
        total *= shrink;
        largest = score;
    }

    // Adds one key, or another partial sum with its own total. `largest` must be at least the score.
    __device__ void add(float score, float4 values, float their_total = 1.0f) {
        const float weight = score == -INFINITY ? 0.0f : expf(score - largest);
        add_scaled(sum, weight, values);
        total += weight * their_total;
    }
};

// Where the blocks of a split head leave their results, and how many of them have done so.
static __device__ Partial split_results[kMostSplitBlocks][kTeamLanes];
static __device__ unsigned finished_splits[kMostSplitBlocks];

// The teams' partial sums as one, in a fixed order. Only team 0 gets the result.
__device__ __forceinline__ Partial merge_teams(Partial own) {
    __shared__ Partial of_team[kTeams][kTeamLanes];
    const int team = threadIdx.x / kTeamLanes, lane = threadIdx.x % kTeamLanes;
    of_team[team][lane] = own;
    __syncthreads();
    Partial merged = Partial::empty();
    if (team > 0) return merged;
#pragma unroll
    for (const auto& one : of_team) merged.largest = fmaxf(merged.largest, one[lane].largest);
#pragma unroll
    for (const auto& one : of_team) merged.add(one[lane].largest, one[lane].sum, one[lane].total);
    return merged;
}

__device__ __forceinline__ float team_sum(float value) {
#pragma unroll
    for (int lanes = kTeamLanes / 2; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
    return value;
}

// Grid: (heads, splits, slabs of output channels). The cache holds `position` tokens, and gets the new one.
// kWide is for heads of more than one slab.
template <bool kWide>
__global__ void __launch_bounds__(kDecodeThreads, kWide ? 1 : kBlocksPerSm)
    decode_attention_kernel(Tokens tokens, Layer cache, int position, float scale) {
    const int head = blockIdx.x, split = blockIdx.y, splits = gridDim.y;
    const int team = threadIdx.x / kTeamLanes, lane = threadIdx.x % kTeamLanes;
    const int out_channel = (kWide ? blockIdx.z * kSlab : 0) + 4 * lane;
    const Rows q = tokens.input(head, 0), keys = cache.keys(head), values = cache.values(head);
    const float4 query = q.load(0, 4 * lane);

    // `first_slab` is this lane's part of the key's first slab. GPT-2's heads have no other.
    const auto score_of = [&](float4 first_slab, Rows rows, int row) {
        float sum = dot(query, first_slab);
        for (int channel = kSlab + 4 * lane; kWide && channel < q.channels; channel += kSlab)
            sum += dot(q.load(0, channel), rows.load(row, channel));
        return scale * team_sum(sum);
    };

    Partial partial = Partial::empty();
    const int end = position * (split + 1) / splits;
    for (int first = position * split / splits; first < end; first += kTeams * kKeysAtOnce) {
        float4 key_parts[kKeysAtOnce], value_parts[kKeysAtOnce];
        float scores[kKeysAtOnce], largest = -INFINITY;
#pragma unroll
        for (int i = 0; i < kKeysAtOnce; i++) {
            const int key = min(first + i * kTeams + team, end - 1);
            key_parts[i] = keys.load_aligned(key, 4 * lane);
            value_parts[i] = values.load_aligned(key, out_channel);
        }
#pragma unroll
        for (int i = 0; i < kKeysAtOnce; i++) {
            const int key = first + i * kTeams + team;
            const float score = score_of(key_parts[i], keys, min(key, end - 1));
            scores[i] = key < end ? score : -INFINITY;
            largest = fmaxf(largest, scores[i]);
        }
        partial.raise_largest(largest);
#pragma unroll
        for (int i = 0; i < kKeysAtOnce; i++) partial.add(scores[i], value_parts[i]);
    }
    // One team adds the new token. No block reads it from the cache, so none has to wait for the stores.
    if (split == 0 && threadIdx.x < 32) {
        const Rows new_key = tokens.input(head, 1);
        const float4 key = new_key.load(0, out_channel), value = tokens.input(head, 2).load(0, out_channel);
        const float score = score_of(kWide ? new_key.load(0, 4 * lane) : key, new_key, 0);
        if (team == 0) {
            partial.raise_largest(score);
            partial.add(score, value);
            keys.store_aligned(position, out_channel, key);
            values.store_aligned(position, out_channel, value);
        }
    }
    partial = merge_teams(partial);

    if (splits > 1) {
        const int output = blockIdx.z * gridDim.x + head;
        if (team == 0) {
            split_results[output * splits + split][lane] = partial;
            __threadfence();
        }
        __syncthreads();
        // atomicInc wraps round to zero, which leaves the count ready for the next launch.
        const bool is_last = threadIdx.x == 0 && atomicInc(&finished_splits[output], splits - 1) == splits - 1;
        if (!__syncthreads_or(is_last)) return;
        __threadfence();
        partial = merge_teams(team < splits ? split_results[output * splits + team][lane] : Partial::empty());
    }
    if (team == 0) tokens.output(head).store(0, out_channel, partial.sum, partial.total);
}

// The blocks that keep the GPU's memory busy. This is `static`, so that two builds in one process stay apart.
static inline int blocks_wanted() {
    static int sms = 0;
    if (sms == 0) {
        int device = 0;
        cudaCheck(cudaGetDevice(&device));
        cudaCheck(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device));
    }
    return std::min(2 * sms, kMostSplitBlocks);
}

// Each team of the last block reads one split's result, so there are at most kTeams splits.
static inline void decode(const Tokens& tokens, Layer cache, int position) {
    const int heads = tokens.batch * tokens.heads, slabs = CEIL_DIV(tokens.head_size, kSlab);
    const int splits = std::min({blocks_wanted() / (heads * slabs), CEIL_DIV(position, kKeysPerSplit), kTeams});
    const dim3 grid(heads, std::max(1, splits), slabs);
    const float scale = 1.0f / sqrtf(tokens.head_size);
    if (slabs > 1) decode_attention_kernel<true><<<grid, kDecodeThreads>>>(tokens, cache, position, scale);
    else decode_attention_kernel<false><<<grid, kDecodeThreads>>>(tokens, cache, position, scale);
    cudaCheck(cudaGetLastError());
}

}  // namespace kv

#endif
