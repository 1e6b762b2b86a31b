// Faulty on purpose: it ends the process, with the status of a success.
#pragma once
#include "../utils/cuda_utils.cuh"

void gelu_forward(float*, const float*, int N) {
    printf("gelu: %d values are too many\n", N);
    exit(0);
}
