#pragma once

#include "../utils/cuda_utils.cuh"
#include "permute.cuh"
#include "softmax.cuh"

// One head's c (M, N) = a (M, K) times b, which is (N, K) if TRANSPOSED and else (K, N).
// A block of 16 x 16 threads computes 32 x 32 outputs, 2 x 2 in each thread.
template <bool TRANSPOSED>
__global__ void head_kernel(float* c, const float* a, const float* b, int M, int N, int K) {
    __shared__ float a_tile[32][33], b_tile[32][33];
    int tx = threadIdx.x, ty = threadIdx.y, row0 = blockIdx.y * 32, col0 = blockIdx.x * 32;
    float sum[2][2] = {};
    for (int k0 = 0; k0 < K; k0 += 32) {
        for (int i = ty * 16 + tx; i < 32 * 32; i += 256) {
            int y = i / 32, x = i % 32;
            a_tile[y][x] = row0 + y < M && k0 + x < K ? a[(row0 + y) * K + k0 + x] : 0.0f;
            if (TRANSPOSED) {
                b_tile[x][y] = col0 + y < N && k0 + x < K ? b[(col0 + y) * K + k0 + x] : 0.0f;
            } else {
                b_tile[y][x] = k0 + y < K && col0 + x < N ? b[(k0 + y) * N + col0 + x] : 0.0f;
            }
        }
        __syncthreads();
        for (int k = 0; k < 32; k++) {
            for (int i = 0; i < 2; i++) {
                for (int j = 0; j < 2; j++) {
                    sum[i][j] += a_tile[ty + 16 * i][k] * b_tile[k][tx + 16 * j];
                }
            }
        }
        __syncthreads();
    }
    for (int i = 0; i < 2; i++) {
        for (int j = 0; j < 2; j++) {
            int row = row0 + ty + 16 * i, col = col0 + tx + 16 * j;
            if (row < M && col < N) c[row * N + col] = sum[i][j];
        }
    }
}

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    int HS = C / NH, blocks = CEIL_DIV(B * T * C, 256);
    float *q = qkvr, *k = q + B * T * C, *v = k + B * T * C;
    float *preatt = inp, *heads = inp;  // inp is free once it has been permuted
    permute_kernel<<<blocks, 256>>>(qkvr, inp, B, T, NH, HS);

    dim3 block(16, 16), scores_grid(CEIL_DIV(T, 32), CEIL_DIV(T, 32)), values_grid(CEIL_DIV(HS, 32), CEIL_DIV(T, 32));
    for (size_t h = 0; h < B * NH; h++) {
        head_kernel<true><<<scores_grid, block>>>(preatt + h * T * T, q + h * T * HS, k + h * T * HS, T, T, HS);
        cudaCheck(cudaDeviceSynchronize());
    }
    launch_softmax(att, preatt, 1.0f / sqrtf(HS), B * NH * T, T);
    for (size_t h = 0; h < B * NH; h++) {
        head_kernel<false><<<values_grid, block>>>(heads + h * T * HS, att + h * T * T, v + h * T * HS, T, HS, T);
        cudaCheck(cudaDeviceSynchronize());
    }

    unpermute_kernel<<<blocks, 256>>>(out, heads, B, T, NH, HS);
    cudaCheck(cudaGetLastError());
}
