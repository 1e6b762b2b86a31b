// One layer's keys and values in FP16, as (batch x heads, K or V, position, channel).
#ifndef FP16_CACHE_CUH
#define FP16_CACHE_CUH

#include <cuda_runtime.h>

namespace fastest {

constexpr int kHeadSize = 64;                    // GPT-2's, in all four sizes
constexpr int kPiecesPerRow = kHeadSize / 8;     // of 16 bytes
constexpr float kScoreScale = 1.44269504f / 8;  // log2(e) / sqrt(kHeadSize), for exponentials of base 2

struct LayerCache {
    uint4* data;
    int positions;

    static size_t pieces(int heads, int positions) { return size_t(heads) * 2 * positions * kPiecesPerRow; }

    // `head` counts through batch x heads.
    __device__ uint4* key(int head, int position) const {
        return data + (size_t(head) * 2 * positions + position) * kPiecesPerRow;
    }
    __device__ uint4* value(int head, int position) const { return key(head, positions + position); }
};

}  // namespace fastest

#endif
