#ifndef TEAM_SOFTMAX_CUH
#define TEAM_SOFTMAX_CUH

// One block per head, one thread per row.
__global__ void softmax_kernel(float* __restrict__ att, float scale) {
    const int i = threadIdx.x, length = blockDim.x;
    float* x = att + ((size_t)blockIdx.x * length + i) * length;
    float largest = -FLT_MAX, sum = 0.0f;
    for (int j = 0; j <= i; j++) largest = fmaxf(largest, x[j]);
    for (int j = 0; j <= i; j++) sum += expf(scale * (x[j] - largest));
    for (int j = 0; j < length; j++) x[j] = j <= i ? expf(scale * (x[j] - largest)) / sum : 0.0f;
}

void softmax_forward(float* att, int heads, int length, float scale) {
    softmax_kernel<<<heads, length>>>(att, scale);
}

#endif
