// Slow on purpose: bank conflicts. The loads coalesce, but a warp's 32 stores all go to one bank.
#pragma once
#include "../utils/looping_matmul.cuh"

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T,
                    int C, int OC) {
    looping_matmul<PlainLoader<true>>(out, inp, weight, bias, B * T, C, OC);
}
