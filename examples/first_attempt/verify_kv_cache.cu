// Compares one decode step from the cache with attention over the whole sequence. Needs kernels_req_6.
#include <math.h>

#include "gpt2.cuh"

// As in the course, the test program defines what kernels_req_6/attention.cuh declares.
bool g_enable_kv_cache = false;
float* g_kv_cache = nullptr;
int g_layer_idx = 0;
bool g_is_prefill = true;
int g_current_pos = 0;

const int kLayers = 12, kLength = 33, kChannels = 768, kHeads = 12, kRow = 3 * kChannels;

// Attention over `count` positions of a layer's input, from `first` on. Returns the last one's output.
std::vector<float> attend(const std::vector<float>& input, int first, int count) {
    static float *inp, *qkvr, *att, *out;
    if (inp == nullptr) {
        for (float** buffer : {&inp, &qkvr, &att, &out}) cudaCheck(cudaMalloc(buffer, input.size() * sizeof(float)));
    }
    cudaCheck(cudaMemcpy(inp, &input[first * kRow], count * kRow * sizeof(float), cudaMemcpyDefault));
    attention_forward(out, qkvr, att, inp, 1, count, kChannels, kHeads);
    std::vector<float> last(kChannels);
    cudaCheck(cudaMemcpy(last.data(), out + (count - 1) * kChannels, kChannels * sizeof(float), cudaMemcpyDefault));
    return last;
}

int main() {
    std::vector<std::vector<float>> inputs(kLayers, std::vector<float>(kLength * kRow)), expected;
    for (auto& input : inputs) {
        for (float& value : input) value = 2.0f * rand() / RAND_MAX - 1.0f;
        expected.push_back(attend(input, 0, kLength));
    }

    g_enable_kv_cache = true;
    for (auto& input : inputs) attend(input, 0, kLength - 1);
    REQUIRE(g_kv_cache != nullptr && !g_is_prefill, "the prompt did not fill the cache");
    g_current_pos = kLength - 1;
    for (int layer = 0; layer < kLayers; layer++) {
        std::vector<float> decoded = attend(inputs[layer], kLength - 1, 1);
        for (int c = 0; c < kChannels; c++) {
            REQUIRE(fabsf(decoded[c] - expected[layer][c]) < 1e-3f, "the decode step differs from recomputing");
        }
    }
    puts("test_kv_cache passed");
}
