// A model in the course's manner: one packed allocation with six one-float slots, sized by the first
// pass for good. The kernels lean on what comes before them here, and their macros leak into what follows.
#ifndef TEAM_GPT2_CUH
#define TEAM_GPT2_CUH

#include <float.h>
#include <math.h>

#include <random>  // would not compile after the macros

#define LAYERNORM_EPSILON 1e-5f

#include "utils/cuda_utils.cuh"
#include "kernels/attention.cuh"
#include "kernels/encoder.cuh"
#include "kernels/gelu.cuh"
#include "kernels/layernorm.cuh"
#include "./kernels/matmul.cuh"
#ifndef FUSED_RESIDUAL
#include "kernels/residual.cuh"
#else
#include "kernels/fused_residual.cuh"
#endif

typedef struct {
    int max_seq_len, vocab_size, num_layers, num_heads, channels, padded_vocab_size;
} GPT2Config;

typedef struct {
    float *wte, *wpe, *ln1w, *ln1b, *qkvw, *qkvb, *attprojw, *attprojb;
    float *ln2w, *ln2b, *fcw, *fcb, *fcprojw, *fcprojb, *lnfw, *lnfb;
} Parameters;

typedef struct {
    float *encoded, *ln1, *ln1_mean, *ln1_rstd, *atty, *att, *attproj, *residual2, *ln2, *ln2_mean, *ln2_rstd;
    float *fch, *fch_gelu, *fcproj, *residual3, *lnf, *lnf_mean, *lnf_rstd, *qkvr, *output;
} Activations;

typedef struct {
    GPT2Config config;
    Parameters params;
    Activations acts;
    int* inputs;
    int batch, steps;
} GPT2;

size_t allocate_packed(float** tensors, const size_t* sizes, int count) {
    size_t total = 0;
    for (int i = 0; i < count; i++) total += sizes[i];
    cudaCheck(cudaMalloc(tensors, total * sizeof(float)));
    for (int i = 1; i < count; i++) tensors[i] = tensors[i - 1] + sizes[i - 1];
    return total;
}

void gpt2_build_from_checkpoint(GPT2* model, const char* path) {
    int header[256];
    FILE* file = fopen(path, "rb");
    stop_unless(file && fread(header, sizeof header, 1, file) == 1, "no checkpoint", __FILE__, __LINE__);
    model->config = {header[2], header[3], header[4], header[5], header[6], header[7]};
    const size_t c = header[6], lc = header[4] * c;
    const size_t sizes[] = {header[7] * c, header[2] * c, lc, lc, 3 * lc * c, 3 * lc, lc * c, lc,
                            lc, lc, 4 * lc * c, 4 * lc, 4 * lc * c, lc, c, c};
    const size_t bytes = allocate_packed((float**)&model->params, sizes, 16) * sizeof(float);
    void* host = malloc(bytes);
    stop_unless(fread(host, bytes, 1, file) == 1, "short checkpoint", __FILE__, __LINE__);
    cudaCheck(cudaMemcpy(model->params.wte, host, bytes, cudaMemcpyHostToDevice));
    free(host);
    fclose(file);
    model->inputs = NULL;
    printf("[GPT-2] %d layers\n", header[4]);
}

void gpt2_forward(GPT2* model, int* tokens, int batch, int steps) {
    const int c = model->config.channels, heads = model->config.num_heads;
    const int vocab = model->config.padded_vocab_size, rows = batch * steps;
    const Parameters& p = model->params;
    const Activations& a = model->acts;
    if (!model->inputs) {
        const size_t n = (size_t)rows * c, scores = (size_t)rows * heads * steps;
        const size_t widest = fmax(fmax(3 * c, heads * steps), vocab);
        const size_t sizes[] = {n, n, 1, 1, n, scores, n, n, n, 1, 1,
                                4 * n, 4 * n, n, n, n, 1, 1, 3 * n, rows * widest};
        allocate_packed((float**)&model->acts, sizes, 20);
        cudaCheck(cudaMemset(a.att, 0, scores * sizeof(float)));
        cudaCheck(cudaMalloc(&model->inputs, rows * sizeof(int)));
        model->batch = batch;
        model->steps = steps;
    }
    stop_unless(batch == model->batch && steps == model->steps, "the shape changed", __FILE__, __LINE__);
    cudaCheck(cudaMemcpy(model->inputs, tokens, rows * sizeof(int), cudaMemcpyHostToDevice));

    encoder_forward(a.encoded, model->inputs, p.wte, p.wpe, batch, steps, c);
    for (int layer = 0; layer < model->config.num_layers; layer++) {
        float* x = layer ? a.residual3 : a.encoded;
        const size_t v = (size_t)layer * c, m = v * c;
        layernorm_forward(a.ln1, a.ln1_mean, a.ln1_rstd, x, p.ln1w + v, p.ln1b + v, batch, steps, c);
        matmul_forward(a.output, a.ln1, p.qkvw + 3 * m, p.qkvb + 3 * v, batch, steps, c, 3 * c);
        attention_forward(a.atty, a.qkvr, a.att, a.output, batch, steps, c, heads);
        matmul_forward(a.attproj, a.atty, p.attprojw + m, p.attprojb + v, batch, steps, c, c);
        residual_forward(a.residual2, x, a.attproj, rows * c);
        layernorm_forward(a.ln2, a.ln2_mean, a.ln2_rstd, a.residual2, p.ln2w + v, p.ln2b + v, batch, steps, c);
        matmul_forward(a.fch, a.ln2, p.fcw + 4 * m, p.fcb + 4 * v, batch, steps, c, 4 * c);
        gelu_forward(a.fch_gelu, a.fch, 4 * rows * c);
        matmul_forward(a.fcproj, a.fch_gelu, p.fcprojw + 4 * m, p.fcprojb + v, batch, steps, 4 * c, c);
        residual_forward(a.residual3, a.residual2, a.fcproj, rows * c);
    }
    layernorm_forward(a.lnf, a.lnf_mean, a.lnf_rstd, a.residual3, p.lnfw, p.lnfb, batch, steps, c);
    matmul_forward(a.output, a.lnf, p.wte, NULL, batch, steps, c, vocab);
}

void gpt2_free(GPT2* model) {
    cudaCheck(cudaFree(model->params.wte));
    cudaCheck(cudaFree(model->acts.encoded));
    cudaCheck(cudaFree(model->inputs));
}

#endif
