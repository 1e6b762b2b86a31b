// Faulty on purpose: it waits for a flag that nobody sets. It gives up after 5 s, to spare a shared GPU.
#pragma once
#include "../utils/cuda_utils.cuh"

__device__ volatile int ready;

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void waiting_kernel() {
    const unsigned long long start = nanoseconds();
    while (!ready && nanoseconds() - start < 5'000'000'000ull) {}
}

void gelu_forward(float*, const float*, int) { waiting_kernel<<<1, 1>>>(); }
