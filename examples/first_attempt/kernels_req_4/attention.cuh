#pragma once

#include "../utils/cuda_utils.cuh"

#define FLASH_TILE 32  // queries in a block, and keys staged at a time
#define FLASH_ROWS 4   // queries of each of the block's eight warps
#define FLASH_COLS 3   // outputs of each lane in a row, so a head can have up to 96

// The block walks over the keys a tile at a time, and each lane scores one key. A row keeps its largest
// score and its sum so far, and rescales its outputs when the largest changes, so no score is ever stored.
__global__ void flash_kernel(float* out, const float* inp, int T, int NH, int HS, float scale) {
    extern __shared__ float tiles[];
    float* q_tile = tiles;
    float* v_tile = q_tile + FLASH_TILE * HS;
    float* k_tile = v_tile + FLASH_TILE * HS;  // its rows are HS + 1 long
    int C = NH * HS, b = blockIdx.y / NH, h = blockIdx.y % NH, t0 = blockIdx.x * FLASH_TILE;
    int lane = threadIdx.x % 32, row0 = threadIdx.x / 32 * FLASH_ROWS;
    const float* head = inp + (size_t)b * T * 3 * C + h * HS;

    for (int i = threadIdx.x; i < FLASH_TILE * HS; i += blockDim.x) {
        int t = t0 + i / HS;
        q_tile[i] = t < T ? head[t * 3 * C + i % HS] * scale : 0.0f;
    }
    float largest[FLASH_ROWS], total[FLASH_ROWS] = {}, sum[FLASH_ROWS][FLASH_COLS] = {};
    for (int r = 0; r < FLASH_ROWS; r++) largest[r] = -INFINITY;

    for (int k0 = 0; k0 <= t0; k0 += FLASH_TILE) {
        for (int i = threadIdx.x; i < FLASH_TILE * HS; i += blockDim.x) {
            int j = i / HS, d = i % HS, t = k0 + j;
            k_tile[j * (HS + 1) + d] = t < T ? head[t * 3 * C + C + d] : 0.0f;
            v_tile[i] = t < T ? head[t * 3 * C + 2 * C + d] : 0.0f;
        }
        __syncthreads();

        float p[FLASH_ROWS] = {};
        for (int d = 0; d < HS; d++) {
            float key = k_tile[lane * (HS + 1) + d];
            for (int r = 0; r < FLASH_ROWS; r++) p[r] += q_tile[(row0 + r) * HS + d] * key;
        }
#pragma unroll
        for (int r = 0; r < FLASH_ROWS; r++) {
            float score = k0 + lane <= t0 + row0 + r ? p[r] : -INFINITY;
            float top = fmaxf(largest[r], score);
            for (int step = 16; step > 0; step /= 2) top = fmaxf(top, __shfl_xor_sync(0xffffffff, top, step));
            float shrink = expf(largest[r] - top), added = p[r] = expf(score - top);
            for (int step = 16; step > 0; step /= 2) added += __shfl_xor_sync(0xffffffff, added, step);
            largest[r] = top;
            total[r] = total[r] * shrink + added;
            for (int c = 0; c < FLASH_COLS; c++) sum[r][c] *= shrink;
        }
        for (int j = 0; j < FLASH_TILE; j++) {
            float value[FLASH_COLS];
            for (int c = 0; c < FLASH_COLS; c++) value[c] = lane + 32 * c < HS ? v_tile[j * HS + lane + 32 * c] : 0.0f;
            for (int r = 0; r < FLASH_ROWS; r++) {
                float weight = __shfl_sync(0xffffffff, p[r], j);
                for (int c = 0; c < FLASH_COLS; c++) sum[r][c] += weight * value[c];
            }
        }
        __syncthreads();
    }

    for (int r = 0; r < FLASH_ROWS; r++) {
        for (int c = 0; c < FLASH_COLS; c++) {
            int t = t0 + row0 + r, d = lane + 32 * c;
            if (t < T && d < HS) out[((size_t)b * T + t) * C + h * HS + d] = sum[r][c] / total[r];
        }
    }
}

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    int HS = C / NH;
    REQUIRE(HS <= 32 * FLASH_COLS, "the head size is too large for flash_kernel");
    dim3 grid(CEIL_DIV(T, FLASH_TILE), B * NH);
    flash_kernel<<<grid, 256, FLASH_TILE * (3 * HS + 1) * sizeof(float)>>>(out, inp, T, NH, HS, 1.0f / sqrtf(HS));
    cudaCheck(cudaGetLastError());
}
