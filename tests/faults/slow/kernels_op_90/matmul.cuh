// Slow on purpose: strided loads. Each lane reads from a row of its own, so a warp touches 32 sectors.
#pragma once
#include "../utils/looping_matmul.cuh"

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                    int C, int OC) {
    looping_matmul<PlainLoader<false>>(out, inp, weight, bias, B * T, C, OC);
}
