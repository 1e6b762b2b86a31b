// How Q, K and V get from global memory into mma fragments, a chunk of 16 tokens at a time.
//
// A warp holds a chunk as eight float4s in each lane. For K and V it splits each float4 into halves and
// stores those in shared memory, where a lane of any warp finds a whole fragment in one 16-byte load.
#ifndef WINDOW_CHUNKS_CUH
#define WINDOW_CHUNKS_CUH

#include <cstdint>

#include "window_halves.cuh"

namespace window {

constexpr int kHeadSize = 64;  // GPT-2's, in all four sizes
constexpr int kChunk = 16;     // tokens
constexpr int kFragments = kChunk * kHeadSize / (32 * 4);
using ChunkFloats = float4[kFragments];

__device__ __forceinline__ int lane() { return threadIdx.x % 32; }
__device__ __forceinline__ int warp() { return threadIdx.x / 32; }

// One head's Q, K, V or output: a row for each token, aligned to kWidth floats. A quad is four channels.
template <int kWidth>
struct HeadRows {
    struct alignas(4 * kWidth) Piece { float floats[kWidth]; };

    float* data;
    int tokens, stride;

    __device__ Piece* at(int token, int quad) const {
        return reinterpret_cast<Piece*>(data + 4 * quad + int64_t(token) * stride);
    }

    // A token outside the sequence reads as the nearest one inside. The mask hides it.
    __device__ float4 load(int token, int quad) const {
        const Piece* from = at(max(0, min(token, tokens - 1)), quad);
        Piece pieces[4 / kWidth];
#pragma unroll
        for (int i = 0; i < 4 / kWidth; i++) pieces[i] = from[i];
        float4 values;
        memcpy(&values, pieces, sizeof values);
        return values;
    }

    __device__ void store(int token, int quad, float4 values) const {
        Piece pieces[4 / kWidth];
        memcpy(pieces, &values, sizeof values);
#pragma unroll
        for (int i = 0; i < 4 / kWidth; i++)
            if (token < tokens) at(token, quad)[i] = pieces[i];
    }

    // No other warp needs these queries, so each lane loads its own fragments; see KeyLayout.
    __device__ void load_queries(ChunkFloats& floats, int first_token) const {
#pragma unroll
        for (int i = 0; i < kFragments; i++) floats[i] = load(first_token + i % 2 * 8 + lane() / 4, i / 2 * 4 + lane() % 4);
    }

    // For K and V, eight lanes load a whole cache line. They take the four tokens of one lane's fragment of V.
    __device__ void load_lines(ChunkFloats& floats, int first_token) const {
#pragma unroll
        for (int i = 0; i < kFragments; i++)
            floats[i] = load(first_token + lane() / 8 * 2 + i % 2 + i / 2 % 2 * 8, i / 4 * 8 + lane() % 8);
    }
};

// A layout says what a lane makes of the floats from load_lines(), where it stores that, and where it finds
// its fragments. Each XOR spreads the eight lanes that access shared memory together over all the banks.

// K's product sums over channels. Fragment 2 * step + half is 16 channels of token 8 * half + g. A lane
// takes a quad of them, since the order of the sum is free if Q agrees.
struct KeyLayout {
    __device__ static int place(int token, int quad) { return token * 16 + (quad ^ token % 2 * 4); }

    __device__ static float4 stored(const ChunkFloats& floats, int i) { return floats[i]; }
    __device__ static int stored_at(int i) { return place(lane() / 8 * 2 + i % 2, lane() % 8) + i / 2 % 2 * 128 + i / 4 * 8; }
    __device__ static int fragment_at(int i) { return place(lane() / 4, i / 2 % 2 * 4 + lane() % 4) + i % 2 * 128 + i / 4 * 8; }
};

// V's product sums over tokens. Column c of fragment 4 * group + j is channel j of quad
// 8 * group + quad_of(c), so that a lane's sums from the four fragments of a group are whole quads.
struct ValueLayout {
    __device__ static int quad_of(int column) { return column / 2 + column % 2 * 4; }
    __device__ static int place(int i, int t, int quad) { return i * 32 + t * 8 + (quad ^ t); }

    __device__ static float4 stored(const ChunkFloats& floats, int i) {
        const auto channel = [&](int token) {
            const float4 quad = floats[i / 4 * 4 + token];
            return i % 4 == 0 ? quad.x : i % 4 == 1 ? quad.y : i % 4 == 2 ? quad.z : quad.w;
        };
        return {channel(0), channel(1), channel(2), channel(3)};
    }
    __device__ static int stored_at(int i) { return place(i, lane() / 8, lane() % 8); }
    __device__ static int fragment_at(int i) { return place(i, lane() % 4, quad_of(lane() / 4)); }
};

// The chunks of K, and later of V, that a block's queries see.
template <int kChunks>
struct SharedChunks {
    Halves halves[kChunks][kFragments * 32];
    float units[kChunks];

    template <class Layout>
    __device__ void store(int chunk, const ChunkFloats& floats) {
        const float unit = common_unit(floats);
        if (lane() == 0) units[chunk] = unit;
#pragma unroll
        for (int i = 0; i < kFragments; i++)
            halves[chunk][Layout::stored_at(i)] = split(Layout::stored(floats, i), reciprocal(unit));
    }

    template <class Layout>
    __device__ Halves fragment(int chunk, int i) const { return halves[chunk][Layout::fragment_at(i)]; }
};

}  // namespace window

#endif
