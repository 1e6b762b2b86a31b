// Products at FP32's accuracy from FP16 tensor cores (sm_80 and up).
//
// A float is split into two halves, x = high + low, which together keep at least 22 of its 24 bits.
// Then x y = low_x high_y + high_x low_y + high_x high_y, but for a term of at most 2^-22 x y. FP16 has
// little range, so each group of values is first scaled by a power of two, which rounds nothing.
#ifndef WINDOW_HALVES_CUH
#define WINDOW_HALVES_CUH

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

namespace window {

// Four floats, as the two registers of an mma operand in each of the two parts.
struct alignas(16) Halves {
    uint32_t high[2], low[2];
};

__device__ __forceinline__ Halves split(float4 values, float scale) {
    const float2 pairs[2] = {{values.x * scale, values.y * scale}, {values.z * scale, values.w * scale}};
    Halves result;
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const __half2 high = __float22half2_rn(pairs[i]);
        const __half2 low = __floats2half2_rn(pairs[i].x - __low2float(high), pairs[i].y - __high2float(high));
        memcpy(&result.high[i], &high, sizeof high);
        memcpy(&result.low[i], &low, sizeof low);
    }
    return result;
}

// Exact for a power of two: it negates the exponent.
__device__ __forceinline__ float reciprocal(float power) {
    return __uint_as_float((254u << 23) - __float_as_uint(power));
}

// The power of two in units of which the largest of the warp's values lies in [2^14, 2^15). A value
// down to 2^-17 of that one keeps all 22 bits, and a smaller one is off by at most 2^-39 of it.
template <int kCount>
__device__ __forceinline__ float common_unit(const float4 (&values)[kCount]) {
    float largest = 0x1p-112f;  // which keeps the unit a normal number
#pragma unroll
    for (const float4& v : values)
        largest = fmaxf(largest, fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))));
#pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, lanes));
    return __uint_as_float(((__float_as_uint(largest) >> 23) - 14) << 23);
}

// sums (16 x 8) += a (16 x 16) times b (16 x 8). With g = lane / 4 and t = lane % 4, a lane has
//   of a, in rows g (`upper`) and g + 8 (`lower`), and of b, in column g: k = 2t, 2t + 1, 2t + 8, 2t + 9;
//   of the sums: columns 2t and 2t + 1 in row g, and then in row g + 8.
__device__ __forceinline__ void mma(float (&sums)[4], const uint32_t (&upper)[2], const uint32_t (&lower)[2],
                                    const uint32_t (&b)[2]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(b[0]), "r"(b[1]));
}

// product (16 x 8) = a (16 x 16 kSteps) times b, where b_at(step) gives that step's fragment.
//
// A tensor core truncates after each addition. The two small terms have a sum of their own, so that
// they cause no truncation of the large one.
template <int kSteps, class Fragments>
__device__ __forceinline__ void multiply(float (&product)[4], const Halves (&a)[kSteps][2], Fragments b_at) {
    float large[4] = {}, small[4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; step++) {
        const Halves b = b_at(step);
        mma(small, a[step][0].low, a[step][1].low, b.high);
        mma(large, a[step][0].high, a[step][1].high, b.high);
        mma(small, a[step][0].high, a[step][1].high, b.low);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) product[i] = large[i] + small[i];
}

}  // namespace window

#endif
