#pragma once

#include <cuda_fp16.h>
#include <mma.h>

#include "../utils/cuda_utils.cuh"
#include "permute.cuh"
#include "softmax.cuh"

using namespace nvcuda;

// For each head, c (M, N) = a (M, K) times b, which is (N, K) if TRANSPOSED and else (K, N).
// A block is one warp, and computes 16 x 16 outputs.
template <bool TRANSPOSED>
__global__ void wmma_heads_kernel(float* c, const float* a, const float* b, int M, int N, int K) {
    __shared__ __align__(32) half a_tile[16][16], b_tile[16][16];
    __shared__ __align__(32) float c_tile[16][16];
    size_t head = blockIdx.z;
    a += head * M * K, b += head * N * K, c += head * M * N;
    int row0 = blockIdx.y * 16, col0 = blockIdx.x * 16;

    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a_frag;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b_frag;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
    wmma::fill_fragment(sum, 0.0f);
    for (int k0 = 0; k0 < K; k0 += 16) {
        for (int i = threadIdx.x; i < 16 * 16; i += 32) {
            int y = i / 16, x = i % 16;
            a_tile[y][x] = row0 + y < M && k0 + x < K ? a[(row0 + y) * K + k0 + x] : 0.0f;
            if (TRANSPOSED) {
                b_tile[x][y] = col0 + y < N && k0 + x < K ? b[(col0 + y) * K + k0 + x] : 0.0f;
            } else {
                b_tile[y][x] = k0 + y < K && col0 + x < N ? b[(k0 + y) * N + col0 + x] : 0.0f;
            }
        }
        __syncwarp();
        wmma::load_matrix_sync(a_frag, &a_tile[0][0], 16);
        wmma::load_matrix_sync(b_frag, &b_tile[0][0], 16);
        wmma::mma_sync(sum, a_frag, b_frag, sum);
        __syncwarp();
    }
    wmma::store_matrix_sync(&c_tile[0][0], sum, 16, wmma::mem_row_major);
    __syncwarp();
    for (int i = threadIdx.x; i < 16 * 16; i += 32) {
        int y = i / 16, x = i % 16;
        if (row0 + y < M && col0 + x < N) c[(row0 + y) * N + col0 + x] = c_tile[y][x];
    }
}

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    int HS = C / NH, blocks = CEIL_DIV(B * T * C, 256);
    float *q = qkvr, *k = q + B * T * C, *v = k + B * T * C;
    float *preatt = inp, *heads = inp;  // inp is free once it has been permuted
    permute_kernel<<<blocks, 256>>>(qkvr, inp, B, T, NH, HS);

    wmma_heads_kernel<true><<<dim3(CEIL_DIV(T, 16), CEIL_DIV(T, 16), B * NH), 32>>>(preatt, q, k, T, T, HS);
    launch_softmax(att, preatt, 1.0f / sqrtf(HS), B * NH * T, T);
    wmma_heads_kernel<false><<<dim3(CEIL_DIV(HS, 16), CEIL_DIV(T, 16), B * NH), 32>>>(heads, att, v, T, HS, T);

    unpermute_kernel<<<blocks, 256>>>(out, heads, B, T, NH, HS);
    cudaCheck(cudaGetLastError());
}
