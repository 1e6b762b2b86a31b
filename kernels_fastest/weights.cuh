// Reading an llm.c checkpoint, and converting its matrices to FP16 once.
#ifndef WEIGHTS_CUH
#define WEIGHTS_CUH

#include <array>
#include <cstdarg>
#include <fstream>
#include <numeric>
#include <vector>

#include "../kernels_req_3/reduce.cuh"
#include "fp16_cache.cuh"
#include "linear.cuh"
#include "normalize.cuh"

struct GPT2Config {
    int max_seq_len, vocab_size, padded_vocab_size, num_layers, num_heads, channels;
};

namespace fastest {

[[noreturn]] inline void refuse(const char* format, ...) {
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    fprintf(stderr, "%s\n", line);
    exit(EXIT_FAILURE);
}

template <class Value>
Value* allocate(size_t count) {
    Value* memory;
    const cudaError_t error = cudaMalloc(&memory, count * sizeof(Value));
    if (error == cudaErrorMemoryAllocation)
        refuse("the GPU has no room for %zu MB more; use a smaller batch or model", count * sizeof(Value) / 1000000);
    cudaCheck(error);
    return memory;
}

struct Layer {
    Linear qkv, attproj, fc, fcproj;
};

struct Weights {
    float *wte, *wpe;  // (Vp, C) and (maxT, C), in FP32 like the residual stream that they begin
    std::vector<Layer> layers;
    Linear logits;
    __half* matrices;  // the memory behind every Linear
    float* biases;
};

// A checkpoint's tensors, in the file's order.
enum Tensor {
    kWte, kWpe, kLn1w, kLn1b, kQkvw, kQkvb, kAttprojw, kAttprojb,
    kLn2w, kLn2b, kFcw, kFcb, kFcprojw, kFcprojb, kLnfw, kLnfb, kTensors
};

inline std::array<size_t, kTensors> tensor_sizes(const GPT2Config& config) {
    const size_t C = config.channels, LC = config.num_layers * C;
    return {config.padded_vocab_size * C, config.max_seq_len * C, LC, LC, 3 * LC * C, 3 * LC, LC * C, LC,
            LC, LC, 4 * LC * C, 4 * LC, 4 * LC * C, LC, C, C};
}

inline GPT2Config read_config(std::ifstream& file, const char* path) {
    int32_t header[256];
    if (!file) refuse("cannot open %s; check the checkpoint's path", path);
    if (!file.read(reinterpret_cast<char*>(header), sizeof header) || header[0] != 20240326 || header[1] != 3)
        refuse("%s is not a float32 GPT-2 checkpoint; give an llm.c .bin file of version 3", path);
    const GPT2Config config{header[2], header[3], header[7], header[4], header[5], header[6]};
    const auto [least, most] = std::minmax_element(header + 2, header + 8);
    if (*least < 1 || *most > 1 << 20 || config.vocab_size > config.padded_vocab_size)
        refuse("%s has impossible sizes; export it again", path);
    if (config.channels != config.num_heads * kHeadSize || config.channels > kMostChannels ||
        config.padded_vocab_size % 4 != 0)
        refuse("%s does not fit these kernels; they need heads of %d channels, at most %d channels, and a vocabulary "
               "padded to a multiple of 4", path, kHeadSize, kMostChannels);

    const auto sizes = tensor_sizes(config);
    const size_t expected = sizeof header + sizeof(float) * std::accumulate(sizes.begin(), sizes.end(), size_t(0));
    const size_t found = file.seekg(0, std::ios::end).tellg();
    if (found != expected)
        refuse("%s has %zu bytes, but its header implies %zu; fetch it again", path, found, expected);
    file.seekg(sizeof header);
    return config;
}

inline float* read_to_device(std::ifstream& file, const char* path, size_t floats) {
    float* tensor = allocate<float>(floats);
    std::vector<float> piece(std::min(floats, size_t(1) << 22));
    for (size_t done = 0; done < floats; done += piece.size()) {
        piece.resize(std::min(piece.size(), floats - done));
        const size_t bytes = piece.size() * sizeof(float);
        if (!file.read(reinterpret_cast<char*>(piece.data()), bytes)) refuse("cannot read %s; fetch it again", path);
        cudaCheck(cudaMemcpy(tensor + done, piece.data(), bytes, cudaMemcpyHostToDevice));
    }
    return tensor;
}

// A matmul in FP32, with the layernorm before it. All but `weight` may be null.
struct Original {
    const float *weight, *bias, *gain, *shift;
};

// W (gain x + shift) + b = (W gain) x + (W shift + b). A warp converts one output's row.
static __global__ void convert_weights_kernel(Linear to, Original from) {
    const size_t start = size_t(blockIdx.x) * to.inputs;
    float shifted = 0.0f;
    for (int k = threadIdx.x; k < to.inputs; k += 32) {
        const float weight = from.weight[start + k];
        to.weight[start + k] = __float2half_rn(from.gain ? weight * from.gain[k] : weight);
        if (from.shift) shifted += weight * from.shift[k];
    }
    shifted = reduce::warp_sum(shifted);
    if (threadIdx.x == 0) to.bias[blockIdx.x] = shifted + (from.bias ? from.bias[blockIdx.x] : 0.0f);
}

static inline Weights read_weights(std::ifstream& file, const char* path, const GPT2Config& config) {
    const auto sizes = tensor_sizes(config);
    std::array<float*, kTensors> tensors;
    for (int i = 0; i < kTensors; i++) tensors[i] = read_to_device(file, path, sizes[i]);

    const int C = config.channels, L = config.num_layers;
    Weights weights{tensors[kWte], tensors[kWpe], std::vector<Layer>(L)};
    __half* matrix = weights.matrices = allocate<__half>(sizes[kWte] + size_t(12) * L * C * C);
    float* bias = weights.biases = allocate<float>(config.padded_vocab_size + size_t(9) * L * C);
    const auto convert = [&](Linear& linear, int outputs, int inputs, Original original) {
        linear = {matrix, bias, outputs, inputs};
        launch<convert_weights_kernel>({}, {dim3(outputs), 32}, linear, original);
        matrix += size_t(outputs) * inputs, bias += outputs;
    };
    for (int l = 0; l < L; l++) {
        const auto own = [&](Tensor tensor) { return tensors[tensor] + sizes[tensor] / L * l; };
        Layer& layer = weights.layers[l];
        convert(layer.qkv, 3 * C, C, {own(kQkvw), own(kQkvb), own(kLn1w), own(kLn1b)});
        convert(layer.attproj, C, C, {own(kAttprojw), own(kAttprojb)});
        convert(layer.fc, 4 * C, C, {own(kFcw), own(kFcb), own(kLn2w), own(kLn2b)});
        convert(layer.fcproj, C, 4 * C, {own(kFcprojw), own(kFcprojb)});
    }
    convert(weights.logits, config.padded_vocab_size, C, {tensors[kWte], nullptr, tensors[kLnfw], tensors[kLnfb]});

    cudaCheck(cudaDeviceSynchronize());
    for (int i = kLn1w; i < kTensors; i++) cudaCheck(cudaFree(tensors[i]));
    return weights;
}

inline void release(Weights& weights) {
    for (void* memory : std::initializer_list<void*>{weights.wte, weights.wpe, weights.matrices, weights.biases})
        cudaCheck(cudaFree(memory));
}

}  // namespace fastest

#endif
