// One kernel for all of attention, which is no flash attention: it has no tiles, and stores every score.
#pragma once

#include "../utils/cuda_utils.cuh"

__global__ void row_kernel(float* out, float* att, const float* inp, int T, int C, int NH) {
    int t = blockIdx.x * blockDim.x + threadIdx.x, h = blockIdx.y, b = blockIdx.z, HS = C / NH;
    if (t >= T) return;
    const float* head = inp + (size_t)b * T * 3 * C + h * HS;
    float* scores = att + ((size_t)(b * NH + h) * T + t) * T;
    float largest = -INFINITY, total = 0.0f;
    for (int j = 0; j <= t; j++) {
        float score = 0.0f;
        for (int d = 0; d < HS; d++) score += head[t * 3 * C + d] * head[j * 3 * C + C + d];
        largest = fmaxf(largest, scores[j] = score / sqrtf(HS));
    }
    for (int j = 0; j <= t; j++) total += scores[j] = expf(scores[j] - largest);
    for (int d = 0; d < HS; d++) {
        float sum = 0.0f;
        for (int j = 0; j <= t; j++) sum += scores[j] * head[j * 3 * C + 2 * C + d];
        out[((size_t)b * T + t) * C + h * HS + d] = sum / total;
    }
}

void attention_forward(float* out, float* qkvr, float* att, float* inp, int B, int T, int C, int NH) {
    row_kernel<<<dim3(CEIL_DIV(T, 64), NH, B), 64>>>(out, att, inp, T, C, NH);
}
