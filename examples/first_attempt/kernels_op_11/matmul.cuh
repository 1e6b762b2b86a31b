#pragma once

#include "../utils/cuda_utils.cuh"

#define TILE 64    // outputs along each side of a block's tile
#define TILE_K 32  // inputs staged at a time
#define PER 4      // outputs along each side of a thread's patch

// Each row keeps its values in another order, so that a column lies in 32 different banks.
__device__ int swizzled(int r, int k) { return k ^ (r % TILE_K); }

// A block of 16 x 16 threads computes a 64 x 64 tile, and each thread keeps 4 x 4 sums in registers.
__global__ void tiled_matmul_kernel(float* out, const float* inp, const float* weight, const float* bias,
                                    int M, int N, int K) {
    __shared__ float inp_tile[TILE][TILE_K];
    __shared__ float weight_tile[TILE][TILE_K];
    int tid = threadIdx.y * blockDim.x + threadIdx.x;
    int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE;
    float sum[PER][PER] = {};

    for (int k0 = 0; k0 < K; k0 += TILE_K) {
        for (int i = tid; i < TILE * TILE_K; i += 256) {
            int r = i % TILE, k = i / TILE;
            bool in_k = k0 + k < K;
            inp_tile[r][swizzled(r, k)] = in_k && row0 + r < M ? inp[(row0 + r) * K + k0 + k] : 0.0f;
            weight_tile[r][swizzled(r, k)] = in_k && col0 + r < N ? weight[(col0 + r) * K + k0 + k] : 0.0f;
        }
        __syncthreads();

        for (int k = 0; k < TILE_K; k++) {
            float a[PER], b[PER];
            for (int i = 0; i < PER; i++) {
                a[i] = inp_tile[threadIdx.y + 16 * i][swizzled(threadIdx.y + 16 * i, k)];
                b[i] = weight_tile[threadIdx.x + 16 * i][swizzled(threadIdx.x + 16 * i, k)];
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
