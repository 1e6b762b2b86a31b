// Compares windowed attention with a CPU's, under the course's limit. Needs kernels_req_5.
#include <math.h>

#include <vector>

#include "kernels/attention.cuh"
#include "kernels/local_attention.cuh"

int main() {
    const int length = 200, heads = 2, size = 16, width = heads * size, reach = 128;
    float *inp, *qkvr, *out;
    cudaCheck(cudaMallocManaged(&inp, length * 3 * width * sizeof(float)));
    cudaCheck(cudaMallocManaged(&qkvr, length * 3 * width * sizeof(float)));
    cudaCheck(cudaMallocManaged(&out, length * width * sizeof(float)));
    for (int i = 0; i < length * 3 * width; i++) inp[i] = 2.0f * rand() / RAND_MAX - 1.0f;
    std::vector<double> x(inp, inp + length * 3 * width);  // the call may overwrite inp

    local_attention_forward_gpu(out, qkvr, inp, 1, length, heads, size);
    cudaCheck(cudaDeviceSynchronize());

    for (int i = 0; i < length * width; i++) {
        int t = i / width, head = i % width / size * size;
        double total = 0.0, sum = 0.0;
        for (int key = t > reach ? t - reach : 0; key <= t; key++) {
            double score = 0.0;
            for (int d = head; d < head + size; d++) score += x[3 * t * width + d] * x[(3 * key + 1) * width + d];
            double weight = exp(score / sqrt(size));
            total += weight;
            sum += weight * x[(3 * key + 2) * width + i % width];
        }
        double expected = sum / total;
        REQUIRE(fabs(out[i] - expected) <= 0.1 * (fabs(expected) + 1e-6), "an output is wrong");
    }
    puts("test_local_attention passed");
}
