// Causal softmax over attention scores, in place. One thread per row, in three passes: maximum,
// sum, output.
#ifndef SOFTMAX_KERNELS_CUH
#define SOFTMAX_KERNELS_CUH

#include <cmath>

#include "../utils/cuda_utils.cuh"

__global__ void softmax_forward_kernel(float* att, int rows, int T, float scale) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    const int i = row % T;
    float* x = att + static_cast<size_t>(row) * T;

    float largest = -INFINITY;
    for (int j = 0; j <= i; j++) largest = fmaxf(largest, scale * x[j]);

    float sum = 0.0f;
    for (int j = 0; j <= i; j++) sum += expf(scale * x[j] - largest);

    for (int j = 0; j <= i; j++) x[j] = expf(scale * x[j] - largest) / sum;
    for (int j = i + 1; j < T && j % 32 != 0; j++) x[j] = 0.0f;
}

// att (heads, T, T), with heads = B * NH. Row i becomes softmax(scale * row[0..i]). Entries past
// the diagonal are never read; they become zero up to the next multiple of 32 columns, and are
// unspecified from there on.
inline void softmax_forward(float* att, int heads, int T, float scale) {
    const int rows = heads * T, threads = 64;
    softmax_forward_kernel<<<CEIL_DIV(rows, threads), threads>>>(att, rows, T, scale);
    cudaCheck(cudaGetLastError());
}

// The form that the course's output_verification_rand.cu calls: out of place, and zero past the
// diagonal. The model does not use it.
inline void softmax_forward(float* out, float scale, const float* inp, int heads, int T) {
    const size_t head_bytes = sizeof(float) * T * T;
    cudaCheck(cudaMemset(out, 0, heads * head_bytes));
    for (int i = 0; i < T; i++)
        cudaCheck(cudaMemcpy2D(out + i * T, head_bytes, inp + i * T, head_bytes,
                               sizeof(float) * (i + 1), heads, cudaMemcpyDeviceToDevice));
    softmax_forward(out, heads, T, scale);
}

#endif
