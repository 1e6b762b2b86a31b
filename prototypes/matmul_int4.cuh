// FP16 activations times int4 weights, with a scale per group of weights and FP32 sums.
//
// With few rows, a matmul takes as long as reading its weights, and int4 quarters those bytes. No
// weight is used twice, so shared memory would not help: each lane loads 32 weights of a row
// straight into registers, expands them to FP16 there and feeds them to the tensor cores.
//
// A dot product may take its k in any order, if both operands agree. So a lane's 32 adjacent k fill
// whichever slots of the mma that lane owns, and the activations are arranged to match. Each 16 of
// them look up their own scale, which is why a group may be smaller than a step along K.
#ifndef PROTOTYPES_MATMUL_INT4_CUH
#define PROTOTYPES_MATMUL_INT4_CUH

#include <cuda_fp16.h>

#include <cstdint>

#include "split.cuh"

namespace prototypes {

// out = inp * W^T, where W[n][k] = (code[n][k] - 8) * scales[n][k / group_size], rounded to FP16.
struct Int4Matmul {
    __half* out;            // (m, n)
    const __half* inp;      // (m, k)
    const uint8_t* codes;   // (n, k / 2): 0..15, the even k in a byte's low four bits
    const __half* scales;   // (n, k / group_size)
    int m, n, k, group_size;
};

namespace quantized {

constexpr int tile_rows = 16, tile_cols = 32, tile_floats = tile_rows * tile_cols;
constexpr int lane_k = 32, warp_k = 4 * lane_k;
constexpr int warps = 4, block_k = warps * warp_k;  // the warps stand side by side along K
constexpr int fragments = tile_cols / 8, blocks_per_sm = 5;

// One warp adds a (16 x 16) times b (16 x 8) to c (16 x 8).
__device__ __forceinline__ void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Weights number i and i + 4 of a word's eight. As an FP16 number, the bits 0x6400 | code are
// 1024 + code, so no integer conversion is needed.
__device__ __forceinline__ uint32_t expand(uint32_t word, int i, __half scale) {
    const uint32_t bits = (word >> 4 * i & 0x000f000f) | 0x64006400;
    const __half2 centred = __hsub2(reinterpret_cast<const __half2&>(bits), __float2half2_rn(1024 + 8));
    const __half2 weights = __hmul2(centred, __half2half2(scale));
    return reinterpret_cast<const uint32_t&>(weights);
}

// Activations number i and i + 4 of eight, to match.
__device__ __forceinline__ uint32_t pair_up(uint4 eight, int i) {
    return __byte_perm(i < 2 ? eight.x : eight.y, i < 2 ? eight.z : eight.w, i % 2 ? 0x7632 : 0x5410);
}

// What a lane holds of one step: 32 k of two activation rows, and of one weight row per fragment.
struct Step {
    uint4 inp[2][4] = {};
    uint4 codes[fragments] = {};
    __half scales[fragments][2] = {};

    // Rows past the edge repeat the last one. Their sums are never written.
    __device__ void load(const Int4Matmul& p, int row, int col, int k) {
        const int groups = p.k / p.group_size, group = k / p.group_size;
#pragma unroll
        for (int f = 0; f < fragments; f++) {
            const size_t n = min(col + 8 * f, p.n - 1);
            codes[f] = __ldcs(reinterpret_cast<const uint4*>(p.codes + (n * p.k + k) / 2));
            scales[f][0] = p.scales[n * groups + group];
            scales[f][1] = p.scales[n * groups + group + (p.group_size < lane_k)];
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const size_t m = min(row + 8 * half, p.m - 1);
#pragma unroll
            for (int w = 0; w < 4; w++) inp[half][w] = __ldg(reinterpret_cast<const uint4*>(p.inp + m * p.k + k) + w);
        }
    }

    __device__ void multiply_into(float (&sums)[fragments][4]) const {
#pragma unroll
        for (int w = 0; w < 4; w++)
#pragma unroll
            for (int i = 0; i < 4; i += 2) {
                const uint32_t a[4] = {pair_up(inp[0][w], i), pair_up(inp[1][w], i),
                                       pair_up(inp[0][w], i + 1), pair_up(inp[1][w], i + 1)};
#pragma unroll
                for (int f = 0; f < fragments; f++) {
                    const uint32_t words[4] = {codes[f].x, codes[f].y, codes[f].z, codes[f].w};
                    const __half scale = scales[f][w / 2];
                    mma(sums[f], a, expand(words[w], i, scale), expand(words[w], i + 1, scale));
                }
            }
    }
};

// Grid: (tiles, slices of K)
__global__ void __launch_bounds__(32 * warps, blocks_per_sm) matmul_kernel(Int4Matmul p, int slice_k) {
    const int warp = threadIdx.x / 32, quad = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    const int row_tiles = ceil_div(p.m, tile_rows);
    const int first_row = blockIdx.x % row_tiles * tile_rows, first_col = blockIdx.x / row_tiles * tile_cols;
    const int k_begin = blockIdx.y * slice_k, k_end = min(p.k, k_begin + slice_k);

    float sums[fragments][4] = {};
    for (int k = k_begin + warp * warp_k; k < k_end; k += block_k) {
        Step step;
        if (k + member * lane_k < k_end) step.load(p, first_row + quad, first_col + quad, k + member * lane_k);
        step.multiply_into(sums);
    }

    __shared__ float per_warp[warps][tile_rows][tile_cols + 8];  // 8 more spread the rows over the banks
#pragma unroll
    for (int f = 0; f < fragments; f++)
#pragma unroll
        for (int e = 0; e < 4; e++) per_warp[warp][quad + e / 2 * 8][8 * f + 2 * member + e % 2] = sums[f][e];
    __syncthreads();

    const auto write = [&](int row, int col, float sum) {
        if (first_row + row < p.m && first_col + col < p.n)
            p.out[static_cast<size_t>(first_row + row) * p.n + first_col + col] = __float2half_rn(sum);
    };
    for (int i = threadIdx.x; i < tile_floats; i += 32 * warps) {
        float sum = 0.0f;
#pragma unroll
        for (int w = 0; w < warps; w++) sum += per_warp[w][i / tile_cols][i % tile_cols];
        if (gridDim.y == 1) write(i / tile_cols, i % tile_cols, sum);
        else partial_tile<tile_rows, tile_cols>(blockIdx.y)[i] = sum;
    }
    if (gridDim.y > 1) add_slices<tile_rows, tile_cols>(write);
}

}  // namespace quantized

// K is cut into at most `slices`; zero chooses enough to fill the GPU.
static inline Refusal matmul_int4(const Int4Matmul& p, int slices = 0) {
    using namespace quantized;
    if (Refusal refusal = check_sizes(p.m, p.n, p.k, slices)) return refusal;
    const int g = p.group_size;
    if (g != 16 && g != 32 && g != 64 && g != 128 && g != p.k)
        return "unsupported group size; use 16, 32, 64, 128 or K";
    if (p.k % lane_k != 0 || p.k % g != 0) return "K must be a multiple of 32 and of the group size; pad it";
    if ((reinterpret_cast<uintptr_t>(p.inp) | reinterpret_cast<uintptr_t>(p.codes)) % 16 != 0)
        return "activations and codes must be 16-byte aligned; give each its own allocation";

    const int tiles = ceil_div(p.m, tile_rows) * ceil_div(p.n, tile_cols);
    const int slice_k = warp_k * steps_per_slice(slices, ceil_div(p.k, warp_k), tiles, tile_floats, blocks_per_sm);
    matmul_kernel<<<dim3(tiles, ceil_div(p.k, slice_k)), 32 * warps>>>(p, slice_k);
    cudaCheck(cudaGetLastError());
    return nullptr;
}

}  // namespace prototypes

#endif
