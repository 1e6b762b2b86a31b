// The matmul for 1 to 32 rows, as in a decode step. It has little arithmetic, so latency sets its pace.
//
// A block takes up to 16 rows and a few columns, and its warps share out k. Weights go straight from
// global memory into mma fragments, before the wait for the kernel that makes the input. A lane loads
// eight neighbouring values of k at once: the order of a sum is free, as long as both operands agree.
#ifndef LINEAR_FEW_ROWS_CUH
#define LINEAR_FEW_ROWS_CUH

#include "linear.cuh"
#include "normalize.cuh"

namespace fastest {

constexpr int kFewRows = 32;
constexpr int kFewRowsOfLogits = 8;  // fewer, as each of some 2,000 blocks normalizes every row again

namespace few_rows {

constexpr int kBlockRows = 16, kChunk = 32;  // a chunk is the values of k in one load of a warp
constexpr int kRowPadding = 32;              // halves, which put neighbouring rows in different banks

// A warp holds kChunks chunks of weights at a time, for each of kGroups groups of 8 columns.
template <int kBlockWarps, int kColumnGroups, int kChunksPerWarp>
struct Shape {
    static constexpr int kWarps = kBlockWarps, kGroups = kColumnGroups, kChunks = kChunksPerWarp;
    static constexpr int kThreads = 32 * kWarps, kCols = 8 * kGroups, kDepth = kWarps * kChunks * kChunk;

    // Where this lane's values of k begin, in chunk i of those from `first` on.
    __device__ static int own_k(int first, int i) {
        return first + (threadIdx.x / 32 * kChunks + i) * kChunk + threadIdx.x % 4 * 8;
    }
};

// For GPT-2 124M each holds all of k at once. They were the quickest of several on an H200.
using WideningShape = Shape<8, 3, 3>;
using WideningTwoHighShape = Shape<8, 6, 3>;  // for rows that take two blocks
using SquareShape = Shape<12, 1, 2>;
using NarrowingShape = Shape<16, 2, 6>;

template <class Shape>
struct Weights {
    uint4 chunks[Shape::kChunks][Shape::kGroups];

    __device__ void load(const Linear& linear, int first_k) {
#pragma unroll
        for (int j = 0; j < Shape::kGroups; j++)
#pragma unroll
            for (int i = 0; i < Shape::kChunks; i++) {
                const int col = blockIdx.x * Shape::kCols + 8 * j + threadIdx.x % 32 / 4, k = Shape::own_k(first_k, i);
                chunks[i][j] = {};
                if (col >= linear.outputs || k >= linear.inputs) continue;
                // Volatile, or the compiler may move it to its first use, after the wait.
                asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                             : "=r"(chunks[i][j].x), "=r"(chunks[i][j].y), "=r"(chunks[i][j].z), "=r"(chunks[i][j].w)
                             : "l"(linear.weight + size_t(col) * linear.inputs + k));
            }
    }
};

// The block's work. prepare() runs once the input exists, and then read(row, k) gives eight halves of it.
template <class Shape, class Epilogue, class Prepare, class Read>
__device__ __forceinline__ void multiply(typename Epilogue::Element* out, const Linear& linear, int rows,
                                         Prepare prepare, Read read) {
    __shared__ float4 partial[Shape::kWarps][Shape::kGroups][32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int col = blockIdx.x * Shape::kCols + 8 * warp + lane % 4 * 2;
    const bool finishes = warp < Shape::kGroups && col < linear.outputs;  // warp j adds up group j

    Weights<Shape> weights;
    weights.load(linear, 0);
    const float2 bias = finishes ? *reinterpret_cast<const float2*>(linear.bias + col) : float2{};
    wait_for_inputs();
    prepare();

    float sums[Shape::kGroups][4];
#pragma unroll
    for (int j = 0; j < Shape::kGroups; j++) {
        sums[j][0] = sums[j][2] = j == warp ? bias.x : 0.0f;
        sums[j][1] = sums[j][3] = j == warp ? bias.y : 0.0f;
    }
    for (int first_k = 0;;) {
        uint4 inputs[Shape::kChunks][2];
#pragma unroll
        for (int i = 0; i < 2 * Shape::kChunks; i++) {
            const int row = lane / 4 + i % 2 * 8, k = Shape::own_k(first_k, i / 2);
            inputs[i / 2][i % 2] = row < rows && k < linear.inputs ? read(row, k) : uint4{};
        }
#pragma unroll
        for (int i = 0; i < Shape::kChunks; i++)
#pragma unroll
            for (int j = 0; j < Shape::kGroups; j++) {
                const uint4 upper = inputs[i][0], lower = inputs[i][1], b = weights.chunks[i][j];
                Fp16::mma(sums[j], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
                Fp16::mma(sums[j], {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
            }
        if ((first_k += Shape::kDepth) >= linear.inputs) break;
        weights.load(linear, first_k);
    }

#pragma unroll
    for (int j = 0; j < Shape::kGroups; j++) partial[warp][j][lane] = {sums[j][0], sums[j][1], sums[j][2], sums[j][3]};
    __syncthreads();
    if (!finishes) return;
    float2 totals[2] = {};
#pragma unroll
    for (const auto& of_warp : partial) {
        const float4 part = of_warp[warp][lane];
        totals[0] = {totals[0].x + part.x, totals[0].y + part.y};
        totals[1] = {totals[1].x + part.z, totals[1].y + part.w};
    }
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int row = lane / 4 + 8 * i;
        if (row >= rows) break;
        auto* to = out + (blockIdx.y * kBlockRows + row) * linear.outputs + col;
        if constexpr (Epilogue::kAdds) {  // nothing else adds to these; an atomic merely saves the wait for a load
            atomicAdd(to, totals[i].x);
            atomicAdd(to + 1, totals[i].y);
        } else if constexpr (kWritesHalves<Epilogue>) {
            *reinterpret_cast<uint32_t*>(to) = Epilogue::word(totals[i].x, totals[i].y);
        } else {
            *reinterpret_cast<float2*>(to) = totals[i];
        }
    }
}

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads)
    matmul_residual_kernel(float* residual, const __half* inp, Linear linear, int all_rows) {
    inp += blockIdx.y * kBlockRows * linear.inputs;
    const auto read = [&](int row, int k) {
        return __ldcg(reinterpret_cast<const uint4*>(inp + size_t(row) * linear.inputs + k));
    };
    multiply<Shape, AddToResidual>(residual, linear, all_rows - blockIdx.y * kBlockRows, [] {}, read);
}

// Every block normalizes its rows for itself, which takes less time than a launch.
template <class Shape, class Epilogue, int kWidth>
__global__ void __launch_bounds__(Shape::kThreads)
    layernorm_matmul_kernel(typename Epilogue::Element* out, const float* residual, Linear linear, int all_rows,
                            int stride) {
    extern __shared__ uint4 normalized_rows[];
    __half* normalized = reinterpret_cast<__half*>(normalized_rows);
    const int channels = linear.inputs, pitch = channels + kRowPadding;
    const int rows = min(kBlockRows, all_rows - int(blockIdx.y) * kBlockRows);
    const auto prepare = [&] {
        constexpr int kRowsPerWarp = ceil_div(kBlockRows, Shape::kWarps);
        const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // tells the compiler that a warp branches as one
        WarpRow<kWidth> own[kRowsPerWarp];
#pragma unroll
        for (int i = 0, row = warp; i < kRowsPerWarp; i++, row += Shape::kWarps)
            if (row < rows) own[i].load(residual + (blockIdx.y * kBlockRows + row) * stride, channels);
#pragma unroll
        for (int i = 0, row = warp; i < kRowsPerWarp; i++, row += Shape::kWarps)
            if (row < rows) own[i].store_normalized(normalized + row * pitch, channels);
        __syncthreads();
    };
    const auto read = [&](int row, int k) { return *reinterpret_cast<const uint4*>(normalized + row * pitch + k); };
    multiply<Shape, Epilogue>(out, linear, rows, prepare, read);
}

template <class Shape>
Blocks blocks_for(const Linear& linear, int rows, int shared_bytes = 0) {
    return {dim3(ceil_div(linear.outputs, Shape::kCols), ceil_div(rows, kBlockRows)), Shape::kThreads, shared_bytes};
}

// residual (rows, linear.outputs) += the product with inp (rows, linear.inputs).
static inline void matmul_residual(Queue queue, float* residual, const __half* inp, const Linear& linear, int rows) {
    const auto launch_as = [&](auto shape) {
        using Chosen = decltype(shape);
        launch<matmul_residual_kernel<Chosen>>(queue, blocks_for<Chosen>(linear, rows), residual, inp, linear, rows);
    };
    linear.inputs <= SquareShape::kDepth ? launch_as(SquareShape{}) : launch_as(NarrowingShape{});
}

// out (rows, linear.outputs) from the layernorm of rows of the residual stream that start every `stride` floats.
template <class Epilogue>
static void layernorm_matmul(Queue queue, typename Epilogue::Element* out, const float* residual, const Linear& linear,
                             int rows, int stride) {
    const int shared_bytes = std::min(rows, kBlockRows) * (linear.inputs + kRowPadding) * sizeof(__half);
    const auto launch_as = [&](auto shape, auto width) {
        launch<layernorm_matmul_kernel<decltype(shape), Epilogue, decltype(width)::value>>(
            queue, blocks_for<decltype(shape)>(linear, rows, shared_bytes), out, residual, linear, rows, stride);
    };
    with_width(linear.inputs, [&](auto width) {
        if constexpr (kWritesHalves<Epilogue> && decltype(width)::value == kSmallModelChannels)
            if (rows > kBlockRows) return launch_as(WideningTwoHighShape{}, width);
        launch_as(WideningShape{}, width);
    });
}

}  // namespace few_rows
}  // namespace fastest

#endif
