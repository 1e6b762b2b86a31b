#pragma once

#include <cuda_fp16.h>
#include <mma.h>

#include "../utils/cuda_utils.cuh"

using namespace nvcuda;

__global__ void to_half_kernel(half* out, const float* inp, int count) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx < count) out[idx] = __float2half(inp[idx]);
}

// (N, K) floats to (K, N) halves
__global__ void transpose_kernel(half* out, const float* inp, int N, int K) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx < N * K) out[(idx % K) * N + idx / K] = __float2half(inp[idx]);
}

// Each of a block's four warps computes 16 x 16 outputs. N is a multiple of 64, and K of 16.
__global__ void wmma_matmul_kernel(float* out, const half* a, const half* b, const float* bias, int N, int K) {
    __shared__ __align__(32) float result[4][16 * 16];
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    int row = blockIdx.y * 16, col = blockIdx.x * 64 + warp * 16;

    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a_frag;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b_frag;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
    wmma::fill_fragment(sum, 0.0f);
    for (int k = 0; k < K; k += 16) {
        wmma::load_matrix_sync(a_frag, a + row * K + k, K);
        wmma::load_matrix_sync(b_frag, b + k * N + col, N);
        wmma::mma_sync(sum, a_frag, b_frag, sum);
    }

    // out is not aligned well enough for store_matrix_sync, so go through shared memory.
    wmma::store_matrix_sync(result[warp], sum, 16, wmma::mem_row_major);
    __syncwarp();
    for (int i = lane; i < 16 * 16; i += 32) {
        int c = col + i % 16;
        out[(size_t)(row + i / 16) * N + c] = result[warp][i] + (bias != NULL ? bias[c] : 0.0f);
    }
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                    int B, int T, int C, int OC) {
    int M = B * T;
    half *inp_half, *weight_half;
    cudaCheck(cudaMalloc(&inp_half, M * C * sizeof(half)));
    cudaCheck(cudaMalloc(&weight_half, OC * C * sizeof(half)));
    to_half_kernel<<<CEIL_DIV(M * C, 256), 256>>>(inp_half, inp, M * C);
    transpose_kernel<<<CEIL_DIV(OC * C, 256), 256>>>(weight_half, weight, OC, C);

    dim3 grid(CEIL_DIV(OC, 64), M / 16);
    wmma_matmul_kernel<<<grid, 128>>>(out, inp_half, weight_half, bias, OC, C);
    cudaCheck(cudaGetLastError());
    cudaCheck(cudaFree(inp_half));
    cudaCheck(cudaFree(weight_half));
}
