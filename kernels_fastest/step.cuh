// The two ends of a pass: tokens to embeddings, and logits to the next tokens.
//
// A generation step reads its request from pinned host memory and writes its answer there, so one graph
// serves every position and has no copy in it.
#ifndef STEP_CUH
#define STEP_CUH

#include <cmath>
#include <cstdint>

#include "queue.cuh"

namespace fastest {

struct alignas(16) Step {
    int position;  // of the first token
    float temperature;
    uint32_t seed;
};

// One block for each token. It also leaves the request on the device for the later kernels.
static __global__ void encoder_kernel(float4* residual, const int* tokens, const float4* wte, const float4* wpe, int T,
                                      const Step* request, Step* on_device) {
    const size_t token = tokens[blockIdx.x];
    const Step step = request ? *request : Step{};
    const int quads = blockDim.x, position = step.position + blockIdx.x % T;
    const float4 a = wte[token * quads + threadIdx.x], b = wpe[position * quads + threadIdx.x];
    residual[size_t(blockIdx.x) * quads + threadIdx.x] = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
    if (blockIdx.x == 0 && threadIdx.x == 0) *on_device = step;
}

// `request` is null for a pass from position 0 that chooses no token.
static inline void encoder(Queue queue, float* residual, const int* tokens, const float* wte, const float* wpe, int B,
                           int T, int C, const Step* request, Step* on_device) {
    launch<encoder_kernel>(queue.in_order(), {dim3(B * T), C / 4}, reinterpret_cast<float4*>(residual), tokens,
                           reinterpret_cast<const float4*>(wte), reinterpret_cast<const float4*>(wpe), T, request,
                           on_device);
}

// What the blocks of one sequence have found so far. It is all zeros between launches.
struct Ballot {
    unsigned long long best;
    unsigned finished_blocks;
};

// The largest of logit / temperature + this noise is a sample from the softmax (the Gumbel-max trick).
__device__ inline float gumbel_noise(uint32_t seed, uint32_t index) {
    uint64_t bits = (uint64_t(seed) << 32 | index) * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93ull;
    bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93ull;
    const float uniform = (uint32_t(bits >> 32) + 0.5f) * 0x1p-32f;
    // The winners come from the smallest values, where a float is finest.
    return -__logf(-log1pf(-fminf(uniform, 0x1.fffffep-1f)));
}

// Orders as the scores do, and among equal scores puts the lowest token on top.
__device__ inline unsigned long long ranked(float score, int token) {
    const uint32_t bits = __float_as_uint(score);
    return uint64_t(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~uint32_t(token);
}

constexpr int kNoToken = -1;  // the choice among logits that are NaN or infinite
constexpr int kSamplingThreads = 256, kQuadsPerSampler = 4;

// Grid: (parts of the vocabulary, sequences). The last block of a sequence announces its token.
static __global__ void __launch_bounds__(kSamplingThreads)
    sample_kernel(int* next, Ballot* ballots, const float* logits, int vocab, int padded_vocab, const Step* step) {
    __shared__ unsigned long long of_warp[kSamplingThreads / 32];
    wait_for_inputs();
    const auto first_token = [](int i) {
        return 4 * ((blockIdx.x * kQuadsPerSampler + i) * kSamplingThreads + threadIdx.x);
    };
    const float* row = logits + size_t(blockIdx.y) * padded_vocab;
    const Step asked = *step;
    float4 quads[kQuadsPerSampler];
#pragma unroll
    for (int i = 0; i < kQuadsPerSampler; i++)
        quads[i] = first_token(i) < vocab ? __ldcg(reinterpret_cast<const float4*>(row + first_token(i))) : float4{};

    unsigned long long best = 0;
#pragma unroll
    for (int i = 0; i < 4 * kQuadsPerSampler; i++) {
        const float4 quad = quads[i / 4];
        const int token = first_token(i / 4) + i % 4;
        float score = i % 4 == 0 ? quad.x : i % 4 == 1 ? quad.y : i % 4 == 2 ? quad.z : quad.w;
        if (asked.temperature > 0) score += asked.temperature * gumbel_noise(asked.seed, blockIdx.y * vocab + token);
        if (token < vocab) best = max(best, ranked(score, token));
    }
#pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) best = max(best, __shfl_xor_sync(~0u, best, lanes));
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = best;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (const unsigned long long other : of_warp) best = max(best, other);

    Ballot& ballot = ballots[blockIdx.y];
    atomicMax(&ballot.best, best);
    __threadfence();
    if (atomicInc(&ballot.finished_blocks, gridDim.x - 1) < gridDim.x - 1) return;  // the last wraps it round to 0
    __threadfence();
    best = atomicExch(&ballot.best, 0);
    const bool is_finite = ranked(-INFINITY, 0) < best && best < ranked(INFINITY, vocab);
    next[blockIdx.y] = is_finite ? int(~uint32_t(best)) : kNoToken;
}

// next (B) from logits (B, padded_vocab).
static inline void sample(Queue queue, int* next, Ballot* ballots, const float* logits, int B, int vocab,
                          int padded_vocab, const Step* step) {
    const dim3 grid(ceil_div(vocab, 4 * kQuadsPerSampler * kSamplingThreads), B);
    launch<sample_kernel>(queue, {grid, kSamplingThreads}, next, ballots, logits, vocab, padded_vocab, step);
}

}  // namespace fastest

#endif
