// Where a head's rows lie: among the model's activations, and in the cache.
#ifndef CACHE_LAYOUT_CUH
#define CACHE_LAYOUT_CUH

#include <cuda_runtime.h>

#include <cstddef>

#include "../utils/cuda_utils.cuh"

// attention_forward is not told the model's sizes, so these two must match it.
#ifndef KV_CACHE_LAYERS
#define KV_CACHE_LAYERS 12
#endif
#ifndef KV_CACHE_POSITIONS
#define KV_CACHE_POSITIONS 1024
#endif

namespace kv {

// The channels that the kernels take at once: all of a GPT-2 head. A narrower head is padded with zeros.
constexpr int kSlab = 64;

__device__ __forceinline__ float dot(float4 a, float4 b, float sum = 0.0f) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

__device__ __forceinline__ void add_scaled(float4& sum, float weight, float4 values) {
    sum = {fmaf(weight, values.x, sum.x), fmaf(weight, values.y, sum.y), fmaf(weight, values.z, sum.z),
           fmaf(weight, values.w, sum.w)};
}

// One head's Q, K, V or output, with a row for each token. Each access is to four channels; those past
// the head's end read as zero, and are not written.
struct Rows {
    float* data;
    int channels, stride;

    __device__ float* at(int row, int channel) const { return data + size_t(row) * stride + channel; }

    // These two are for the cache. The activations may be only 4-byte aligned.
    __device__ float4 load_aligned(int row, int channel) const {
        return channel < channels ? *reinterpret_cast<const float4*>(at(row, channel)) : float4{};
    }
    __device__ void store_aligned(int row, int channel, float4 values) const {
        if (channel < channels) *reinterpret_cast<float4*>(at(row, channel)) = values;
    }

    __device__ float4 load(int row, int channel) const {
        const auto one = [&](int i) { return channel + i < channels ? at(row, channel)[i] : 0.0f; };
        return {one(0), one(1), one(2), one(3)};
    }
    // Stores sum / total.
    __device__ void store(int row, int channel, float4 sum, float total) const {
        const float sums[4] = {sum.x, sum.y, sum.z, sum.w};
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (channel + i < channels) at(row, channel)[i] = __fdividef(sums[i], total);
    }
};

// The tokens of one call. `head` counts through batch * heads.
struct Tokens {
    float* out;  // (batch, count, heads, head_size)
    float* qkv;  // (batch, count, 3, heads, head_size)
    int batch, count, heads, head_size;

    // Part 0 is Q, 1 is K and 2 is V.
    __device__ Rows input(int head, int part) const {
        const size_t first = (size_t(head / heads) * count * 3 + part) * heads + head % heads;
        return {qkv + first * head_size, head_size, 3 * heads * head_size};
    }
    __device__ Rows output(int head) const {
        const size_t first = size_t(head / heads) * count * heads + head % heads;
        return {out + first * head_size, head_size, heads * head_size};
    }
};

// One layer of the cache: (batch * heads, 2, positions, pitch). A head's keys are contiguous, so a decode
// step streams them. The pitch is the head's size, padded with zeros to whole 16-byte loads.
struct Layer {
    float* data;
    int pitch;

    static int pitch_for(int head_size) { return CEIL_DIV(head_size, 4) * 4; }
    static size_t floats(const Tokens& tokens) {
        return size_t(tokens.batch) * tokens.heads * 2 * KV_CACHE_POSITIONS * pitch_for(tokens.head_size);
    }

    __device__ Rows keys(int head) const { return matrix(2 * head); }
    __device__ Rows values(int head) const { return matrix(2 * head + 1); }
    __device__ Rows matrix(size_t index) const { return {data + index * KV_CACHE_POSITIONS * pitch, pitch, pitch}; }
};

}  // namespace kv

#endif
