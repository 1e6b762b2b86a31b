// One 32 x 32 tile of a * b^T, for the test kernels whose fault lies outside the product itself.
#pragma once

constexpr int TILE = 32;

// Returns the calling thread's sum, in a block of TILE x TILE threads. Element (n, k) of b is at
// n * n_stride + k * k_stride.
__device__ inline float tile_product(const float* a, const float* b, int row0, int col0, int M, int N, int K,
                                     int n_stride, int k_stride) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE + 1];
    const int x = threadIdx.x, y = threadIdx.y;
    float sum = 0.0f;
    for (int k0 = 0; k0 < K; k0 += TILE) {
        a_tile[y][x] = row0 + y < M && k0 + x < K ? a[(row0 + y) * K + k0 + x] : 0.0f;
        b_tile[y][x] = col0 + y < N && k0 + x < K ? b[(col0 + y) * n_stride + (k0 + x) * k_stride] : 0.0f;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += a_tile[y][k] * b_tile[x][k];
        __syncthreads();
    }
    return sum;
}
