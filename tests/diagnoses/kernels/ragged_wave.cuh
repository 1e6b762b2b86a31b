// There are four more blocks than SMs, and each takes an equal share of the tiles.
#pragma once
#include "../utils/cuda_utils.cuh"
#include "../utils/tile.cuh"

__global__ void matmul_kernel(float* out, const float* inp, const float* weight, const float* bias, int M, int C,
                              int OC) {
    const int across = CEIL_DIV(OC, TILE);
    for (int tile = blockIdx.x; tile < across * CEIL_DIV(M, TILE); tile += gridDim.x) {
        const int row0 = tile / across * TILE, col0 = tile % across * TILE;
        const float sum = tile_product(inp, weight, row0, col0, M, OC, C, C, 1);
        const int row = row0 + threadIdx.y, col = col0 + threadIdx.x;
        if (row < M && col < OC) out[row * OC + col] = sum + (bias ? bias[col] : 0.0f);
    }
}

inline void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                           int C, int OC) {
    static int sms = 0;
    if (!sms) cudaCheck(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
    matmul_kernel<<<sms + 4, dim3(TILE, TILE)>>>(out, inp, weight, bias, B * T, C, OC);  // bad, here
    matmul_kernel<<<2 * sms, dim3(TILE, TILE)>>>(out, inp, weight, bias, B * T, C, OC);  // good
}
