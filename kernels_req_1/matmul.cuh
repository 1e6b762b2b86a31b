// The matmul on tensor cores, in TF32. tf32_tile.cuh explains how, and hopper_tile.cuh how on an H100.
#ifndef TF32_MATMUL_FORWARD_CUH
#define TF32_MATMUL_FORWARD_CUH

#include "../utils/cuda_utils.cuh"
#include "tf32_paths.cuh"

// out (B, T, OC) = inp (B, T, C) times the transpose of weight (OC, C), plus bias (OC) unless it is null.
void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T, int C,
                    int OC) {
    tf32::matmul({out, inp, weight, bias, B * T, OC, C});
}

#endif
