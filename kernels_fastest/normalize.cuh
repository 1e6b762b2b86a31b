// Layernorm from the FP32 residual stream to FP16. Its gain and shift are in the next matmul's weights.
#ifndef NORMALIZE_CUH
#define NORMALIZE_CUH

#include <type_traits>

#include "../kernels_req_3/reduce.cuh"
#include "fp16_format.cuh"
#include "queue.cuh"

namespace fastest {

constexpr int kSmallModelChannels = 768, kMostChannels = 1664;

// A row is kept in registers, so kernels are compiled for GPT-2 124M's width and for the largest.
template <class Use>
static void with_width(int channels, Use use) {
    if (channels <= kSmallModelChannels) return use(std::integral_constant<int, kSmallModelChannels>{});
    use(std::integral_constant<int, kMostChannels>{});
}

// One row, spread over a warp.
template <int kWidth>
struct WarpRow {
    static constexpr int kQuads = kWidth / 128;
    float4 quads[kQuads];

    __device__ static int channel(int i) { return 128 * i + threadIdx.x % 32 * 4; }

    __device__ void load(const float* row, int channels) {
#pragma unroll
        for (int i = 0; i < kQuads; i++)
            quads[i] = channel(i) < channels ? __ldcg(reinterpret_cast<const float4*>(row + channel(i))) : float4{};
    }

    __device__ void store_normalized(__half* out, int channels) {
        const float share = __fdividef(1.0f, channels);
        float sum = 0.0f, squares = 0.0f;
#pragma unroll
        for (const float4& x : quads) sum += (x.x + x.y) + (x.z + x.w);
        const float mean = reduce::warp_sum(sum) * share;
#pragma unroll
        for (int i = 0; i < kQuads; i++) {
            float4& x = quads[i];
            x = {x.x - mean, x.y - mean, x.z - mean, x.w - mean};
            if (channel(i) < channels) squares += (x.x * x.x + x.y * x.y) + (x.z * x.z + x.w * x.w);
        }
        const float scale = rsqrtf(reduce::warp_sum(squares) * share + 1e-5f);
#pragma unroll
        for (int i = 0; i < kQuads; i++) {
            const float4& x = quads[i];
            const uint2 halves{pack(x.x * scale, x.y * scale), pack(x.z * scale, x.w * scale)};
            if (channel(i) < channels) *reinterpret_cast<uint2*>(out + channel(i)) = halves;
        }
    }
};

constexpr int kLayernormWarps = 4;

template <int kWidth>
__global__ void __launch_bounds__(32 * kLayernormWarps)
    fp16_layernorm_kernel(__half* out, const float* inp, int rows, int channels, int stride) {
    wait_for_inputs();
    const size_t row = blockIdx.x * kLayernormWarps + threadIdx.x / 32;
    if (row >= rows) return;
    WarpRow<kWidth> values;
    values.load(inp + row * stride, channels);
    values.store_normalized(out + row * channels, channels);
}

// out (rows, channels) from rows of inp that start every `stride` floats.
static inline void layernorm(Queue queue, __half* out, const float* inp, int rows, int channels, int stride) {
    const Blocks blocks{dim3(ceil_div(rows, kLayernormWarps)), 32 * kLayernormWarps};
    with_width(channels, [&](auto width) {
        launch<fp16_layernorm_kernel<decltype(width)::value>>(queue, blocks, out, inp, rows, channels, stride);
    });
}

}  // namespace fastest

#endif
