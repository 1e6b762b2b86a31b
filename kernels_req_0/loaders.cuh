// How slabs of the operands get from global to shared memory.
//
// A slab is stored k by k, so that a thread can read four rows (or columns) of one k in one load.
// The copies are asynchronous and move one float each. That lets them transpose on the way, and
// makes them indifferent to alignment; the lanes of a warp still ask for whole 32-byte sectors.
//
// A loader's copy(slab, first_k, pass) starts one of the `passes` shares of a slab. It must be
// called for each slab in turn. Whatever lies past the end of K arrives as zeros.
#ifndef LOADERS_CUH
#define LOADERS_CUH

#include <cstdint>

#include "../utils/cuda_utils.cuh"

namespace tiling {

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

// Starts a copy that passes through no register. Where `exists` is false, nothing is read and a zero
// arrives instead. GPUs before sm_80 have no such instruction, and copy at once.
__device__ __forceinline__ void copy_async(float* shared, const float* global, bool exists) {
#if __CUDA_ARCH__ >= 800
    asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0;\n"
                 "cp.async.ca.shared.global.L2::128B [%0], [%1], 4, skip; }"
                 :: "r"(unsigned(__cvta_generic_to_shared(shared))), "l"(global), "r"(unsigned(exists)));
#else
    *shared = exists ? *global : 0.0f;
#endif
}

// Closes the group of copies that this thread has started since the last call.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the newest `Pending`.
template <int Pending>
__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
#endif
}

// `Width` rows of a matrix whose rows run along K: activations, weights, Q, K and P. With Causal,
// row i ends after column i.
template <typename Shape, int Width, bool Causal = false>
struct TransposingLoader {
    // A warp copies 8 k of 4 rows, or in a deep slab 16 k of 2 rows, which touches fewer cache lines.
    static constexpr int lanes_per_row = Shape::depth < 32 ? 8 : 16;
    // Four spare floats after each k put 8 k in different banks. The next 8 would meet them again,
    // so there row r is stored in place r ^ 2.
    static constexpr int pitch = Width + 4;
    __device__ static constexpr int swap(int k) { return k % lanes_per_row / 8 * 2; }

    static constexpr int rows_per_pass = Shape::threads / lanes_per_row;
    static constexpr int passes = Width / rows_per_pass;
    static_assert(Width % rows_per_pass == 0 && rows_per_pass % 4 == 0, "threads must cover the slab");

    const float* source[passes];
    int row, lane_k, cols;

    __device__ TransposingLoader(Input matrix, int first_row)
        : row(first_row + threadIdx.x / lanes_per_row), lane_k(threadIdx.x % lanes_per_row), cols(matrix.cols) {
        // Rows past the edge repeat the last one. Their sums are never written.
#pragma unroll
        for (int pass = 0; pass < passes; pass++)
            source[pass] = matrix.at(min(row + pass * rows_per_pass, matrix.rows - 1), lane_k);
    }

    __device__ void copy(float* slab, int first_k, int pass) {
        const int end = Causal ? min(cols, row + pass * rows_per_pass + 1) : cols;
        const int place = lane_k * pitch + (threadIdx.x / lanes_per_row ^ swap(lane_k));
#pragma unroll
        for (int k = 0; k < Shape::depth; k += lanes_per_row)
            copy_async(slab + place + k * pitch + pass * rows_per_pass, source[pass] + k, first_k + k + lane_k < end);
        source[pass] += Shape::depth;
    }
};

// `Width` columns of a matrix with one row per k, which is V. A warp copies one row in each pass.
template <typename Shape, int Width>
struct StraightLoader {
    static constexpr int pitch = Width, warps = Shape::threads / 32, passes = Shape::depth / warps;
    static_assert(Width % 32 == 0 && Shape::depth % warps == 0, "warps must cover the slab");
    __device__ static constexpr int swap(int /*k*/) { return 0; }

    Input matrix;
    int col;

    __device__ StraightLoader(Input source, int first_col) : matrix(source), col(first_col + threadIdx.x % 32) {}

    __device__ void copy(float* slab, int first_k, int pass) const {
        const int k = threadIdx.x / 32 + pass * warps;
        const float* source = matrix.at(first_k + k, col);
#pragma unroll
        for (int c = 0; c < Width; c += 32)
            copy_async(slab + k * pitch + threadIdx.x % 32 + c, source + c,
                       first_k + k < matrix.rows && col + c < matrix.cols);
    }
};

}  // namespace tiling

#endif
