#pragma once

#include "../utils/cuda_utils.cuh"

#define ROWS 8   // queries in a block
#define KEYS 32  // staged at a time, with one thread for each score
#define MAX_HS 64

// The block walks over the keys a tile at a time. A query keeps its largest score and its sum so far, and
// rescales its outputs when the largest changes.
__global__ void flash_kernel(float* out, const float* inp, int T, int NH, int HS, float scale) {
    __shared__ float q_tile[ROWS][MAX_HS + 1], k_tile[KEYS][MAX_HS + 1], v_tile[KEYS][MAX_HS];
    __shared__ float scores[ROWS][KEYS + 1], out_tile[ROWS][MAX_HS + 1], totals[ROWS];
    int row = threadIdx.x, column = threadIdx.y, tid = column * ROWS + row;
    int C = NH * HS, b = blockIdx.y / NH, h = blockIdx.y % NH, t0 = blockIdx.x * ROWS;
    const float* head = inp + (size_t)b * T * 3 * C + h * HS;

    for (int i = tid; i < ROWS * MAX_HS; i += ROWS * KEYS) {
        int r = i / MAX_HS, d = i % MAX_HS;
        q_tile[r][d] = t0 + r < T && d < HS ? head[(t0 + r) * 3 * C + d] * scale : 0.0f;
        out_tile[r][d] = 0.0f;
    }
    float largest = -INFINITY, total = 0.0f;

    for (int k0 = 0; k0 <= t0; k0 += KEYS) {
        for (int i = tid; i < KEYS * MAX_HS; i += ROWS * KEYS) {
            int j = i / MAX_HS, d = i % MAX_HS;
            bool inside = k0 + j < T && d < HS;
            k_tile[j][d] = inside ? head[(k0 + j) * 3 * C + C + d] : 0.0f;
            v_tile[j][d] = inside ? head[(k0 + j) * 3 * C + 2 * C + d] : 0.0f;
        }
        __syncthreads();

        float score = 0.0f;
        for (int d = 0; d < MAX_HS; d++) score += q_tile[row][d] * k_tile[column][d];
        scores[row][column] = k0 + column <= t0 + row ? score : -INFINITY;
        __syncthreads();

        if (column == 0) {
            float top = largest;
            for (int j = 0; j < KEYS; j++) top = fmaxf(top, scores[row][j]);
            float shrink = expf(largest - top);
            largest = top;
            total *= shrink;
            for (int j = 0; j < KEYS; j++) {
                scores[row][j] = expf(scores[row][j] - top);
                total += scores[row][j];
            }
            totals[row] = total;
            for (int d = 0; d < HS; d++) {
                float sum = out_tile[row][d] * shrink;
                for (int j = 0; j < KEYS; j++) sum += scores[row][j] * v_tile[j][d];
                out_tile[row][d] = sum;
            }
        }
        __syncthreads();
    }

    for (int i = tid; i < ROWS * HS; i += ROWS * KEYS) {
        int r = i / HS, d = i % HS;
        if (t0 + r < T) out[((size_t)b * T + t0 + r) * C + h * HS + d] = out_tile[r][d] / totals[r];
    }
}

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    int HS = C / NH;
    REQUIRE(HS <= MAX_HS, "the head size is too large for flash_kernel");
    dim3 grid(CEIL_DIV(T, ROWS), B * NH);
    flash_kernel<<<grid, dim3(ROWS, KEYS)>>>(out, inp, T, NH, HS, 1.0f / sqrtf(HS));
    cudaCheck(cudaGetLastError());
}
