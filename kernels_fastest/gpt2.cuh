// GPT-2 with FP16 operands, FP32 sums and an FP32 residual stream, each pass replayed as a CUDA graph.
//
// B sequences of T tokens; C channels; Vp tokens in the padded vocabulary. It builds on kernels_req_1,
// kernels_req_3 and kernels_req_4, which must stay beside it. Bad input ends the process with one line on stderr.
#ifndef GPT2_CUH
#define GPT2_CUH

#include <climits>
#include <cmath>
#include <cstdlib>

#include "kernels/activations.cuh"
#include "kernels/attention_decode.cuh"
#include "kernels/attention_prompt.cuh"
#include "kernels/graphs.cuh"
#include "kernels/linear_few_rows.cuh"
#include "kernels/linear_paths.cuh"
#include "kernels/normalize.cuh"
#include "kernels/step.cuh"
#include "kernels/weights.cuh"
#include "utils/cuda_utils.cuh"

struct GPT2 {
    GPT2Config config;
    fastest::Weights params;
    fastest::Activations acts;
    fastest::Sequences sequences;
    fastest::Graphs graphs;
};

namespace fastest {

static inline void record_layer(Queue queue, const GPT2& model, int index, Pass pass, int B, int T) {
    const Activations& a = model.acts;
    const Layer& layer = model.params.layers[index];
    const LayerCache cache = pass == Pass::kForward ? LayerCache{} : model.sequences.of_layer(model.config, index);
    const int rows = B * T, C = model.config.channels, heads = model.config.num_heads;

    if (rows <= kFewRows) {
        few_rows::layernorm_matmul<StoreHalves>(queue, a.qkv, a.residual, layer.qkv, rows, C);
    } else {
        layernorm(queue, a.normalized, a.residual, rows, C, C);
        matmul<StoreHalves>(queue, a.qkv, a.normalized, layer.qkv, rows);
    }
    if (pass == Pass::kDecode) {
        decode_attention(queue, a.attended, a.qkv, cache, a.step, B, heads);
    } else {
        flash_attention(queue, a.attended, a.qkv, cache, B, T, heads);
    }
    if (rows <= kFewRows) {
        few_rows::matmul_residual(queue, a.residual, a.attended, layer.attproj, rows);
        few_rows::layernorm_matmul<StoreGelu>(queue, a.hidden, a.residual, layer.fc, rows, C);
        few_rows::matmul_residual(queue, a.residual, a.hidden, layer.fcproj, rows);
    } else {
        matmul<AddToResidual>(queue, a.residual, a.attended, layer.attproj, rows);
        layernorm(queue, a.normalized, a.residual, rows, C, C);
        matmul<StoreGelu>(queue, a.hidden, a.normalized, layer.fc, rows);
        matmul<AddToResidual>(queue, a.residual, a.hidden, layer.fcproj, rows);
    }
}

// A forward pass ends in the logits of every token. The others end in each sequence's last, and its next token.
static inline void record_pass(Queue queue, const GPT2& model, Pass pass, int B, int T) {
    const GPT2Config& config = model.config;
    const Weights& w = model.params;
    const Activations& a = model.acts;
    const Sequences& s = model.sequences;
    const bool generates = pass != Pass::kForward;
    const int C = config.channels, logit_rows = generates ? B : B * T, stride = generates ? T * C : C;
    const float* first_row = a.residual + (stride - C);
    const int* tokens = generates ? s.tokens.data : a.tokens.data;
    const Step* request = generates ? s.request.data : nullptr;

    encoder(queue, a.residual, tokens, w.wte, w.wpe, B, T, C, request, a.step);
    for (int layer = 0; layer < config.num_layers; layer++) record_layer(queue, model, layer, pass, B, T);
    if (logit_rows <= kFewRowsOfLogits) {
        few_rows::layernorm_matmul<StoreFloats>(queue, a.output, first_row, w.logits, logit_rows, stride);
    } else {
        layernorm(queue, a.normalized, first_row, logit_rows, C, stride);
        matmul<StoreFloats>(queue, a.output, a.normalized, w.logits, logit_rows);
    }
    if (generates) sample(queue, s.chosen, s.ballots, a.output, B, config.vocab_size, config.padded_vocab_size, a.step);
}

static inline void run(GPT2* model, Pass pass, int B, int T) {
    model->graphs.run(pass, B, T, [&](Queue queue) { record_pass(queue, *model, pass, B, T); });
}

inline void check_tokens(const GPT2Config& config, const int* tokens, int B, int T, int position) {
    if (T < 1 || position < 0 || T > config.max_seq_len - position)
        refuse("%d tokens at position %d do not fit this model; it has %d positions", T, position, config.max_seq_len);
    const int most = std::min(INT_MAX / (4 * config.channels) / T, 65535);
    if (B < 1 || B > most) refuse("B = %d is out of range at T = %d; use 1 to %d", B, T, most);
    const auto is_unknown = [&](int token) { return token < 0 || token >= config.vocab_size; };
    if (const int* unknown = std::find_if(tokens, tokens + B * T, is_unknown); unknown != tokens + B * T)
        refuse("token %d is outside the vocabulary; use 0 to %d", *unknown, config.vocab_size - 1);
}

// Takes the tokens in sequences.tokens, and waits for the next ones.
static inline void advance(GPT2* model, int T, int position, float temperature) {
    Sequences& s = model->sequences;
    *s.request = {position, temperature, temperature > 0 ? uint32_t(rand()) : 0};
    run(model, position == 0 ? Pass::kPrefill : Pass::kDecode, s.batch, T);
    cudaCheck(cudaStreamSynchronize(nullptr));
    if (std::count(s.chosen.data, s.chosen + s.batch, kNoToken) > 0)
        refuse("the logits are not finite, so a weight or an activation may be beyond FP16's 65,504; use FP32 kernels");
    s.length = position + T;
}

}  // namespace fastest

static inline void gpt2_build_from_checkpoint(GPT2* model, const char* path) {
    std::ifstream file(path, std::ios::binary);
    *model = GPT2{};
    model->config = fastest::read_config(file, path);
    model->params = fastest::read_weights(file, path, model->config);
}

// Leaves the (B, T, Vp) logits in model->acts.output, and returns without waiting for the GPU. So tokens in
// pinned memory must stay as they are until the pass has begun.
static inline void gpt2_forward(GPT2* model, int* host_tokens, int B, int T) {
    fastest::check_tokens(model->config, host_tokens, B, T, 0);
    if (model->acts.reserve(model->config, B * T, B * T)) model->graphs.clear();
    cudaCheck(cudaMemcpyAsync(model->acts.tokens, host_tokens, sizeof(int) * B * T, cudaMemcpyHostToDevice));
    fastest::run(model, fastest::Pass::kForward, B, T);
}

// Puts the (B, T) host tokens at `position` of their sequences; 0 begins new ones. It writes each sequence's next
// token to `next`: the likeliest at temperature 0, or else a sample, which srand() makes repeatable. It returns
// the last position's (B, Vp) logits, on the device. The cache of a GPT-2 124M sequence takes 38 MB at any length.
static inline const float* gpt2_step(GPT2* model, const int* tokens, int B, int T, int position, float temperature,
                                     int* next) {
    fastest::Sequences& s = model->sequences;
    fastest::check_tokens(model->config, tokens, B, T, position);
    if (!std::isfinite(temperature) || temperature < 0)
        fastest::refuse("%g is no temperature; use 0 or more", temperature);
    if (position == 0) {
        if (model->acts.reserve(model->config, B * T, B) | s.begin(model->config, B, T)) model->graphs.clear();
        std::copy_n(tokens, B * T, s.tokens.data);
        fastest::advance(model, T, 0, temperature);
    } else {
        if (B != s.batch || position > s.length)
            fastest::refuse("%d sequences can't go on at position %d, as there are %d of length %d; begin at 0",
                            B, position, s.batch, s.length);
        for (int t = 0; t < T; t++) {
            for (int b = 0; b < B; b++) s.tokens[b] = tokens[b * T + t];
            fastest::advance(model, 1, position + t, temperature);
        }
    }
    std::copy_n(s.chosen.data, B, next);
    return model->acts.output;
}

static inline void gpt2_free(GPT2* model) {
    model->graphs.clear();
    model->sequences.release();
    model->acts.release();
    fastest::release(model->params);
    *model = GPT2{};
}

#endif
