// Kernels as teams write them, for the tests of what the rules can recognise. They are never run.
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;

#define PRODUCT(name) __global__ void name(float* out, const float* a, const float* b, int n)
#define ROW(name) __global__ void name(float* out, const float* x, int n)

PRODUCT(naive) {
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[threadIdx.y * n + k] * b[threadIdx.x * n + k];
    out[threadIdx.y * n + threadIdx.x] = sum;
}

PRODUCT(registers_only) {
    float sums[4] = {};
    for (int k = 0; k < n; k++)
        for (int u = 0; u < 4; u++) sums[u] += a[threadIdx.y * n + k] * b[(threadIdx.x * 4 + u) * n + k];
    for (int u = 0; u < 4; u++) out[threadIdx.x * 4 + u] = sums[u];
}

PRODUCT(shared_only) {
    __shared__ float as[16][16], bs[16][16];
    const int x = threadIdx.x, y = threadIdx.y;
    float sum = 0;
    for (int k = 0; k < n; k += 16) {
        as[y][x] = a[y * n + k + x], bs[y][x] = b[y * n + k + x];
        __syncthreads();
        for (int i = 0; i < 16; i++) sum += as[y][i] * bs[i][x];
        __syncthreads();
    }
    out[y * n + x] = sum;
}

template <int Unroll>
__device__ __forceinline__ void outer_products(float* out, const float* a, const float* b, int n) {
    extern __shared__ float slab[];
    float sums[4][4] = {};
    for (int k = 0; k < n; k++) {
        slab[threadIdx.x] = a[threadIdx.x * n + k], slab[64 + threadIdx.x] = b[threadIdx.x * n + k];
        __syncthreads();
#pragma unroll Unroll
        for (int i = 0; i < 16; i++)
            sums[i / 4][i % 4] += slab[threadIdx.x / 8 * 4 + i / 4] * slab[64 + threadIdx.x % 8 * 4 + i % 4];
        __syncthreads();
    }
    for (int i = 0; i < 16; i++) out[threadIdx.x * 16 + i] = sums[i / 4][i % 4];
}
PRODUCT(joint) { outer_products<16>(out, a, b, n); }
PRODUCT(joint_not_unrolled) { outer_products<1>(out, a, b, n); }

template <typename Input, typename Stored, int K>
__device__ __noinline__ void tensor_tile(float* out, const float* a, const float* b, int n) {
    fragment<matrix_a, 16, 16, K, Input, row_major> left;
    fragment<matrix_b, 16, 16, K, Input, col_major> right;
    fragment<accumulator, 16, 16, K, float> sum;
    fill_fragment(sum, 0.0f);
    load_matrix_sync(left, (const Stored*)a, n);
    load_matrix_sync(right, (const Stored*)b, n);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(out, sum, n, mem_row_major);
}
PRODUCT(wmma_tf32) { tensor_tile<precision::tf32, float, 8>(out, a, b, n); }
PRODUCT(wmma_fp16) { tensor_tile<half, half, 16>(out, a, b, n); }
PRODUCT(wmma_bf16) { tensor_tile<nv_bfloat16, nv_bfloat16, 16>(out, a, b, n); }

PRODUCT(only_converts) {
    asm volatile("// mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0};" ::"r"(n));
    out[threadIdx.x] = __float_to_tf32(a[threadIdx.x]);
}

ROW(serial_softmax) {
    float largest = -INFINITY, sum = 0;
    for (int j = 0; j < n; j++) largest = fmaxf(largest, x[j]);
    for (int j = 0; j < n; j++) sum += expf(x[j] - largest);
    for (int j = 0; j < n; j++) out[j] = expf(x[j] - largest) / sum;
}

ROW(tree_softmax) {
    __shared__ float partial[256];
    const float e = expf(x[threadIdx.x]);
    partial[threadIdx.x] = e;
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    __syncthreads();
    out[threadIdx.x] = e * partial[0];
}

ROW(shuffled) {
    float value = x[threadIdx.x];
    for (int distance = 16; distance; distance /= 2) value = fmaxf(value, __shfl_down_sync(~0u, value, distance));
    *out = value;
}

ROW(first_thread_sums) {
    __shared__ float mean;
    if (threadIdx.x == 0) {
        float sum = 0;
        for (int j = 0; j < n; j++) sum += x[j];
        mean = sum / n;
    }
    __syncthreads();
    out[threadIdx.x] = x[threadIdx.x] - mean;
}

ROW(first_thread_sums_partials) {
    __shared__ float partial[256], total;
    partial[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) {
        float sum = 0;
        for (int j = 0; j < n; j++) sum += partial[j];
        total = sum;
    }
    __syncthreads();
    out[threadIdx.x] = total;
}

ROW(atomic_sum) { atomicAdd(out, x[threadIdx.x]); }

namespace renamed {
template <int>
static PRODUCT(twin) {
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[threadIdx.y * n + k] * b[threadIdx.x * n + k];
    out[threadIdx.y * n + threadIdx.x] = sum;
}
void launch() { twin<3><<<1, 1>>>(nullptr, nullptr, nullptr, 0); }
}  // namespace renamed
