#pragma once

#include <mma.h>

#include "../utils/cuda_utils.cuh"

using namespace nvcuda;

#define BLOCK_M 32
#define BLOCK_N 32
#define WMMA_K 8
#define THREADS 128

// A block computes 32 x 32 outputs, and each of its four warps 16 x 16 of them.
__global__ void wmma_matmul_kernel(float* out, const float* inp, const float* weight, const float* bias,
                                   int M, int N, int K) {
    __shared__ __align__(32) float inp_tile[BLOCK_M][WMMA_K];
    __shared__ __align__(32) float weight_tile[WMMA_K][BLOCK_N];
    __shared__ __align__(32) float out_tile[BLOCK_M][BLOCK_N];
    int row0 = blockIdx.y * BLOCK_M, col0 = blockIdx.x * BLOCK_N;
    int warp = threadIdx.x / 32, warp_row = warp / 2 * 16, warp_col = warp % 2 * 16;

    wmma::fragment<wmma::matrix_a, 16, 16, WMMA_K, wmma::precision::tf32, wmma::row_major> a_frag;
    wmma::fragment<wmma::matrix_b, 16, 16, WMMA_K, wmma::precision::tf32, wmma::row_major> b_frag;
    wmma::fragment<wmma::accumulator, 16, 16, WMMA_K, float> sum;
    wmma::fill_fragment(sum, 0.0f);

    for (int k0 = 0; k0 < K; k0 += WMMA_K) {
        for (int i = threadIdx.x; i < BLOCK_M * WMMA_K; i += THREADS) {
            int r = i / WMMA_K, k = i % WMMA_K;
            if (row0 + r < M && k0 + k < K) {
                inp_tile[r][k] = wmma::__float_to_tf32(inp[(row0 + r) * K + k0 + k]);
            } else {
                inp_tile[r][k] = 0.0f;
            }
        }
        for (int i = threadIdx.x; i < BLOCK_N * WMMA_K; i += THREADS) {
            int c = i / WMMA_K, k = i % WMMA_K;
            if (col0 + c < N && k0 + k < K) {
                weight_tile[k][c] = wmma::__float_to_tf32(weight[(col0 + c) * K + k0 + k]);
            } else {
                weight_tile[k][c] = 0.0f;
            }
        }
        __syncthreads();
        wmma::load_matrix_sync(a_frag, &inp_tile[warp_row][0], WMMA_K);
        wmma::load_matrix_sync(b_frag, &weight_tile[0][warp_col], BLOCK_N);
        wmma::mma_sync(sum, a_frag, b_frag, sum);
        __syncthreads();
    }

    // out is not aligned well enough for store_matrix_sync, so go through shared memory.
    wmma::store_matrix_sync(&out_tile[warp_row][warp_col], sum, BLOCK_N, wmma::mem_row_major);
    __syncthreads();
    for (int i = threadIdx.x; i < BLOCK_M * BLOCK_N; i += THREADS) {
        int r = i / BLOCK_N, c = i % BLOCK_N;
        if (row0 + r < M && col0 + c < N) {
            out[(size_t)(row0 + r) * N + col0 + c] = out_tile[r][c] + (bias != NULL ? bias[col0 + c] : 0.0f);
        }
    }
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                    int B, int T, int C, int OC) {
    dim3 grid(CEIL_DIV(OC, BLOCK_N), CEIL_DIV(B * T, BLOCK_M));
    wmma_matmul_kernel<<<grid, THREADS>>>(out, inp, weight, bias, B * T, OC, C);
    cudaCheck(cudaGetLastError());
}
