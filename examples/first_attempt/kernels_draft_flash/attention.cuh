#pragma once

#include "../utils/cuda_utils.cuh"

#define TILE 16     // queries in a block, and keys staged at a time
#define COLUMNS 16  // threads for each query
#define MAX_HS 64

// The block walks over the keys a tile at a time. A query keeps its largest score and its sum so far, and
// rescales its outputs when the largest changes.
__global__ void flash_kernel(float* out, const float* inp, int T, int NH, int HS, float scale) {
    __shared__ float q_tile[TILE][MAX_HS + 1], k_tile[TILE][MAX_HS + 1], v_tile[TILE][MAX_HS];
    __shared__ float scores[TILE][TILE + 1], out_tile[TILE][MAX_HS + 1], totals[TILE];
    int row = threadIdx.x, column = threadIdx.y, tid = column * TILE + row;
    int C = NH * HS, b = blockIdx.y / NH, h = blockIdx.y % NH, t0 = blockIdx.x * TILE;
    const float* head = inp + (size_t)b * T * 3 * C + h * HS;

    for (int i = tid; i < TILE * HS; i += TILE * COLUMNS) {
        int r = i / HS, d = i % HS;
        q_tile[r][d] = t0 + r < T ? head[(t0 + r) * 3 * C + d] * scale : 0.0f;
        out_tile[r][d] = 0.0f;
    }
    float largest = -INFINITY, total = 0.0f;

    for (int k0 = 0; k0 <= t0; k0 += TILE) {
        for (int i = tid; i < TILE * HS; i += TILE * COLUMNS) {
            int j = i / HS, d = i % HS;
            k_tile[j][d] = k0 + j < T ? head[(k0 + j) * 3 * C + C + d] : 0.0f;
            v_tile[j][d] = k0 + j < T ? head[(k0 + j) * 3 * C + 2 * C + d] : 0.0f;
        }
        __syncthreads();

        for (int j = column; j < TILE; j += COLUMNS) {
            float score = 0.0f;
            for (int d = 0; d < HS; d++) score += q_tile[row][d] * k_tile[j][d];
            scores[row][j] = k0 + j <= t0 + row ? score : -INFINITY;
        }
        __syncthreads();

        if (column == 0) {
            float top = largest;
            for (int j = 0; j < TILE; j++) top = fmaxf(top, scores[row][j]);
            float shrink = expf(largest - top);
            largest = top;
            total *= shrink;
            for (int j = 0; j < TILE; j++) {
                scores[row][j] = expf(scores[row][j] - top);
                total += scores[row][j];
            }
            totals[row] = total;
            for (int d = 0; d < HS; d++) {
                float sum = out_tile[row][d] * shrink;
                for (int j = 0; j < TILE; j++) sum += scores[row][j] * v_tile[j][d];
                out_tile[row][d] = sum;
            }
        }
        __syncthreads();
    }

    for (int i = tid; i < TILE * HS; i += TILE * COLUMNS) {
        int r = i / HS, d = i % HS;
        if (t0 + r < T) out[((size_t)b * T + t0 + r) * C + h * HS + d] = out_tile[r][d] / totals[r];
    }
}

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    int HS = C / NH;
    REQUIRE(HS <= MAX_HS, "the head size is too large for flash_kernel");
    dim3 grid(CEIL_DIV(T, TILE), B * NH);
    flash_kernel<<<grid, dim3(TILE, COLUMNS)>>>(out, inp, T, NH, HS, 1.0f / sqrtf(HS));
    cudaCheck(cudaGetLastError());
}
