// The TF32 matmul with split-K where it pays. split_k_kernels.cuh explains the schedules.
#ifndef SPLIT_K_MATMUL_CUH
#define SPLIT_K_MATMUL_CUH

#include <cstdio>
#include <cstdlib>

#include "../utils/cuda_utils.cuh"
#include "split_k_launch.cuh"

// out (B, T, OC) = inp (B, T, C) times the transpose of weight (OC, C), plus bias (OC) unless it is null.
void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T, int C,
                    int OC) {
    if (const char* refusal = split_k::matmul({out, inp, weight, bias, B * T, OC, C}, split_k::Mode::kAuto, 0)) {
        fprintf(stderr, "matmul_forward: %s\n", refusal);
        exit(EXIT_FAILURE);
    }
}

#endif
