// Windowed attention in plain FP32, for heads of any size: a warp for each query of each head.
#ifndef WINDOW_PLAIN_CUH
#define WINDOW_PLAIN_CUH

#include <cmath>

#include "../utils/cuda_utils.cuh"

namespace window {

constexpr int kReach = 128;  // query t sees keys t - kReach to t

struct Problem {
    float* out;  // (batch, tokens, heads, head_size)
    float* qkv;  // (batch, tokens, 3, heads, head_size)
    int batch, tokens, heads, head_size;

    // The first token's query (part 0), key (1) or value (2), and its output.
    __device__ float* input(int sequence, int head, int part) const {
        return qkv + ((size_t(sequence) * tokens * 3 + part) * heads + head) * head_size;
    }
    __device__ float* output(int sequence, int head) const {
        return out + (size_t(sequence) * tokens * heads + head) * head_size;
    }
};

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
    return value;
}

constexpr int kPlainWarps = 8;

// The lanes share out the channels. A block's queries are neighbours, which find their keys in L1.
__global__ void __launch_bounds__(32 * kPlainWarps) plain_window_kernel(Problem p, float scale) {
    __shared__ float weights_of_warp[kPlainWarps][kReach + 1];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, blocks_per_head = CEIL_DIV(p.tokens, kPlainWarps);
    const int token = blockIdx.x % blocks_per_head * kPlainWarps + warp;
    const int head = blockIdx.x / blocks_per_head % p.heads, sequence = blockIdx.x / blocks_per_head / p.heads;
    if (token >= p.tokens) return;

    const size_t channels = p.heads * p.head_size, stride = 3 * channels;
    const int first = max(0, token - kReach), count = token - first + 1;
    const float* query = p.input(sequence, head, 0) + token * stride;
    const float* keys = p.input(sequence, head, 1) + first * stride;
    const float* values = p.input(sequence, head, 2) + first * stride;
    float* weights = weights_of_warp[warp];

    float largest = -INFINITY, total = 0.0f;
    for (int key = 0; key < count; key++) {
        float score = 0.0f;
        for (int c = lane; c < p.head_size; c += 32) score += query[c] * keys[key * stride + c];
        score = warp_sum(score);
        largest = fmaxf(largest, score);
        if (lane == key % 32) weights[key] = score;
    }
    for (int key = lane; key < count; key += 32) total += weights[key] = exp2f((weights[key] - largest) * scale);
    total = warp_sum(total);
    __syncwarp();

    for (int c = lane; c < p.head_size; c += 32) {
        float sum = 0.0f;
        for (int key = 0; key < count; key++) sum += weights[key] * values[key * stride + c];
        p.output(sequence, head)[token * channels + c] = sum / total;
    }
}

}  // namespace window

#endif
