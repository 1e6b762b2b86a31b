// GPT-2's forward pass over the six ops in kernels/, on the default stream.
//
// B sequences of T tokens; C channels, NH heads, L layers; V tokens in the vocabulary, padded to Vp.
// Bad input ends the process with one line on stderr, as a failed CUDA call does.
#ifndef GPT2_CUH
#define GPT2_CUH

#include <algorithm>
#include <climits>
#include <cstdarg>
#include <cstdint>
#include <vector>

#include "kernels/attention.cuh"
#include "kernels/encoder.cuh"
#include "kernels/gelu.cuh"
#include "kernels/layernorm.cuh"
#include "kernels/matmul.cuh"
#include "kernels/residual.cuh"
#include "utils/cuda_utils.cuh"

struct GPT2Config {
    int max_seq_len, vocab_size, padded_vocab_size, num_layers, num_heads, channels;
};

struct ParameterTensors {
    float *wte, *wpe;            // (Vp, C), (maxT, C)
    float *ln1w, *ln1b;          // (L, C) each
    float *qkvw, *qkvb;          // (L, 3C, C), (L, 3C)
    float *attprojw, *attprojb;  // (L, C, C), (L, C)
    float *ln2w, *ln2b;          // (L, C) each
    float *fcw, *fcb;            // (L, 4C, C), (L, 4C)
    float *fcprojw, *fcprojb;    // (L, C, 4C), (L, C)
    float *lnfw, *lnfb;          // (C) each
};

// Every layer reuses the same buffers.
struct ActivationTensors {
    float *encoded, *ln1, *atty, *attproj, *residual2, *ln2, *fcproj, *residual3, *lnf;  // (B, T, C)
    float *ln1_mean, *ln1_rstd, *ln2_mean, *ln2_rstd, *lnf_mean, *lnf_rstd;  // one float each
    float *fch, *fch_gelu;  // (B, T, 4C)
    float* qkvr;            // (3, B, T, C)
    float* att;             // (B, NH, T, T)
    float* output;          // (B, T, Vp) logits; until the last matmul, each layer's Q, K and V
};

struct GPT2 {
    GPT2Config config;
    ParameterTensors params;
    ActivationTensors acts;
    float *params_memory, *acts_memory;
    int* inputs;              // (B, T) tokens, on the device
    int batch_size, seq_len;  // the shape that acts and inputs are allocated for
};

namespace gpt2_detail {

constexpr int checkpoint_magic = 20240326, checkpoint_version = 3, header_ints = 256;
constexpr int max_heads = 65535;  // B * NH is a grid dimension

// In floats. The course packs its activations without gaps, so the one-float slots leave the buffers
// after them only 8-byte aligned. Define GPT2_PACKED_ACTIVATIONS to measure what that costs.
#ifdef GPT2_PACKED_ACTIVATIONS
constexpr size_t activation_alignment = 1;
#else
constexpr size_t activation_alignment = 64;
#endif

[[noreturn]] inline void fail(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

struct Slot {
    float** tensor;
    size_t floats;
};

inline size_t total_floats(const std::vector<Slot>& slots, size_t alignment) {
    size_t total = 0;
    for (const Slot& slot : slots) total += CEIL_DIV(slot.floats, alignment) * alignment;
    return total;
}

// Makes one device allocation and points each slot's tensor at its share.
inline float* allocate(const std::vector<Slot>& slots, size_t alignment) {
    float* memory;
    cudaCheck(cudaMalloc(&memory, total_floats(slots, alignment) * sizeof(float)));
    float* next = memory;
    for (const Slot& slot : slots) {
        *slot.tensor = next;
        next += CEIL_DIV(slot.floats, alignment) * alignment;
    }
    return memory;
}

// In the checkpoint's order.
inline std::vector<Slot> parameter_slots(ParameterTensors& p, const GPT2Config& config) {
    const size_t C = config.channels, LC = config.num_layers * C;
    return {{&p.wte, config.padded_vocab_size * C}, {&p.wpe, config.max_seq_len * C},
            {&p.ln1w, LC},            {&p.ln1b, LC},
            {&p.qkvw, 3 * LC * C},    {&p.qkvb, 3 * LC},
            {&p.attprojw, LC * C},    {&p.attprojb, LC},
            {&p.ln2w, LC},            {&p.ln2b, LC},
            {&p.fcw, 4 * LC * C},     {&p.fcb, 4 * LC},
            {&p.fcprojw, 4 * LC * C}, {&p.fcprojb, LC},
            {&p.lnfw, C},             {&p.lnfb, C}};
}

inline GPT2Config read_header(FILE* file, const char* path) {
    int32_t header[header_ints];
    if (fread(header, sizeof header, 1, file) != 1 || header[0] != checkpoint_magic)
        fail("%s is not a GPT-2 checkpoint; give an llm.c .bin file", path);
    if (header[1] != checkpoint_version)
        fail("%s has format version %d; give a float32 checkpoint (version %d)", path, header[1],
             checkpoint_version);
    const GPT2Config config = {header[2], header[3], header[7], header[4], header[5], header[6]};
    const auto within = [](int value, int low, int high) { return low <= value && value <= high; };
    if (!within(config.max_seq_len, 1, 1 << 16) || !within(config.vocab_size, 1, 1 << 20) ||
        !within(config.padded_vocab_size, config.vocab_size, 1 << 20) ||
        !within(config.num_layers, 1, 1 << 10) || !within(config.channels, 1, 1 << 16) ||
        config.num_heads < 1 || config.channels % config.num_heads != 0 || config.channels % 4 != 0)
        fail("%s has impossible sizes (maxT %d, V %d, L %d, NH %d, C %d, Vp %d); export it again",
             path, header[2], header[3], header[4], header[5], header[6], header[7]);
    return config;
}

inline void check_input(const GPT2Config& config, const int* tokens, int B, int T) {
    if (T < 1 || T > config.max_seq_len)
        fail("T = %d does not fit this model; use 1 to %d", T, config.max_seq_len);
    // gelu_forward counts its B * T * 4C elements in an int.
    const int max_B = std::min(INT_MAX / (4 * config.channels) / T, max_heads / config.num_heads);
    if (B < 1 || B > max_B) fail("B = %d is out of range at T = %d; use 1 to %d", B, T, max_B);
    for (int i = 0; i < B * T; i++)
        if (tokens[i] < 0 || tokens[i] >= config.vocab_size)
            fail("token %d at position %d is outside the vocabulary; use 0 to %d", tokens[i], i,
                 config.vocab_size - 1);
}

inline void allocate_activations(GPT2* model, int B, int T) {
    cudaCheck(cudaFree(model->acts_memory));
    cudaCheck(cudaFree(model->inputs));
    const GPT2Config& config = model->config;
    const size_t BT = static_cast<size_t>(B) * T, BTC = BT * config.channels;
    const size_t scores = BT * config.num_heads * T;
    const size_t output = std::max({BT * config.padded_vocab_size, 3 * BTC, scores});
    ActivationTensors& a = model->acts;
    model->acts_memory = allocate(
        {{&a.encoded, BTC},
         {&a.ln1, BTC}, {&a.ln1_mean, 1}, {&a.ln1_rstd, 1},
         {&a.atty, BTC}, {&a.att, scores}, {&a.attproj, BTC}, {&a.residual2, BTC},
         {&a.ln2, BTC}, {&a.ln2_mean, 1}, {&a.ln2_rstd, 1},
         {&a.fch, 4 * BTC}, {&a.fch_gelu, 4 * BTC}, {&a.fcproj, BTC}, {&a.residual3, BTC},
         {&a.lnf, BTC}, {&a.lnf_mean, 1}, {&a.lnf_rstd, 1},
         {&a.qkvr, 3 * BTC}, {&a.output, output}},
        activation_alignment);
    cudaCheck(cudaMemset(a.att, 0, scores * sizeof(float)));
    cudaCheck(cudaMalloc(&model->inputs, BT * sizeof(int)));
    model->batch_size = B;
    model->seq_len = T;
}

// One transformer block: from `residual` to acts.residual3.
inline void layer_forward(const GPT2* model, int layer, float* residual, int B, int T) {
    const ParameterTensors& p = model->params;
    const ActivationTensors& a = model->acts;
    const int C = model->config.channels, NH = model->config.num_heads;
    const size_t vectors = static_cast<size_t>(layer) * C, matrices = vectors * C;  // to skip
    float* qkv = a.output;

    layernorm_forward(a.ln1, a.ln1_mean, a.ln1_rstd, residual, p.ln1w + vectors, p.ln1b + vectors, B, T, C);
    matmul_forward(qkv, a.ln1, p.qkvw + 3 * matrices, p.qkvb + 3 * vectors, B, T, C, 3 * C);
    attention_forward(a.atty, a.qkvr, a.att, qkv, B, T, C, NH);
    matmul_forward(a.attproj, a.atty, p.attprojw + matrices, p.attprojb + vectors, B, T, C, C);
    residual_forward(a.residual2, residual, a.attproj, B * T * C);

    layernorm_forward(a.ln2, a.ln2_mean, a.ln2_rstd, a.residual2, p.ln2w + vectors, p.ln2b + vectors, B, T, C);
    matmul_forward(a.fch, a.ln2, p.fcw + 4 * matrices, p.fcb + 4 * vectors, B, T, C, 4 * C);
    gelu_forward(a.fch_gelu, a.fch, B * T * 4 * C);
    matmul_forward(a.fcproj, a.fch_gelu, p.fcprojw + 4 * matrices, p.fcprojb + vectors, B, T, 4 * C, C);
    residual_forward(a.residual3, a.residual2, a.fcproj, B * T * C);
}

}  // namespace gpt2_detail

inline void gpt2_build_from_checkpoint(GPT2* model, const char* path) {
    using namespace gpt2_detail;
    *model = GPT2{};
    FILE* file = fopen(path, "rb");
    if (!file) fail("cannot open %s; check the checkpoint's path", path);
    model->config = read_header(file, path);

    const std::vector<Slot> slots = parameter_slots(model->params, model->config);
    const size_t floats = total_floats(slots, 1), start = header_ints * sizeof(int32_t);
    fseek(file, 0, SEEK_END);
    const size_t found = ftell(file), expected = start + floats * sizeof(float);
    if (found != expected)
        fail("%s has %zu bytes, but its header implies %zu; fetch it again", path, found, expected);
    fseek(file, start, SEEK_SET);

    model->params_memory = allocate(slots, 1);
    std::vector<float> chunk(1 << 22);
    for (size_t done = 0; done < floats; done += chunk.size()) {
        const size_t bytes = std::min(chunk.size(), floats - done) * sizeof(float);
        if (fread(chunk.data(), bytes, 1, file) != 1) fail("cannot read %s; fetch it again", path);
        cudaCheck(cudaMemcpy(model->params_memory + done, chunk.data(), bytes, cudaMemcpyHostToDevice));
    }
    fclose(file);
}

// Leaves the (B, T, Vp) logits in model->acts.output. It allocates only when the shape changes, and
// returns without waiting for the GPU.
inline void gpt2_forward(GPT2* model, int* host_tokens, int B, int T) {
    using namespace gpt2_detail;
    const GPT2Config& config = model->config;
    check_input(config, host_tokens, B, T);
    if (B != model->batch_size || T != model->seq_len) allocate_activations(model, B, T);
    cudaCheck(cudaMemcpyAsync(model->inputs, host_tokens, sizeof(int) * B * T, cudaMemcpyHostToDevice));

    const ParameterTensors& p = model->params;
    const ActivationTensors& a = model->acts;
    const int C = config.channels;
    encoder_forward(a.encoded, model->inputs, p.wte, p.wpe, B, T, C);
    for (int layer = 0; layer < config.num_layers; layer++)
        layer_forward(model, layer, layer == 0 ? a.encoded : a.residual3, B, T);
    layernorm_forward(a.lnf, a.lnf_mean, a.lnf_rstd, a.residual3, p.lnfw, p.lnfb, B, T, C);
    matmul_forward(a.output, a.lnf, p.wte, nullptr, B, T, C, config.padded_vocab_size);
}

inline void gpt2_free(GPT2* model) {
    cudaCheck(cudaFree(model->params_memory));
    cudaCheck(cudaFree(model->acts_memory));
    cudaCheck(cudaFree(model->inputs));
    *model = GPT2{};
}

#endif
