// A workspace's six ops and its model, behind a C interface (see measure/library.py).
// Below the team's headers every name carries a prefix, since their macros may have taken any other.
#include "gpt2prof_runtime.h"

#include "gpt2prof_model.h"  // gpt2.cuh, with a range around each op

static GPT2 gpt2prof_model;

extern "C" {

// As the course's tests do: one handle, in plain FP32 mode.
void gpt2prof_start() {
    cublasCheck(cublasCreate(&cublas_handle));
    cublas_compute_type = CUBLAS_COMPUTE_32F;
}

void gpt2prof_open(const char* g_path) {
    gpt2prof_model = GPT2{};
    gpt2_build_from_checkpoint(&gpt2prof_model, g_path);
}
void gpt2prof_forward(int* g_tokens, int g_b, int g_t) { gpt2_forward(&gpt2prof_model, g_tokens, g_b, g_t); }
float* gpt2prof_logits() { return gpt2prof_model.acts.output; }
void gpt2prof_close() { gpt2_free(&gpt2prof_model); }

void gpt2prof_encoder(float* g_out, int* g_inp, float* g_wte, float* g_wpe, int g_b, int g_t, int g_c) {
    encoder_forward(g_out, g_inp, g_wte, g_wpe, g_b, g_t, g_c);
}
void gpt2prof_layernorm(float* g_out, float* g_mean, float* g_rstd, float* g_inp, float* g_weight,
                        float* g_bias, int g_b, int g_t, int g_c) {
    layernorm_forward(g_out, g_mean, g_rstd, g_inp, g_weight, g_bias, g_b, g_t, g_c);
}
void gpt2prof_matmul(float* g_out, float* g_inp, float* g_weight, float* g_bias, int g_b, int g_t, int g_c,
                     int g_oc) {
    matmul_forward(g_out, g_inp, g_weight, g_bias, g_b, g_t, g_c, g_oc);
}
void gpt2prof_attention(float* g_out, float* g_qkvr, float* g_att, float* g_inp, int g_b, int g_t, int g_c,
                        int g_nh) {
    attention_forward(g_out, g_qkvr, g_att, g_inp, g_b, g_t, g_c, g_nh);
}
void gpt2prof_residual(float* g_out, float* g_inp1, float* g_inp2, int g_n) {
    residual_forward(g_out, g_inp1, g_inp2, g_n);
}
void gpt2prof_gelu(float* g_out, float* g_inp, int g_n) { gelu_forward(g_out, g_inp, g_n); }

}  // extern "C"
