// Attention for one new token of each sequence: a block for each head, and a team of 8 lanes for each key.
//
// The cache is from earlier steps, so its first keys and values are loaded before the wait for the query.
#ifndef ATTENTION_DECODE_CUH
#define ATTENTION_DECODE_CUH

#include <cfloat>

#include "../kernels_req_4/flash_warp.cuh"
#include "fp16_cache.cuh"
#include "fp16_format.cuh"
#include "queue.cuh"
#include "step.cuh"

namespace fastest {

// A lane's eight channels of a query, key or value.
struct Channels {
    float values[8] = {};

    Channels() = default;
    __device__ explicit Channels(uint4 halves) {
        const uint32_t words[] = {halves.x, halves.y, halves.z, halves.w};
#pragma unroll
        for (int i = 0; i < 4; i++) values[2 * i] = unpack(words[i]).x, values[2 * i + 1] = unpack(words[i]).y;
    }
};

// A softmax-weighted sum over some of the keys. Each weight is 2^(score - largest).
struct WeightedSum {
    Channels sum;
    float largest = -FLT_MAX, total = 0.0f;

    __device__ void raise_largest(float score) {
        const float shrink = flash::power_of_two(largest - score);
#pragma unroll
        for (float& value : sum.values) value *= shrink;
        total *= shrink;
        largest = score;
    }

    __device__ void add(float score, const Channels& value) {
        const float weight = flash::power_of_two(score - largest);
#pragma unroll
        for (int i = 0; i < 8; i++) sum.values[i] = fmaf(weight, value.values[i], sum.values[i]);
        total += weight;
    }

    // Afterwards each of the warp's four teams has the sum of all four.
    __device__ void merge_teams() {
        const float of_two = fmaxf(largest, __shfl_xor_sync(~0u, largest, 8));
        raise_largest(fmaxf(of_two, __shfl_xor_sync(~0u, of_two, 16)));
#pragma unroll
        for (int lanes = 8; lanes < 32; lanes *= 2) {
#pragma unroll
            for (float& value : sum.values) value += __shfl_xor_sync(~0u, value, lanes);
            total += __shfl_xor_sync(~0u, total, lanes);
        }
    }
};

__device__ __forceinline__ float team_dot(const Channels& a, const Channels& b) {
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < 8; i++) sum = fmaf(a.values[i], b.values[i], sum);
#pragma unroll
    for (int lanes = 1; lanes < kPiecesPerRow; lanes *= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    return sum;
}

// Merges the warps' sums, and writes the head's 64 channels.
template <int kWarps>
__device__ __forceinline__ void store_head(__half* out, WeightedSum own) {
    __shared__ float2 sums[kWarps][kHeadSize / 2], largest_and_total[kWarps];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    own.merge_teams();
    if (lane < kPiecesPerRow) {
#pragma unroll
        for (int i = 0; i < 4; i++) sums[warp][4 * lane + i] = {own.sum.values[2 * i], own.sum.values[2 * i + 1]};
    }
    if (lane == 0) largest_and_total[warp] = {own.largest, own.total};
    __syncthreads();
    if (warp > 0) return;
    float largest = -FLT_MAX, total = 0.0f;
    float2 sum{};
#pragma unroll
    for (const float2& of_warp : largest_and_total) largest = fmaxf(largest, of_warp.x);
#pragma unroll
    for (int w = 0; w < kWarps; w++) {
        const float weight = flash::power_of_two(largest_and_total[w].x - largest);
        total = fmaf(weight, largest_and_total[w].y, total);
        sum = {fmaf(weight, sums[w][lane].x, sum.x), fmaf(weight, sums[w][lane].y, sum.y)};
    }
    Fp16::store_pair(out + 2 * lane, {__fdividef(sum.x, total), __fdividef(sum.y, total)});
}

// `step` is read before the wait. It is the encoder's, for which an earlier kernel has waited.
template <int kWarps, int kKeysPerTeam, int kBlocksPerSm>
__global__ void __launch_bounds__(32 * kWarps, kBlocksPerSm)
    fp16_decode_attention_kernel(__half* out, const __half* qkv, LayerCache cache, const Step* step, int heads) {
    constexpr int kTeams = 32 * kWarps / kPiecesPerRow, kRound = kTeams * kKeysPerTeam;
    const int head = blockIdx.x, team = threadIdx.x / kPiecesPerRow, piece = threadIdx.x % kPiecesPerRow;
    const int position = step->position;  // at least 1

    struct Round {
        uint4 keys[kKeysPerTeam], values[kKeysPerTeam];
    };
    const auto load = [&](int first) {
        Round round;
#pragma unroll
        for (int i = 0; i < kKeysPerTeam; i++) {
            const int key = min(first + i * kTeams + team, position - 1);  // a repeated one gets no weight
            round.keys[i] = __ldcg(cache.key(head, key) + piece);
            round.values[i] = __ldcg(cache.value(head, key) + piece);
        }
        return round;
    };
    Round coming = load(0);
    wait_for_inputs();
    const int own_row = head / heads * 3 * heads + head % heads;
    const uint4* own = reinterpret_cast<const uint4*>(qkv) + own_row * kPiecesPerRow + piece;
    const uint4 new_key = __ldcg(own + heads * kPiecesPerRow), new_value = __ldcg(own + 2 * heads * kPiecesPerRow);
    const Channels query(__ldcg(own));

    WeightedSum seen;
    for (int first = 0; first <= position; first += kRound) {
        Round round = coming;
        if (first + kRound < position) coming = load(first + kRound);
        float scores[kKeysPerTeam], largest = seen.largest;
#pragma unroll
        for (int i = 0, key = first + team; i < kKeysPerTeam; i++, key += kTeams) {
            if (key == position) round.keys[i] = new_key, round.values[i] = new_value;
            const float score = kScoreScale * team_dot(query, Channels(round.keys[i]));
            scores[i] = key <= position ? score : -INFINITY;
            largest = fmaxf(largest, scores[i]);
        }
        seen.raise_largest(largest);
#pragma unroll
        for (int i = 0; i < kKeysPerTeam; i++) seen.add(scores[i], Channels(round.values[i]));
    }
    if (team == kTeams - 1) cache.key(head, position)[piece] = new_key, cache.value(head, position)[piece] = new_value;
    store_head<kWarps>(out + head * kHeadSize, seen);
}

// out (B, C) from qkv (B, 3, C) and the cache, which gains the new keys and values.
static inline void decode_attention(Queue queue, __half* out, const __half* qkv, LayerCache cache, const Step* step,
                                    int B, int heads) {
    const dim3 grid(B * heads);
#ifdef __CUDACC_RDC__  // a shuffle is then a function call, which would make the tighter kernels spill
    launch<fp16_decode_attention_kernel<8, 4, 1>>(queue, {grid, 32 * 8}, out, qkv, cache, step, heads);
#else
    if (B * heads <= tf32::device().sms)
        return launch<fp16_decode_attention_kernel<16, 4, 1>>(queue, {grid, 32 * 16}, out, qkv, cache, step, heads);
    launch<fp16_decode_attention_kernel<8, 3, 3>>(queue, {grid, 32 * 8}, out, qkv, cache, step, heads);
#endif
}

}  // namespace fastest

#endif
