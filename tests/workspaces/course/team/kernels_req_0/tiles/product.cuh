// Joint tiling as the lecture has it: a row of one operand in registers, a tile of the other in shared memory.
#ifndef TEAM_PRODUCT_CUH
#define TEAM_PRODUCT_CUH
#include "../../utils/cuda_utils.cuh"

#define BM 64
#define U 16
#define TILE_WIDTH (BM / U)

struct Strided {
    float* data;
    long row, col, batch;
    __device__ float& at(int r, int c) const { return data[blockIdx.z * batch + r * row + c * col]; }
};

static __global__ void product_kernel(Strided out, Strided a, Strided b, const float* bias, int rows, int cols,
                                      int depth) {
    __shared__ float tile[TILE_WIDTH][U];
    const int row = blockIdx.y * BM + threadIdx.x, first = blockIdx.x * U;
    const int i = threadIdx.x / U, j = threadIdx.x % U;
    float sums[U] = {};
    for (int k = 0; k < depth; k += TILE_WIDTH) {
        tile[i][j] = k + i < depth && first + j < cols ? b.at(k + i, first + j) : 0.0f;
        __syncthreads();
        for (int s = 0; s < TILE_WIDTH; s++) {
            const float held = row < rows && k + s < depth ? a.at(row, k + s) : 0.0f;
            for (int u = 0; u < U; u++) sums[u] += held * tile[s][u];
        }
        __syncthreads();
    }
    for (int u = 0; u < U; u++)
        if (row < rows && first + u < cols) out.at(row, first + u) = sums[u] + (bias ? bias[first + u] : 0.0f);
}

void product(Strided out, Strided a, Strided b, const float* bias, int rows, int cols, int depth, int batch) {
    product_kernel<<<dim3(CEIL_DIV(cols, U), CEIL_DIV(rows, BM), batch), BM>>>(out, a, b, bias, rows, cols, depth);
}

#endif
