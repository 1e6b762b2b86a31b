// Slow on purpose: a tiny grid. Sixteen blocks work through all the tiles.
#pragma once
#include "../utils/looping_matmul.cuh"

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                    int C, int OC) {
    looping_matmul<tiling::TransposingLoader<SquareTile, 32>>(out, inp, weight, bias, B * T, C, OC, 16);
}
