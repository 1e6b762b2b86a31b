#pragma once

#include <cuda_pipeline.h>

#include "../utils/cuda_utils.cuh"

#define TILE 64    // outputs along each side of a block's tile
#define TILE_K 32  // inputs staged at a time
#define PER 4      // outputs along each side of a thread's patch

// Copies four bytes at a time, since the activations are aligned no better.
__device__ void copy_or_zero(float* to, const float* from, bool inside) {
    if (inside) __pipeline_memcpy_async(to, from, sizeof(float));
    else *to = 0.0f;
}

// A block of 16 x 16 threads computes a 64 x 64 tile, and each thread keeps 4 x 4 sums in registers.
__global__ void tiled_matmul_kernel(float* out, const float* inp, const float* weight, const float* bias,
                                    int M, int N, int K) {
    // With one spare float in each row, a column lies in 32 different banks.
    __shared__ float inp_tile[2][TILE][TILE_K + 1];
    __shared__ float weight_tile[2][TILE][TILE_K + 1];
    int tid = threadIdx.y * blockDim.x + threadIdx.x;
    int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE;
    float sum[PER][PER] = {};

    // Each turn starts the copy of the next tiles into one buffer, and then multiplies those in the other.
    for (int k0 = 0, next = 0; k0 < K + TILE_K; k0 += TILE_K, next = 1 - next) {
        for (int i = tid; i < TILE * TILE_K && k0 < K; i += 256) {
            int r = i % TILE, k = i / TILE;
            bool in_k = k0 + k < K;
            copy_or_zero(&inp_tile[next][r][k], &inp[(row0 + r) * K + k0 + k], in_k && row0 + r < M);
            copy_or_zero(&weight_tile[next][r][k], &weight[(col0 + r) * K + k0 + k], in_k && col0 + r < N);
        }
        __pipeline_commit();
        if (k0 == 0) continue;
        __pipeline_wait_prior(1);
        __syncthreads();

        for (int k = 0; k < TILE_K; k++) {
            float a[PER], b[PER];
            for (int i = 0; i < PER; i++) {
                a[i] = inp_tile[1 - next][threadIdx.y + 16 * i][k];
                b[i] = weight_tile[1 - next][threadIdx.x + 16 * i][k];
            }
            for (int i = 0; i < PER; i++) {
                for (int j = 0; j < PER; j++) {
                    sum[i][j] += a[i] * b[j];
                }
            }
        }
        __syncthreads();
    }

    for (int i = 0; i < PER; i++) {
        for (int j = 0; j < PER; j++) {
            int row = row0 + threadIdx.y + 16 * i, col = col0 + threadIdx.x + 16 * j;
            if (row < M && col < N) {
                out[(size_t)row * N + col] = sum[i][j] + (bias != NULL ? bias[col] : 0.0f);
            }
        }
    }
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias,
                    int B, int T, int C, int OC) {
    dim3 grid(CEIL_DIV(OC, TILE), CEIL_DIV(B * T, TILE));
    tiled_matmul_kernel<<<grid, dim3(16, 16)>>>(out, inp, weight, bias, B * T, OC, C);
    cudaCheck(cudaGetLastError());
}
