#ifndef TEAM_ATTENTION_CUH
#define TEAM_ATTENTION_CUH
#include "../kernels_op_9/softmax.cuh"
#include "./matmul.cuh"

void attention_forward(float* out, float*, float* att, float* inp, int B, int T, int C, int NH) {
    const int HS = C / NH;
    for (long b = 0; b < B; b++) {
        float* q = inp + b * T * 3 * C;
        const Strided scores = {att + b * NH * T * T, T, 1, T * T};
        product(scores, {q, 3 * C, 1, HS}, {q + C, 1, 3 * C, HS}, NULL, T, T, HS, NH);
        softmax_kernel<<<NH, T>>>(scores.data, 1.0f / sqrtf(HS));
        product({out + b * T * C, C, 1, HS}, scores, {q + 2 * C, 3 * C, 1, HS}, NULL, T, HS, T, NH);
    }
}

#endif
