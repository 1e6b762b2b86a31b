#ifndef TEAM_MATMUL_CUH
#define TEAM_MATMUL_CUH
#include "tiles/product.cuh"

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                    int C, int OC) {
    product({out, OC, 1}, {(float*)inp, C, 1}, {(float*)weight, 1, C}, bias, B * T, OC, C, 1);
}

#endif
