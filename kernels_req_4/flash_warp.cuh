// One warp's share of flash attention: its queries, their scores against one tile of keys, and the
// online softmax. All of it stays in registers, and four neighbouring lanes share each row.
#ifndef FLASH_WARP_CUH
#define FLASH_WARP_CUH

#include <cmath>
#include <cstdint>

#include "flash_tile.cuh"

namespace flash {

__device__ __forceinline__ float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

// The warp has kBands bands of 16 queries. Each fragment of K and V that it loads serves all of them.
template <class Operands, int kBands, int kKeys>
struct WarpRows {
    using Element = typename Operands::Element;
    static constexpr int kDepth = Operands::kDepth;

    uint32_t queries[kBands][kSlab / kDepth][4];
    float scores[kBands][kKeys / 8][4];
    float output[kBands][kSlab / 8][4] = {};  // not yet divided by the total
    float largest[kBands][2];                 // of the visible scores so far
    float total[kBands][2] = {};              // of this lane's weights so far
    int first_query;

    __device__ explicit WarpRows(int first) : first_query(first) {
#pragma unroll
        for (auto& pair : largest) pair[0] = pair[1] = -INFINITY;
    }

    // A lane has two rows of each band, `half` 0 and 1, and two of every 8 columns from column() on.
    __device__ int query(int band, int half) const { return first_query + 16 * band + 8 * half + threadIdx.x % 32 / 4; }
    __device__ static int column() { return threadIdx.x % 4 * 2; }

    __device__ void load_queries(HeadMatrix<const Element> q, int first_channel) {
        const int own_channel = first_channel + threadIdx.x % 4 * (kDepth / 8);
#pragma unroll
        for (int band = 0; band < kBands; band++)
#pragma unroll
            for (int step = 0; step < kSlab / kDepth; step++)
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const int row = query(band, i % 2), channel = own_channel + step * kDepth + i / 2 * (kDepth / 2);
                    const uint32_t word = q.has(row, channel) ? *reinterpret_cast<const uint32_t*>(q.at(row, channel)) : 0;
                    queries[band][step][i] = Operands::round(word);
                }
    }

    __device__ void clear_scores() {
#pragma unroll
        for (auto& band : scores)
#pragma unroll
            for (auto& sums : band) sums[0] = sums[1] = sums[2] = sums[3] = 0.0f;
    }

    // scores += Q K^T
    template <class Tile>
    __device__ void add_scores(const Tile& keys) {
#pragma unroll
        for (int step = 0; step < kSlab / kDepth; step += 2)
#pragma unroll
            for (int n = 0; n < kKeys / 8; n++) {
                uint32_t b[4];
                keys.load_transposed(b, 8 * n, step * kDepth);
#pragma unroll
                for (int band = 0; band < kBands; band++) {
                    Operands::mma(scores[band][n], queries[band][step], b[0], b[1]);
                    Operands::mma(scores[band][n], queries[band][step + 1], b[2], b[3]);
                }
            }
    }

    __device__ void hide_later_keys(int first_key) {
#pragma unroll
        for (int band = 0; band < kBands; band++)
#pragma unroll
            for (int n = 0; n < kKeys / 8; n++)
#pragma unroll
                for (int i = 0; i < 4; i++)
                    if (first_key + 8 * n + column() + i % 2 > query(band, i / 2)) scores[band][n][i] = -INFINITY;
    }

    // Turns each score into the weight 2^(scale * (score - largest)), and brings the earlier sums to the
    // new maximum. Every query sees key 0, so from the first tile on that maximum is finite.
    __device__ void weigh_scores(float scale) {
#pragma unroll
        for (int band = 0; band < kBands; band++)
#pragma unroll
            for (int half = 0; half < 2; half++) {
                float top = largest[band][half];
#pragma unroll
                for (auto& sums : scores[band]) top = fmaxf(top, fmaxf(sums[2 * half], sums[2 * half + 1]));
                top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
                top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));

                const float shrink = power_of_two((largest[band][half] - top) * scale);
                largest[band][half] = top;
                total[band][half] *= shrink;
#pragma unroll
                for (int i = 2 * half; i < 2 * half + 2; i++) {
#pragma unroll
                    for (auto& sums : output[band]) sums[i] *= shrink;
#pragma unroll
                    for (auto& sums : scores[band]) {
                        sums[i] = power_of_two(fmaf(sums[i], scale, -top * scale));
                        total[band][half] += sums[i];
                    }
                }
            }
    }

    // output += weights V
    template <class Tile>
    __device__ void add_values(const Tile& values) {
#pragma unroll
        for (int key = 0; key < kKeys; key += kDepth) {
            uint32_t weights[kBands][4];
#pragma unroll
            for (int band = 0; band < kBands; band++) Operands::pack_weights(weights[band], &scores[band][key / 8]);
#pragma unroll
            for (int n = 0; n < kSlab / 8; n += 2) {
                uint32_t b[4];
                Operands::template load_values<Tile::kPitch>(b, &values.data[key][8 * n]);
#pragma unroll
                for (int band = 0; band < kBands; band++) {
                    Operands::mma(output[band][n], weights[band], b[0], b[1]);
                    Operands::mma(output[band][n + 1], weights[band], b[2], b[3]);
                }
            }
        }
    }

    __device__ void store(HeadMatrix<Element> out, int first_channel) const {
        const bool in_pairs = (reinterpret_cast<uintptr_t>(out.data) / sizeof(Element) | out.channels) % 2 == 0;
#pragma unroll
        for (int band = 0; band < kBands; band++)
#pragma unroll
            for (int half = 0; half < 2; half++) {
                float sum = total[band][half];
                sum += __shfl_xor_sync(~0u, sum, 1);
                sum += __shfl_xor_sync(~0u, sum, 2);
                const float share = __fdividef(1.0f, sum);
#pragma unroll
                for (int n = 0; n < kSlab / 8; n++) {
                    const int row = query(band, half), channel = first_channel + 8 * n + column();
                    const float2 pair{output[band][n][2 * half] * share, output[band][n][2 * half + 1] * share};
                    if (in_pairs) {
                        if (out.has(row, channel)) Operands::store_pair(out.at(row, channel), pair);
                    } else {
                        if (out.has(row, channel)) Operands::store(out.at(row, channel), pair.x);
                        if (out.has(row, channel + 1)) Operands::store(out.at(row, channel + 1), pair.y);
                    }
                }
            }
    }
};

}  // namespace flash

#endif
