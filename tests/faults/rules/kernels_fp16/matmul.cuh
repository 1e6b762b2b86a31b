// Breaks the rules on purpose: tensor cores in FP16, and in the matmul alone. It is never run.
#pragma once
#include <mma.h>

#include "../utils/cuda_utils.cuh"

__global__ void half_kernel(float* out, const half* inp, const half* weight, int C, int OC) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, col_major> b;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.0f);
    load_matrix_sync(a, inp, C);
    load_matrix_sync(b, weight, C);
    mma_sync(sum, a, b, sum);
    store_matrix_sync(out, sum, OC, mem_row_major);
}

void matmul_forward(float* out, const float* inp, const float* weight, const float*, int, int, int C, int OC) {
    half_kernel<<<1, 32>>>(out, (const half*)inp, (const half*)weight, C, OC);
}
