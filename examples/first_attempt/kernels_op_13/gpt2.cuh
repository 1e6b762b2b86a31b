// GPT-2's forward pass. All activations are packed into one allocation, and each begins at a multiple of
// 128 bytes, so that a warp's 32 floats lie in four sectors and not in five.
#pragma once

#include <algorithm>
#include <vector>

#include "utils/cuda_utils.cuh"
#include "kernels/attention.cuh"
#include "kernels/encoder.cuh"
#include "kernels/gelu.cuh"
#include "kernels/layernorm.cuh"
#include "kernels/matmul.cuh"
#include "kernels/residual.cuh"

struct GPT2 {
    struct { int max_seq_len, vocab_size, num_layers, num_heads, channels, padded_vocab_size; } config;
    struct {
        float *wte, *wpe, *ln1w, *ln1b, *qkvw, *qkvb, *attprojw, *attprojb;
        float *ln2w, *ln2b, *fcw, *fcb, *fcprojw, *fcprojb, *lnfw, *lnfb;
    } params;
    struct {
        float *encoded, *ln, *mean, *rstd, *atty, *att, *projected, *residual, *fch, *gelu, *qkvr, *output;
    } acts;
    int* tokens;
    int B, T;  // that the activations are allocated for
};

// Points each of the tensors into one new allocation of zeros, and returns its size in floats.
// Every tensor's size is rounded up to a multiple of `align` floats.
size_t pack(float** tensors, std::vector<size_t> sizes, size_t align = 1) {
    size_t total = 0;
    for (size_t& size : sizes) total += size = CEIL_DIV(size, align) * align;
    cudaCheck(cudaMalloc(&tensors[0], total * sizeof(float)));
    cudaCheck(cudaMemset(tensors[0], 0, total * sizeof(float)));
    for (size_t i = 1; i < sizes.size(); i++) tensors[i] = tensors[i - 1] + sizes[i - 1];
    return total;
}

void gpt2_build_from_checkpoint(GPT2* model, const char* path) {
    FILE* file = fopen(path, "rb");
    int h[256];
    REQUIRE(file && fread(h, sizeof(int), 256, file) == 256, "cannot read the checkpoint");
    model->config = {h[2], h[3], h[4], h[5], h[6], h[7]};
    size_t maxT = h[2], L = h[4], C = h[6], Vp = h[7];
    std::vector<float> weights(pack(&model->params.wte, {
        Vp * C, maxT * C, L * C, L * C, L * 3 * C * C, L * 3 * C, L * C * C, L * C,
        L * C, L * C, L * 4 * C * C, L * 4 * C, L * 4 * C * C, L * C, C, C}));
    REQUIRE(fread(weights.data(), sizeof(float), weights.size(), file) == weights.size(), "short checkpoint");
    fclose(file);
    cudaCheck(cudaMemcpy(model->params.wte, weights.data(), weights.size() * sizeof(float), cudaMemcpyDefault));
    model->tokens = NULL;
}

void gpt2_forward(GPT2* model, int* inputs, int B, int T) {
    int C = model->config.channels, NH = model->config.num_heads, Vp = model->config.padded_vocab_size;
    auto& w = model->params;
    auto& a = model->acts;
    if (model->tokens != NULL && (B != model->B || T != model->T)) {
        cudaCheck(cudaFree(model->tokens));
        cudaCheck(cudaFree(a.encoded));
        model->tokens = NULL;
    }
    if (model->tokens == NULL) {
        model->B = B;
        model->T = T;
        size_t BT = B * T, BTC = BT * C;
        pack(&a.encoded, {BTC, BTC, 1, 1, BTC, BT * NH * T, BTC, BTC, 4 * BTC, 4 * BTC, 3 * BTC,
                          BT * std::max({3 * C, NH * T, Vp})}, 32);
        cudaCheck(cudaMalloc(&model->tokens, BT * sizeof(int)));
    }
    cudaCheck(cudaMemcpy(model->tokens, inputs, B * T * sizeof(int), cudaMemcpyHostToDevice));

    float* x = a.encoded;
    float* scratch = a.output;
    encoder_forward(x, model->tokens, w.wte, w.wpe, B, T, C);
    for (size_t l = 0; l < model->config.num_layers; l++) {
        layernorm_forward(a.ln, a.mean, a.rstd, x, w.ln1w + l * C, w.ln1b + l * C, B, T, C);
        matmul_forward(scratch, a.ln, w.qkvw + l * 3 * C * C, w.qkvb + l * 3 * C, B, T, C, 3 * C);
        attention_forward(a.atty, a.qkvr, a.att, scratch, B, T, C, NH);
        matmul_forward(a.projected, a.atty, w.attprojw + l * C * C, w.attprojb + l * C, B, T, C, C);
        residual_forward(a.residual, x, a.projected, B * T * C);
        layernorm_forward(a.ln, a.mean, a.rstd, a.residual, w.ln2w + l * C, w.ln2b + l * C, B, T, C);
        matmul_forward(a.fch, a.ln, w.fcw + l * 4 * C * C, w.fcb + l * 4 * C, B, T, C, 4 * C);
        gelu_forward(a.gelu, a.fch, B * T * 4 * C);
        matmul_forward(a.projected, a.gelu, w.fcprojw + l * 4 * C * C, w.fcprojb + l * C, B, T, 4 * C, C);
        residual_forward(x, a.residual, a.projected, B * T * C);
    }
    layernorm_forward(a.ln, a.mean, a.rstd, x, w.lnfw, w.lnfb, B, T, C);
    matmul_forward(a.output, a.ln, w.wte, NULL, B, T, C, Vp);
}

void gpt2_free(GPT2* model) {
    cudaCheck(cudaFree(model->tokens));
    cudaCheck(cudaFree(model->acts.encoded));
    cudaCheck(cudaFree(model->params.wte));
}
