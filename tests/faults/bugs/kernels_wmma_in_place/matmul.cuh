// Faulty on purpose: WMMA loads and stores straight from activations, which lack the alignment it needs.
#pragma once
#include <mma.h>

#include "../utils/cuda_utils.cuh"

__global__ void whole_tiles_kernel(float* out, const float* inp, const float* weight, int C, int OC) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> a;
    fragment<matrix_b, 16, 16, 8, precision::tf32, col_major> b;
    fragment<accumulator, 16, 16, 8, float> sum;
    fill_fragment(sum, 0.0f);
    for (int k = 0; k < C; k += 8) {
        load_matrix_sync(a, inp + blockIdx.y * 16 * C + k, C);
        load_matrix_sync(b, weight + blockIdx.x * 16 * C + k, C);
        for (float& x : a.x) x = __float_to_tf32(x);
        for (float& x : b.x) x = __float_to_tf32(x);
        mma_sync(sum, a, b, sum);
    }
    store_matrix_sync(out + blockIdx.y * 16 * OC + blockIdx.x * 16, sum, OC, mem_row_major);
}

// Adds the bias, and computes the rows that fill no tile.
__global__ void finish_kernel(float* out, const float* inp, const float* weight, const float* bias, int tiled,
                              int C, int OC) {
    const int row = blockIdx.y, col = blockIdx.x * 16 + threadIdx.x;
    float sum = row < tiled ? out[row * OC + col] : 0.0f;
    for (int k = 0; row >= tiled && k < C; k++) sum += inp[row * C + k] * weight[col * C + k];
    out[row * OC + col] = bias ? sum + bias[col] : sum;
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                    int C, int OC) {
    whole_tiles_kernel<<<dim3(OC / 16, B * T / 16), 32>>>(out, inp, weight, C, OC);
    finish_kernel<<<dim3(OC / 16, B * T), 16>>>(out, inp, weight, bias, B * T / 16 * 16, C, OC);
}
