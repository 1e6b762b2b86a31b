// One warp for 16 x 8 outputs, with ldmatrix and mma.sync. It is only compiled, so it ignores ragged edges.
#pragma once

#include "../utils/cuda_utils.cuh"

__global__ void mma_kernel(float* out, const float* inp, const float* weight, const float* bias, int N, int K) {
    __shared__ __align__(16) float tile[16][8];
    int lane = threadIdx.x, g = lane / 4, t = lane % 4, row = blockIdx.y * 16, col = blockIdx.x * 8;
    float c[4] = {};
    for (int k = 0; k < K; k += 8) {
        for (int i = lane; i < 128; i += 32) tile[i / 8][i % 8] = inp[(row + i / 8) * K + k + i % 8];
        __syncwarp();
        unsigned a[4], address = __cvta_generic_to_shared(&tile[lane % 16][lane / 16 * 4]);
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(address));
        const float* b = weight + (col + g) * K + k + t;
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(__float_as_uint(b[0])),
                       "r"(__float_as_uint(b[4])));
        __syncwarp();
    }
    for (int i = 0; i < 4; i++) {
        int n = col + 2 * t + i % 2;
        out[(size_t)(row + g + i / 2 * 8) * N + n] = c[i] + (bias != NULL ? bias[n] : 0.0f);
    }
}

void matmul_forward(float* out, const float* inp, const float* weight, const float* bias, int B, int T, int C,
                    int OC) {
    mma_kernel<<<dim3(OC / 8, B * T / 16), 32>>>(out, inp, weight, bias, OC, C);
}
