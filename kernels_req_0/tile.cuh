// One block's tile of a product C = A * B in FP32, by joint shared-memory and register tiling.
//
//   block   walks along K in steps. Each step stages a slab of A and one of B in shared memory, so
//           a value read from global memory serves a whole row or column of the tile.
//   warp    owns a rectangle of the tile, with its lanes in a 4 x 8 grid. Lanes in a row or column
//           of that grid read the same shared words, which the hardware broadcasts.
//   thread  keeps a small tile of sums in registers, made of 4 x 4 patches. For each k it reads a
//           column of A and a row of B with 16-byte loads and adds their outer product.
//
// Both levels are double-buffered: the next slab is fetched while this one is multiplied, and the
// next k's column and row are read while this k's are.
#ifndef TILE_CUH
#define TILE_CUH

#include <cstdint>

#include "../utils/cuda_utils.cuh"

namespace tiling {

constexpr int lane_rows = 4, lane_cols = 8;

template <int Rows, int Cols, int Depth, int ThreadRows, int ThreadCols, int BlocksPerSM>
struct Tile {
    static constexpr int rows = Rows, cols = Cols, depth = Depth;
    static constexpr int thread_rows = ThreadRows, thread_cols = ThreadCols;
    static constexpr int warp_rows = lane_rows * ThreadRows, warp_cols = lane_cols * ThreadCols;
    static constexpr int threads = (Rows / ThreadRows) * (Cols / ThreadCols);
    static constexpr int blocks_per_sm = BlocksPerSM;  // bounds the registers of a thread
    static_assert(ThreadRows % 4 == 0 && ThreadCols % 4 == 0, "threads work on 4 x 4 patches");
    static_assert(Rows % warp_rows == 0 && Cols % warp_cols == 0, "warps must cover the tile");
};

// A row-major matrix.
template <typename Float>
struct Matrix {
    Float* data;
    int rows, cols, stride;

    __device__ Float* at(int row, int col) const { return data + static_cast<size_t>(row) * stride + col; }

    // Whether each row starts on a multiple of this many floats.
    __device__ bool aligned_to(int floats) const {
        return (reinterpret_cast<uintptr_t>(data) / sizeof(float) | stride) % floats == 0;
    }
};
using Input = Matrix<const float>;
using Output = Matrix<float>;

// Four adjacent floats, of which the first `count` exist and the others read as zero.
__device__ __forceinline__ float4 load_narrow(const float* source, int count) {
    return make_float4(count > 0 ? __ldg(source) : 0.0f, count > 1 ? __ldg(source + 1) : 0.0f,
                       count > 2 ? __ldg(source + 2) : 0.0f, count > 3 ? __ldg(source + 3) : 0.0f);
}

__device__ __forceinline__ float4 load_wide(const float* source) {
    return __ldg(reinterpret_cast<const float4*>(source));
}

// A slab is stored k by k, each k as `Width` adjacent floats. The two loaders below bring slabs in
// through registers: fetch() starts the global loads, and store() later puts them in place.

// For a matrix whose rows run along K, which is transposed on the way in. With Causal, row i ends
// after column i, and whatever lies beyond is not read.
template <typename Shape, int Width, bool Causal = false>
struct TransposingLoader {
    static constexpr int lanes_per_row = Shape::depth / 4;
    static constexpr int rows_per_pass = Shape::threads / lanes_per_row;
    static constexpr int passes = Width / rows_per_pass;
    static_assert(lanes_per_row <= 8 && Width % rows_per_pass == 0, "threads must cover the slab");

    // The lanes that share a source row store 4 k apart. A skew puts them in different banks.
    __host__ __device__ static constexpr int offset(int k) { return k * Width + k / 4 * (32 / lanes_per_row); }

    const float* source[passes];
    float4 held[passes];
    int row, lane_k, cols, wide_end;

    __device__ TransposingLoader(Input matrix, int first_row) {
        row = first_row + threadIdx.x / lanes_per_row;
        lane_k = threadIdx.x % lanes_per_row * 4;
        cols = matrix.cols;
        wide_end = !matrix.aligned_to(4) ? 0 : Causal ? first_row : cols;
        // Rows past the edge repeat the last one. Their sums are never written.
#pragma unroll
        for (int p = 0; p < passes; p++)
            source[p] = matrix.at(min(row + p * rows_per_pass, matrix.rows - 1), lane_k);
    }

    __device__ void fetch(int k) {
        if (k + Shape::depth <= wide_end) {
#pragma unroll
            for (int p = 0; p < passes; p++) held[p] = load_wide(source[p] + k);
        } else {
#pragma unroll
            for (int p = 0; p < passes; p++) {
                const int end = Causal ? min(cols, row + p * rows_per_pass + 1) : cols;
                held[p] = load_narrow(source[p] + k, end - k - lane_k);
            }
        }
    }

    __device__ void store(float* slab) const {
#pragma unroll
        for (int p = 0; p < passes; p++) {
            float* target = slab + offset(lane_k) + threadIdx.x / lanes_per_row + p * rows_per_pass;
            target[0] = held[p].x;
            target[Width] = held[p].y;
            target[2 * Width] = held[p].z;
            target[3 * Width] = held[p].w;
        }
    }
};

// For a matrix with one row per k, which already has the slab's layout.
template <typename Shape, int Width>
struct StraightLoader {
    static constexpr int lanes_per_row = Width / 4;
    static constexpr int rows_per_pass = Shape::threads / lanes_per_row;
    static constexpr int passes = Shape::depth / rows_per_pass;
    static_assert(passes * Shape::threads * 4 == Width * Shape::depth, "threads must cover the slab");

    __host__ __device__ static constexpr int offset(int k) { return k * Width; }

    Input matrix;
    float4 held[passes];
    int col, wide_end;

    __device__ StraightLoader(Input source, int first_col) : matrix(source) {
        col = first_col + threadIdx.x % lanes_per_row * 4;
        wide_end = matrix.aligned_to(4) && first_col + Width <= matrix.cols ? matrix.rows : 0;
    }

    __device__ void fetch(int k) {
        const int row = k + threadIdx.x / lanes_per_row;
        if (k + Shape::depth <= wide_end) {
#pragma unroll
            for (int p = 0; p < passes; p++) held[p] = load_wide(matrix.at(row + p * rows_per_pass, col));
        } else {
#pragma unroll
            for (int p = 0; p < passes; p++) {
                const bool inside = row + p * rows_per_pass < matrix.rows;
                held[p] = load_narrow(matrix.at(row + p * rows_per_pass, col), inside ? matrix.cols - col : 0);
            }
        }
    }

    __device__ void store(float* slab) const {
#pragma unroll
        for (int p = 0; p < passes; p++)
            reinterpret_cast<float4*>(slab)[threadIdx.x + p * Shape::threads] = held[p];
    }
};

// One thread's share of the tile. Its patches lie a lane grid apart, so that the lanes of a warp
// read adjacent words of a slab and write adjacent words of the output.
template <typename Shape>
struct ThreadTile {
    static constexpr int rows = Shape::thread_rows, cols = Shape::thread_cols;

    float sum[rows][cols] = {};
    int row, col;  // of the first patch, within the tile

    __device__ ThreadTile() {
        constexpr int warps_across = Shape::cols / Shape::warp_cols;
        const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        // Each four lanes form a 2 x 2 square. Shared memory serves a 16-byte load twice as fast
        // when such neighbours ask for the same words.
        row = warp / warps_across * Shape::warp_rows + 4 * (lane / 16 * 2 + lane % 2);
        col = warp % warps_across * Shape::warp_cols + 4 * (lane / 2 % lane_cols);
    }

    template <int Count>
    __device__ static void read(float (&values)[Count], const float* first, int lanes) {
#pragma unroll
        for (int n = 0; n < Count; n += 4)
            *reinterpret_cast<float4*>(values + n) = *reinterpret_cast<const float4*>(first + n * lanes);
    }

    __device__ void add_outer_product(const float (&a)[rows], const float (&b)[cols]) {
        // Back and forth, so that each multiply-add shares an operand with the one before.
#pragma unroll
        for (int i = 0; i < rows; i++)
#pragma unroll
            for (int n = 0; n < cols; n++) {
                const int j = i % 2 ? cols - 1 - n : n;
                sum[i][j] += a[i] * b[j];
            }
    }

    // Adds A * B over k < K. The whole block calls this together.
    template <typename LoaderA, typename LoaderB>
    __device__ void multiply(LoaderA a, LoaderB b, int K) {
        constexpr int b_start = LoaderA::offset(Shape::depth);
        constexpr int buffer_floats = b_start + LoaderB::offset(Shape::depth);
        __shared__ __align__(16) float buffers[2 * buffer_floats];
        __align__(16) float a_column[2][rows], b_row[2][cols];
        int buffer = 0;

        const auto publish_slabs = [&] {
            a.store(buffers + buffer);
            b.store(buffers + buffer + b_start);
            __syncthreads();
        };
        const auto read_operands = [&](int k) {
            read(a_column[k % 2], buffers + buffer + LoaderA::offset(k) + row, lane_rows);
            read(b_row[k % 2], buffers + buffer + b_start + LoaderB::offset(k) + col, lane_cols);
        };

        a.fetch(0);
        b.fetch(0);
        publish_slabs();
        read_operands(0);
#pragma unroll 1
        for (int next = Shape::depth; next < K + Shape::depth; next += Shape::depth) {
            if (next < K) {
                a.fetch(next);
                b.fetch(next);
            }
#pragma unroll
            for (int k = 0; k < Shape::depth; k++) {
                // One barrier a step is enough: the other buffer was last read before the last one.
                if (k == Shape::depth - 1) {
                    buffer = buffer_floats - buffer;
                    publish_slabs();
                }
                read_operands((k + 1) % Shape::depth);
                add_outer_product(a_column[k % 2], b_row[k % 2]);
            }
        }
    }

    // Writes sum + bias to the tile that starts at (first_row, first_col). `bias` may be null.
    __device__ void write(Output out, int first_row, int first_col, const float* bias) const {
        const bool wide = out.aligned_to(4), pairs = out.aligned_to(2);
#pragma unroll
        for (int j = 0; j < cols; j += 4) {
            const int c = first_col + col + j * lane_cols, count = out.cols - c;
            const float4 shift = load_narrow(bias + c, bias ? count : 0);
#pragma unroll
            for (int i = 0; i < rows; i++) {
                const int r = first_row + row + i / 4 * 4 * lane_rows + i % 4;
                if (r >= out.rows) continue;
                const float v[4] = {sum[i][j] + shift.x, sum[i][j + 1] + shift.y,
                                    sum[i][j + 2] + shift.z, sum[i][j + 3] + shift.w};
                float* target = out.at(r, c);
                if (wide && count >= 4) {
                    __stwb(reinterpret_cast<float4*>(target), make_float4(v[0], v[1], v[2], v[3]));
                } else if (pairs && count >= 4) {
                    __stwb(reinterpret_cast<float2*>(target), make_float2(v[0], v[1]));
                    __stwb(reinterpret_cast<float2*>(target + 2), make_float2(v[2], v[3]));
                } else {
#pragma unroll
                    for (int n = 0; n < 4; n++)
                        if (n < count) target[n] = v[n];
                }
            }
        }
    }
};

inline int sm_count() {
    int device, count;
    cudaCheck(cudaGetDevice(&device));
    cudaCheck(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
    return count;
}

}  // namespace tiling

#endif
